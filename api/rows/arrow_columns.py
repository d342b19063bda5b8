"""Which Arrow types each column type takes, and which of their values.

Values are checked before they are cast, since Arrow's casts can wrap around without an error.
"""

from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from api.rows import values as rules
from api.rows.arrays import flags, from_numbers, from_values, numbers
from api.rows.arrow_unpack import is_text
from api.rows.layout import Field
from api.rows.values import Unfit, describe, mismatch, scaled_digits

_UNITS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_DAY_MS = rules.DAY_US // 1000


class Faults(NamedTuple):
    rows: np.ndarray  # ascending
    explain: Callable[[int], str]


class _Check(NamedTuple):
    failed: np.ndarray  # a flag for each row, which may be anything under a null
    explain: Callable[[int], str]


Converted = tuple[pa.Array | None, list[_Check]]
Converter = Callable[[Field, pa.Array], Converted]


def converter_for(field: Field, kind: pa.DataType) -> Converter | None:
    types = pa.types
    if field.type == "string":
        return _strings if is_text(kind) else None
    if field.type == "bool":
        return _unchanged if types.is_boolean(kind) else None
    if field.type == "date":
        return _dates if types.is_date(kind) else None
    if field.type == "timestamp":
        return _timestamps if types.is_timestamp(kind) and kind.tz else None
    if field.type == "float64":
        return _floats if types.is_floating(kind) or types.is_integer(kind) else None
    if types.is_decimal(field.arrow):
        return _decimals if types.is_decimal(kind) or types.is_integer(kind) else None
    return _integers if types.is_integer(kind) else None


def convert(
    converter: Converter, field: Field, sent: pa.Array
) -> tuple[pa.Array | None, list[Faults]]:
    """Give the column as it is stored, which means nothing if there are faults."""
    column, checks = converter(field, sent)
    faults = []
    for failed, explain in checks:
        if failed.any() and len(rows := np.flatnonzero(failed & flags(sent.is_valid()))):
            faults.append(Faults(rows, explain))
    return column, faults


def _check(
    field: Field, failed: np.ndarray, data: np.ndarray, reason: str, unit: str = ""
) -> _Check:
    return _Check(failed, lambda row: mismatch(field.type, f"{data[row]}{unit}", reason))


def _rebuilt(field: Field, sent: pa.Array, data: np.ndarray) -> pa.Array:
    return from_numbers(field.arrow, data, flags(sent.is_valid()) if sent.null_count else None)


def _whole_numbers(sent: pa.Array) -> np.ndarray:
    sign = "i" if pa.types.is_signed_integer(sent.type) else "u"
    return numbers(sent, f"{sign}{sent.type.byte_width}")


def _unchanged(field: Field, sent: pa.Array) -> Converted:
    return sent, []


def _strings(field: Field, sent: pa.Array) -> Converted:
    text = np.frombuffer(sent.buffers()[2] or b"", np.uint8)
    if pa.types.is_binary(sent.type) and text.max(initial=0) < 128:
        return sent.view(field.arrow), []
    try:
        return sent.cast(field.arrow), []
    except pa.ArrowInvalid:
        texts = sent.to_pylist()
    failed = np.array([bool(t) and t.decode(errors="ignore").encode() != t for t in texts])

    def explain(row: int) -> str:
        return mismatch(field.type, describe(b'"%s"' % sent[row].as_py()), "it is not valid UTF-8")

    if not failed.any():
        raise pa.ArrowInvalid(f"column {field.name} holds more text than one batch can")
    return None, [_Check(failed, explain)]


def _integers(field: Field, sent: pa.Array) -> Converted:
    if sent.type == field.arrow:
        return sent, []
    data, limits = _whole_numbers(sent), np.iinfo(field.type)
    failed = (data < limits.min) | (data > limits.max)
    column = _rebuilt(field, sent, data.astype(field.type))
    return column, [_check(field, failed, data, rules.OUT_OF_RANGE)]


def _floats(field: Field, sent: pa.Array) -> Converted:
    if pa.types.is_floating(sent.type):
        column = sent.cast(field.arrow)
        data = numbers(column, np.float64)
        return column, [_check(field, ~np.isfinite(data), data, rules.NOT_FINITE)]
    data = _whole_numbers(sent)
    floats = data.astype(np.float64)
    failed = np.abs(floats) >= 2.0**53
    large = zip(data[failed].tolist(), floats[failed].tolist(), strict=True)
    failed[failed.copy()] = [whole != rounded for whole, rounded in large]
    return _rebuilt(field, sent, floats), [_check(field, failed, data, rules.INEXACT)]


def _dates(field: Field, sent: pa.Array) -> Converted:
    if pa.types.is_date32(sent.type):
        days = numbers(sent, np.int32)
    else:
        days = numbers(sent, np.int64) // _DAY_MS  # validation has shown them to be whole days
    failed = (days < rules.DAYS_MIN) | (days > rules.DAYS_MAX)
    check = _check(field, failed, days, rules.OUT_OF_YEARS, " days from 1970")
    return _rebuilt(field, sent, days.astype(np.int32)), [check]


def _timestamps(field: Field, sent: pa.Array) -> Converted:
    data, unit = numbers(sent, np.int64), f" {sent.type.unit} from 1970"
    per_second = _UNITS_PER_SECOND[sent.type.unit]
    if per_second > 10**6:  # 64 bits of nanoseconds span only the years 1677 to 2262
        checks = [_check(field, data % 1000 != 0, data, rules.TOO_FINE, unit)] * field.in_key
        return _rebuilt(field, sent, data // 1000), checks
    unit_us = 10**6 // per_second
    failed = (data < rules.TIME_US_MIN // unit_us) | (data > rules.TIME_US_MAX // unit_us)
    check = _check(field, failed, data, rules.OUT_OF_YEARS, unit)
    return _rebuilt(field, sent, data * unit_us), [check]


def _decimals(field: Field, sent: pa.Array) -> Converted:
    if pa.types.is_integer(sent.type):
        sent = sent.cast(pa.decimal128(20, 0))
    if sent.type == field.arrow:
        return sent, []
    precision, scale, sent_scale = field.arrow.precision, field.arrow.scale, sent.type.scale
    if 0 <= sent_scale <= 38:
        wide = sent.cast(pa.decimal256(76, sent_scale)) if sent.type.byte_width < 16 else sent
        extremes = pc.min_max(wide).as_py().values()
        if all(extreme.copy_abs() < Decimal(10 ** (precision - scale)) for extreme in extremes):
            try:
                return wide.cast(field.arrow), []
            except pa.ArrowInvalid:
                pass  # some value would be rounded; find which

    width = sent.type.byte_width
    stored = numbers(sent, f"V{width}")

    def digits(row: int) -> int:
        return int.from_bytes(stored[row].tobytes(), "little", signed=True)

    def read(row: int) -> int | str:
        value = digits(row)
        try:
            return scaled_digits("-" * (value < 0), str(abs(value)), -sent_scale, precision, scale)
        except Unfit as unfit:
            return str(unfit)

    def explain(row: int) -> str:
        return mismatch(field.type, str(Decimal(f"{digits(row)}e{-sent_scale}")), str(read(row)))

    valid = flags(sent.is_valid()).tolist()
    values = [read(row) if present else None for row, present in enumerate(valid)]
    failed = np.array([isinstance(value, str) for value in values])
    return None if failed.any() else from_values(field.arrow, values), [_Check(failed, explain)]
