"""Events as a front-end hands them to the writer: one row for each non-blank line.

An event's fields lie in one list, an item for each value, so that a row's size follows what was
sent and not the width of its view. Any slices of such a table can be joined again.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from store.schema import IDENTITY, LINE_BYTES, TIMESTAMP

Indices = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

# What a line asks for. WRITE_ONCE gives way to a stored event of the same identity.
WRITE, WRITE_ONCE, DELETE, GARBAGE = range(4)
# Where a field came from.
PROPERTY, REFERENCE, TRACKED = range(3)
# The kind of a value; the log stores these numbers. A LONG is an integer beyond 2^53.
STRING, BOOL, INT, LONG, FLOAT = range(5)

NAMES = pa.dictionary(pa.int32(), pa.string())  # a dictionary may hold names that no row uses

# A string is in `text`. Any other value is in `bits`: an integer, 0 or 1, or a double's bits.
VALUE = [("kind", pa.int8()), ("bits", pa.int64()), ("text", pa.string())]
SENT_FIELDS = pa.list_(pa.struct([("name", NAMES), ("source", pa.int8()), *VALUE]))

LAYOUT = pa.schema(
    {
        "action": pa.int8(),
        "event": NAMES,
        "time": TIMESTAMP,
        "received_at": TIMESTAMP,
        "nonce": pa.string(),
        IDENTITY: pa.binary(16),
        LINE_BYTES: pa.int32(),
        # Every line has these two, since the writer may find that it passes a cap.
        "raw": pa.string(),  # see store.events.outline
        "outline": NAMES,
        "error": NAMES,  # empty unless garbage
        "fields": SENT_FIELDS,  # empty for deletions and garbage
    }
)


def wrap(values: NDArray[Any], type_: pa.DataType, valid: Mask | None = None) -> pa.Array:
    """View contiguous fixed-width values as Arrow, at a fraction of the fixed cost of pa.array."""
    assert values.itemsize == type_.byte_width
    validity = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(type_, len(values), [validity, pa.py_buffer(values)])


def offsets_of(lengths: Indices) -> Indices:
    offsets = np.zeros(len(lengths) + 1, np.int32)
    lengths.cumsum(out=offsets[1:])
    return offsets


def wrap_lists(lengths: Indices, items: list[pa.Array], type_: pa.DataType) -> pa.Array:
    """Make a list of structs for each length, from the structs' members in long form."""
    structs = pa.Array.from_buffers(type_.value_type, len(items[0]), [None], children=items)
    buffers = [None, pa.py_buffer(offsets_of(lengths))]
    return pa.Array.from_buffers(type_, len(lengths), buffers, children=[structs])


def unwrap_lists(lists: pa.Array) -> tuple[Indices, pa.Array]:
    """Give the length of each list, and all their items in one array."""
    offsets = lists.offsets.to_numpy()
    return offsets[1:] - offsets[:-1], lists.values.slice(offsets[0], offsets[-1] - offsets[0])


def owners(lengths: Indices) -> Indices:
    """Give, for each item of some lists, the number of its list."""
    return np.arange(len(lengths)).repeat(lengths)


def runs(starts: Indices, lengths: Indices) -> tuple[Indices, Indices]:
    """Lay ranges end to end, and give for each item the number of its range, and the item."""
    numbers = owners(lengths)
    items = (starts - offsets_of(lengths)[:-1].astype(np.int64)).take(numbers)
    items += np.arange(len(items))
    return numbers, items
