"""Arrow arrays made from buffers, and seen as numpy arrays.

pa.array and to_numpy would do, but they import pandas wherever it is installed, which costs each
front-end a pause and tens of megabytes.
"""

from array import array
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

STRING = pa.string()
_ARRAY_CODES = {
    pa.lib.Type_INT32: "i",
    pa.lib.Type_DATE32: "i",
    pa.lib.Type_INT64: "q",
    pa.lib.Type_TIMESTAMP: "q",
    pa.lib.Type_DOUBLE: "d",
}


def from_values(kind: pa.DataType, values: Sequence[Any]) -> pa.Array:
    """Build an array of None and of values as the readers give them."""
    validity, type_id = None, kind.id
    if None in values:
        validity = bitmap([value is not None for value in values])
        blank = b"" if type_id == pa.lib.Type_STRING else 0
        values = [blank if value is None else value for value in values]
    if type_id == pa.lib.Type_STRING:
        return from_texts(values, validity)
    if type_id == pa.lib.Type_BOOL:
        data = bitmap(values)
    elif type_id == pa.lib.Type_DECIMAL128:
        data = pa.py_buffer(b"".join([v.to_bytes(16, "little", signed=True) for v in values]))
    else:
        data = pa.py_buffer(array(_ARRAY_CODES[type_id], values))
    return pa.Array.from_buffers(kind, len(values), [validity, data])


def from_texts(texts: Sequence[Any], validity: pa.Buffer | None = None) -> pa.Array:
    """Build a string array of bytes, which are not checked."""
    offsets = array("i", accumulate(map(len, texts), initial=0))
    buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(b"".join(texts))]
    return pa.Array.from_buffers(STRING, len(texts), buffers)


def from_numbers(kind: pa.DataType, data: np.ndarray, valid: np.ndarray | None = None) -> pa.Array:
    validity = None if valid is None else bitmap(valid)
    return pa.Array.from_buffers(kind, len(data), [validity, pa.py_buffer(data)])


def spans_of(text: bytes | pa.Buffer, bounds: np.ndarray) -> pa.Array:
    """View a text as an array whose elements lie between these ascending 32-bit bounds."""
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(text)]
    return pa.Array.from_buffers(STRING, bounds.size - 1, buffers)


def every_other(spans: pa.Array) -> pa.Array:
    """Copy the first element, the third, and so on."""
    return spans.take(from_numbers(pa.int32(), np.arange(0, len(spans), 2, dtype=np.int32)))


def bitmap(flags: Sequence[bool] | np.ndarray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(np.asarray(flags, bool), bitorder="little"))


def numbers(column: pa.Array, dtype: DTypeLike) -> np.ndarray:
    """View a fixed-width array. What lies under its nulls is arbitrary."""
    data = column.buffers()[1] or b""
    return np.frombuffer(data, dtype, column.offset + len(column))[column.offset :]


def flags(column: pa.Array) -> np.ndarray:
    """Unpack a bool array."""
    packed = np.frombuffer(column.buffers()[1], np.uint8)
    bits = np.unpackbits(packed, count=column.offset + len(column), bitorder="little")
    return bits[column.offset :].view(bool)


def text_parts(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """View the offsets and bytes of a string array that is not a slice."""
    _, offsets, data = texts.buffers()
    ends = np.frombuffer(offsets, np.int32, len(texts) + 1)
    return ends, np.frombuffer(data, np.uint8, ends[-1])
