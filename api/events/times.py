"""Read the `time` of events as microseconds since 1970 in UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from api.events.values import Values
from store.events.rows import FLOAT, INT, STRING, Mask
from store.schema import TIMESTAMP

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_FIRST_US = (datetime.min.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND
_LAST_US = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND
_SECOND_YEAR_US = (datetime(2, 1, 1, tzinfo=UTC) - _EPOCH) // _MICROSECOND
_INVALID_US = _FIRST_US - 1

# fromisoformat alone takes any separator, and so reads "1701011212345" as a day in 1701.
_ISO_8601 = re.compile(
    r"\d{4}(-\d\d-\d\d|\d{4}|-?W\d\d-?\d)"
    r"([T ]([01]\d|2[0-3])(:?\d\d(:?\d\d([.,]\d+)?)?)?(Z|[+-]\d\d(:?[0-5]\d)?)?)?",
    re.ASCII | re.IGNORECASE,
)


def read_times(times: Values) -> tuple[NDArray[np.int64], Mask]:
    """Give each value's microseconds, and whether it is a valid time."""
    micros = np.full(len(times.kinds), _INVALID_US)
    if (numeric := (times.kinds == INT) | (times.kinds == FLOAT)).any():
        seconds = np.where(times.kinds == FLOAT, times.bits.view(np.float64), times.bits)
        seconds = seconds[numeric].clip(-1e12, 1e12)
        whole = np.floor(seconds)
        fractions = np.rint((seconds - whole) * 1e6)
        micros[numeric] = whole.astype(np.int64) * 1_000_000 + fractions.astype(np.int64)
    if (spelled := times.kinds == STRING).any():
        micros[spelled] = _read_texts(times.texts.drop_null())
    return micros, (micros >= _FIRST_US) & (micros <= _LAST_US)


def _read_texts(column: pa.Array) -> NDArray[np.int64]:
    # Arrow is many times faster, but takes only the usual spellings, all zoned or all not, and
    # also takes the year 0.
    for type_ in (TIMESTAMP, pa.timestamp("us")):
        with suppress(pa.ArrowInvalid):
            column[:1].cast(type_)  # failing costs as much for each value as the slow way does
            micros: NDArray[np.int64] = column.cast(type_).to_numpy().view(np.int64)
            if micros.min() >= _SECOND_YEAR_US:
                return micros
    return np.fromiter(map(read_text, column.to_pylist()), np.int64, len(column))


def read_text(text: str) -> int:
    if _ISO_8601.fullmatch(text) is None:
        return _INVALID_US
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        return _INVALID_US
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) // _MICROSECOND
