"""What each type takes, one JSON value at a time. These are the rules; the rest only goes faster.

A reader is given a value as it stands in the body, quotes and all, and returns what Arrow stores:
UTF-8 bytes, a float, or an integer (days, microseconds, or a decimal's digits).
"""

import math
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from functools import partial

import msgspec

from store.schema import arrow_type

Stored = bytes | int | float
Reader = Callable[[bytes], Stored]

DAYS_MIN, DAYS_MAX = -719_162, 2_932_896  # 0001-01-01 and 9999-12-31
DAY_US = 86_400_000_000
TIME_US_MIN, TIME_US_MAX = DAYS_MIN * DAY_US, (DAYS_MAX + 1) * DAY_US - 1

OUT_OF_RANGE = "it is out of range"
OUT_OF_YEARS = "it is outside the years 1 to 9999"
NOT_FINITE = "it is not a finite number"
INEXACT = "a float64 cannot hold it exactly"
TOO_FINE = "a key may not be finer than a microsecond"
NOT_UNICODE = "it holds invalid UTF-8, a lone surrogate or a bad escape"

_QUOTED_CHARACTERS_MAX = 60
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_INTEGER = re.compile(rb"-?(?:0|[1-9]\d*+)").fullmatch
_NUMBER = re.compile(rb"-?(?:0|[1-9]\d*+)(?:\.\d++)?(?:[eE][+-]?\d++)?").fullmatch
_DECIMAL = re.compile(r"([+-]?)(\d++)(?:\.(\d++))?(?:[eE]([+-]?)(\d++))?", re.ASCII).fullmatch
_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII).fullmatch
_TIMESTAMP = re.compile(
    r"\d{4}-\d\d-\d\d[Tt ][0-2]\d:\d\d:\d\d(?:\.\d{1,6}+(\d*+))?(?:[Zz]|[+-]\d\d:[0-5]\d)", re.ASCII
).fullmatch
_decode_string = msgspec.json.Decoder(str).decode


class Unfit(Exception):
    """A value that its column does not take. The argument says why, if its type does not."""


def reader_for(type_name: str, in_key: bool) -> Reader:
    if type_name.startswith("decimal"):
        kind = arrow_type(type_name)
        return partial(_read_decimal, kind.precision, kind.scale)
    readers: dict[str, Reader] = {
        "string": _read_string,
        "bool": _read_bool,
        "int32": partial(_read_integer, 1 << 31),
        "int64": partial(_read_integer, 1 << 63),
        "float64": _read_float,
        "date": _read_date,
        "timestamp": partial(_read_timestamp, in_key),
    }
    return readers[type_name]


def read_text(token: bytes) -> str:
    try:
        return _decode_string(token)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise (Unfit(NOT_UNICODE) if token.startswith(b'"') else Unfit()) from None


def _read_string(token: bytes) -> bytes:
    return read_text(token).encode()


def _read_bool(token: bytes) -> bool:
    if token not in (b"true", b"false"):
        raise Unfit
    return token == b"true"


def _read_integer(bound: int, token: bytes) -> int:
    if not _INTEGER(token):
        raise Unfit
    if len(token) > 20 or not -bound <= (value := int(token)) < bound:
        raise Unfit(OUT_OF_RANGE)
    return value


def _read_float(token: bytes) -> float:
    if not _NUMBER(token):
        raise Unfit
    value = float(token)
    if math.isinf(value):
        raise Unfit(OUT_OF_RANGE)
    if len(token) > 15 and _INTEGER(token) and int(token) != value:
        raise Unfit(INEXACT)
    return value


def _read_decimal(precision: int, scale: int, token: bytes) -> int:
    parts = _DECIMAL(token.decode() if _NUMBER(token) else read_text(token))
    if parts is None:
        raise Unfit("it is not a number such as 12.50")
    sign, whole, fraction, exponent_sign, exponent = parts.groups("")
    # Ten digits of an exponent already outweigh all the digits that a body can hold.
    power = int(exponent_sign + (exponent.lstrip("0")[:11] or "0")) if exponent else 0
    return scaled_digits(sign, whole + fraction, power - len(fraction), precision, scale)


def scaled_digits(sign: str, digits: str, power: int, precision: int, scale: int) -> int:
    """Give digits times ten to a power as a whole number of a decimal type's smallest unit."""
    digits = digits.lstrip("0")
    significant = digits.rstrip("0")
    if not significant:
        return 0
    zeros = len(digits) - len(significant) + power + scale
    if zeros < 0:
        raise Unfit(f"it would be rounded to {scale} decimal places")
    if len(significant) + zeros > precision:
        raise Unfit(f"it has more than {precision - scale} digits before the point")
    return int(sign + significant + "0" * zeros)


def _read_date(token: bytes) -> int:
    text = read_text(token)
    if not _DATE(text):
        raise Unfit("write it as YYYY-MM-DD")
    try:
        return date.fromisoformat(text).toordinal() - 1 + DAYS_MIN
    except ValueError:
        raise Unfit("there is no such day") from None


def _read_timestamp(in_key: bool, token: bytes) -> int:
    text = read_text(token)
    parts = _TIMESTAMP(text)
    if parts is None:
        raise Unfit("write it as in 2027-01-04T09:30:00+01:00, with an offset of that form or Z")
    if in_key and parts[1] and parts[1].strip("0"):
        raise Unfit(TOO_FINE)
    try:
        if text[11:13] > "23":  # newer Pythons read 24:00 as the next day
            raise ValueError
        time_us = (datetime.fromisoformat(text.upper()) - _EPOCH) // _MICROSECOND
    except ValueError:
        raise Unfit("there is no such day or time") from None
    if not TIME_US_MIN <= time_us <= TIME_US_MAX:
        raise Unfit(OUT_OF_YEARS)
    return time_us


def shortened(text: str, characters_max: int = _QUOTED_CHARACTERS_MAX) -> str:
    return text if len(text) <= characters_max else text[:characters_max] + "…"


def describe(token: bytes) -> str:
    """Name a JSON value for a message. An array or object is known by its first byte."""
    text = shortened(token[: 8 * _QUOTED_CHARACTERS_MAX].decode(errors="backslashreplace"))
    if token.startswith(b'"'):
        return f"the string {text}"
    if _NUMBER(token):
        return f"the number {text}"
    return {"[": "an array", "{": "an object"}.get(text[:1], text)


def mismatch(type_name: str, got: str, reason: str = "") -> str:
    return f"expected {type_name}, got {got}" + (f"; {reason}" if reason else "")
