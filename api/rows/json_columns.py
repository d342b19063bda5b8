"""Reading a whole column of JSON values at once.

Arrow's parsers are fast but lenient: they take spellings that are not ours, and can wrap a decimal
silently. So a column is first reduced to its few distinct shapes, with every digit a 0, and Arrow
sees it only if each shape is a plain one. Any other column is read value by value.
"""

import re
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from api.rows.arrays import STRING, bitmap, flags, from_texts, from_values, numbers, text_parts
from api.rows.layout import Field
from api.rows.values import DAY_US, DAYS_MIN, TIME_US_MAX, TIME_US_MIN, Unfit

_BINARY = pa.binary()
_NULL = from_texts([b"null"])[0]
_ZERO = np.uint8(ord("0"))
_PLAIN_SHAPES = {
    ("int32", False): rb"-?0{1,10}",
    ("int64", False): rb"-?0{1,19}",
    ("float64", False): rb"-?(?:0{1,15}|0{1,20}(?:\.0{1,25})?[eE][+-]?00?|0{1,20}\.0{1,25})",
    ("bool", False): rb"true|false",
    ("date", True): rb"0000-00-00",
    ("timestamp", True): rb"0000-00-00[T ]00:00:00(?:\.0{1,6})?(?:Z|[+-]00:00)",
}
_FINE_TIMESTAMP = re.compile(rb"0000-00-00[T ]00:00:00(?:\.0{1,9})?(?:Z|[+-]00:00)")


def read_column(field: Field, texts: pa.Array, quoted: bool) -> pa.Array:
    """Read the contents of strings if `quoted`, and otherwise values as they stand in the body.

    Raise Unfit if the column does not take them all.
    """
    shapes = _shapes(texts)
    if not quoted and b"null" in shapes:
        shapes.remove(b"null")
        validity = bitmap(flags(pc.not_equal(texts, _NULL)) & flags(texts.is_valid()))
        texts = pa.Array.from_buffers(STRING, len(texts), [validity, *texts.buffers()[1:]])
    if field.required and texts.null_count:
        raise Unfit
    if not shapes:
        return pa.nulls(len(texts), field.arrow)
    if field.type == "timestamp" and not field.in_key and _only_too_fine(shapes):
        texts = pc.replace_substring_regex(texts, r"(\.\d{6})\d+", r"\1", max_replacements=1)
        shapes = _shapes(texts)
    plain = _plain_shape(field.type, field.arrow, quoted)
    if plain and all(map(plain.fullmatch, shapes)) and (quoted or not _leading_zero(texts, shapes)):
        try:
            column = texts.cast(field.arrow)
        except pa.ArrowInvalid:
            raise Unfit from None
        if _far_from_limits(field, column):
            return column
    spelling = b'"%s"' if quoted else b"%s"
    tokens = texts.view(_BINARY).to_pylist()
    return from_values(field.arrow, [t if t is None else field.read(spelling % t) for t in tokens])


def shapes_of(texts: pa.Array) -> pa.Array:
    """Give each text with every digit turned into 0."""
    _, data = text_parts(texts)
    digits = data - _ZERO
    digits *= digits < 10
    buffers = [*texts.buffers()[:2], pa.py_buffer(data - digits)]
    return pa.Array.from_buffers(_BINARY, len(texts), buffers)


def leading_zeros(texts: pa.Array) -> np.ndarray:
    """Give the places of numbers that start like 01, which JSON forbids and no shape shows."""
    offsets, data = text_parts(texts)
    first = offsets[:-1] + (data.take(offsets[:-1], mode="clip") == ord("-"))
    suspects = ((data.take(first, mode="clip") == _ZERO) & (first + 1 < offsets[1:])).nonzero()[0]
    places: np.ndarray = suspects[data[first[suspects] + 1] - _ZERO < 10]
    return places


def _shapes(texts: pa.Array) -> list[bytes]:
    return [shape for shape in shapes_of(texts).unique().to_pylist() if shape is not None]


def _only_too_fine(shapes: list[bytes]) -> bool:
    return any(b".0000000" in s for s in shapes) and all(map(_FINE_TIMESTAMP.fullmatch, shapes))


@lru_cache(maxsize=4096)
def _plain_shape(type_name: str, kind: pa.DataType, quoted: bool) -> re.Pattern[bytes] | None:
    pattern = _PLAIN_SHAPES.get((type_name, quoted))
    if pa.types.is_decimal(kind) and kind.precision > kind.scale:
        fraction = rb"(?:\.0{1,%d})?" % kind.scale if kind.scale else b""
        pattern = rb"-?0{1,%d}%s" % (kind.precision - kind.scale, fraction)
    return re.compile(pattern) if pattern else None


def _leading_zero(texts: pa.Array, shapes: list[bytes]) -> bool:
    possible = any(shape.startswith((b"00", b"-00")) for shape in shapes)
    return possible and len(leading_zeros(texts)) > 0


def _far_from_limits(field: Field, column: pa.Array) -> bool:
    """Tell whether no value is in the year 0, which Arrow takes, or within an offset of it."""
    if field.type == "date":
        return bool(numbers(column, np.int32).min() >= DAYS_MIN)
    if field.type == "timestamp":
        times_us = numbers(column, np.int64)
        return bool(times_us.min() > TIME_US_MIN + DAY_US and times_us.max() <= TIME_US_MAX)
    return True
