"""From the places of values in a text to a table. Both fast readers end here.

Columns with the same rules are read as one, so a wide table costs no more calls than a narrow one.
"""

import numpy as np
import pyarrow as pa

from api.rows.arrays import STRING, from_numbers, from_values, text_parts
from api.rows.json_columns import read_column
from api.rows.layout import Field, Layout
from api.rows.values import Unfit

Piece = bytes | memoryview  # a run of rows, with no space or bracket around it

JOINT_BYTES_MAX = 512  # from one value to the next
NO_VALUE = -1
_QUOTE, _BACKSLASH = b'"\\'


def read_spans(
    layout: Layout, spans: pa.Array, sent: dict[int, bool], picks: np.ndarray
) -> pa.Table:
    """Read each value by its column's rules, or raise Unfit.

    `sent` says, by field number, whether a column's spans are the contents of strings. `picks` has
    a line for each of these columns, with each row's span or NO_VALUE.
    """
    if not layout.required <= sent.keys():
        raise Unfit
    alike: dict[tuple[str, bool, bool, bool], dict[int, int]] = {}
    for place, (number, quoted) in enumerate(sent.items()):
        field = layout.fields[number]
        alike.setdefault((field.type, field.required, field.in_key, quoted), {})[number] = place
    row_count = picks.shape[1]
    columns = {}
    for (*_, quoted), places in alike.items():
        own = picks.take(list(places.values()), axis=0).ravel()
        valid = own != NO_VALUE if own.min() == NO_VALUE else None
        texts = spans.take(from_numbers(pa.int32(), own, valid))
        values = _read(layout.fields[next(iter(places))], texts, quoted)
        for position, number in enumerate(places):
            columns[number] = values.slice(position * row_count, row_count)
    arrays = [
        columns[number] if number in columns else pa.nulls(row_count, field.arrow)
        for number, field in enumerate(layout.fields)
    ]
    return pa.Table.from_arrays(arrays, schema=layout.arrow)


def _read(field: Field, texts: pa.Array, quoted: bool) -> pa.Array:
    if field.type != "string" or not quoted:
        return read_column(field, texts, quoted)
    if field.required and texts.null_count:
        raise Unfit
    _, data = text_parts(texts)
    # As signed bytes, all that is not ASCII also lies below the space.
    printable = not len(data) or data.view(np.int8).min() >= ord(" ")
    if not printable and data.min() < ord(" "):
        raise Unfit
    if _is_special(data.tobytes()):
        contents = texts.view(pa.binary()).to_pylist()
        unescaped = [field.read(b'"%s"' % t) if t and _is_special(t) else t for t in contents]
        texts = from_values(STRING, unescaped)
    if not printable:
        try:
            texts.validate(full=True)
        except pa.ArrowInvalid:
            raise Unfit from None
    return texts


def _is_special(text: bytes) -> bool:
    """Tell whether there is an escape to undo, or a quote, which shows a span to be no string."""
    return _BACKSLASH in text or _QUOTE in text
