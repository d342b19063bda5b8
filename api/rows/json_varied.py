"""The reader for valid JSON rows of any spelling: members in any order, left out, or null.

msgspec does the parsing. It keeps the last of a repeated member without a word, so the quotes are
counted: if the text has more than the rows account for, something was dropped.
"""

from collections.abc import Callable
from functools import lru_cache
from operator import attrgetter
from typing import Annotated, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import UNSET, Meta, Raw, UnsetType

from api.rows.arrays import STRING, bitmap, from_texts, from_values, text_parts
from api.rows.json_columns import read_column
from api.rows.json_uniform import Piece
from api.rows.layout import Field, Layout
from api.rows.values import Unfit

Decode = Callable[[bytes], Any]

# Floats and decimals stay Raw, since their rules are about the digits as they were written.
_PYTHON_TYPES: dict[str, Any] = {
    "string": str,
    "date": str,
    "timestamp": str,
    "bool": bool,
    "int32": Annotated[int, Meta(ge=-(1 << 31), le=(1 << 31) - 1)],
    "int64": Annotated[int, Meta(ge=-(1 << 63), le=(1 << 63) - 1)],
}
_LEFT_OUT = Raw(b"")


def read_varied(layout: Layout, pieces: list[Piece], lines: bool) -> tuple[pa.Table, list[int]]:
    """Read runs of rows and count them, as read_uniform does. Raise Unfit at any problem."""
    decode_row, decode_array = _decoders(layout)
    rows: list[Any] = []
    counts = []
    texts = list(map(bytes, pieces))
    try:
        for text in texts:
            before = len(rows)
            if lines:
                rows += map(
                    decode_row, [line for line in text.split(b"\n") if line.strip(b" \t\r")]
                )
            else:
                rows += decode_array(b"[%s]" % text)
            counts.append(len(rows) - before)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise Unfit from None
    if not all(counts):
        raise Unfit
    arrays, quotes = [], 0
    for number, field in enumerate(layout.fields):
        read = _read_parsed if field.type in _PYTHON_TYPES else _read_raw
        column, strings = read(field, list(map(attrgetter(f"c{number}"), rows)))
        arrays.append(column)
        quotes += 2 * strings
    if quotes != _count_unescaped_quotes(b"".join(texts)):
        raise Unfit
    return pa.Table.from_arrays(arrays, schema=layout.arrow), counts


@lru_cache(maxsize=4096)
def _decoders(layout: Layout) -> tuple[Decode, Decode]:
    members: list[Any] = []
    for number, field in enumerate(layout.fields):
        kind = _PYTHON_TYPES.get(field.type, Raw)
        default: Any = msgspec.NODEFAULT
        if not field.required:
            kind, default = (Raw, _LEFT_OUT) if kind is Raw else (kind | None | UnsetType, UNSET)
        members.append((f"c{number}", kind, msgspec.field(default=default, name=field.name)))
    row: Any = msgspec.defstruct("Row", members, kw_only=True, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(row).decode, msgspec.json.Decoder(list[row]).decode


def _read_parsed(field: Field, values: list[Any]) -> tuple[pa.Array, int]:
    """Give a column, and how many strings the text must hold for it, its names included."""
    names = len(values)
    if not field.required:
        names -= len([value for value in values if value is UNSET])
        if names < len(values):
            values = [None if value is UNSET else value for value in values]
    if _PYTHON_TYPES[field.type] is not str:
        return from_values(field.arrow, values), names
    validity = None
    if not field.required:
        validity = bitmap([value is not None for value in values])
        values = [value or "" for value in values]
    texts = from_texts(list(map(str.encode, values)), validity)
    strings = names + len(texts) - texts.null_count
    if field.type == "string":
        return texts, strings
    if b"\\" in text_parts(texts)[1].tobytes():  # it would be unescaped a second time
        raise Unfit
    return read_column(field, texts, quoted=True), strings


def _read_raw(field: Field, values: list[Raw]) -> tuple[pa.Array, int]:
    texts = from_texts(values)
    offsets, data = text_parts(texts)
    sent = offsets[1:] > offsets[:-1]
    names = int(np.count_nonzero(sent))
    if names < len(values):
        texts = pa.Array.from_buffers(STRING, len(texts), [bitmap(sent), *texts.buffers()[1:]])
    quoted = int(np.count_nonzero(data == ord('"'))) // 2
    if quoted and field.type != "float64":
        # Without its quotes a plain decimal is a bare number, and reads the same.
        bare = pc.ascii_trim(texts, '"')
        if data.tobytes().count(b'"null"') == 0 and b"\\" not in data.tobytes():
            try:
                return read_column(field, bare, quoted=False), names + quoted
            except Unfit:
                pass  # "+1" or "01" may still be fine as a string
    return read_column(field, texts, quoted=False), names + quoted


def _count_unescaped_quotes(text: bytes) -> int:
    quotes = int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord('"')))
    return quotes - text.replace(b"\\\\", b"").count(b'\\"') if b"\\" in text else quotes
