"""Sort decoded JSON values by kind into arrays, with no Python statement for each value."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct, UnsetType
from numpy.typing import NDArray

from store.events.rows import BOOL, FLOAT, INT, LONG, NAMES, STRING, Indices, Mask, wrap

# Kinds that never leave the front-end. HUGE is an integer beyond 64 bits.
HUGE, NULL, ABSENT, OBJECT = range(FLOAT + 1, FLOAT + 5)

_KINDS = {
    str: STRING,
    bool: BOOL,
    int: INT,
    float: FLOAT,
    NoneType: NULL,
    UnsetType: ABSENT,
    dict: OBJECT,
}
_INT64 = np.iinfo(np.int64)
_EXACT_MAX = 2**53


class Values(Struct, frozen=True):
    """The members of store.events.rows.VALUE."""

    kinds: Indices
    bits: Indices
    texts: pa.Array

    def take(self, picks: Indices) -> "Values":
        texts = self.texts.take(wrap(picks, pa.int64()))
        return Values(self.kinds.take(picks), self.bits.take(picks), texts)


def kinds_of(values: Iterable[object]) -> NDArray[np.int8]:
    return np.frombuffer(bytearray(map(_KINDS.__getitem__, map(type, values))), np.int8)


def sort_values(values: list[Any]) -> Values:
    objects = np.fromiter(values, object, len(values))
    kinds = kinds_of(values)
    bits = np.zeros(len(values), np.int64)
    if len(fractions := (kinds == FLOAT).nonzero()[0]):
        bits.view(np.float64)[fractions] = objects.take(fractions)
    if len(whole := ((kinds == INT) | (kinds == BOOL)).nonzero()[0]):
        numbers = objects.take(whole)
        try:
            integers = numbers.astype(np.int64)
        except OverflowError:
            huge = (numbers < _INT64.min) | (numbers > _INT64.max)
            kinds[whole[huge]], numbers[huge] = HUGE, 0
            integers = numbers.astype(np.int64)
        bits[whole] = integers
        kinds[whole[beyond_float(integers)]] = LONG
    return Values(kinds, bits, pa.array(objects, pa.string(), mask=kinds != STRING))


def beyond_float(integers: Indices) -> Mask:
    return (integers > _EXACT_MAX) | (integers < -_EXACT_MAX)


def number_names(names: Iterable[str], total: int) -> tuple[Indices, list[str]]:
    """Give a code for each name, and the distinct names in the order of their codes."""
    codes: dict[str, int] = defaultdict(count().__next__)
    return np.fromiter(map(codes.__getitem__, names), np.int32, total), list(codes)


def wrap_names(codes: Indices, names: list[str]) -> pa.Array:
    buffers = wrap(codes, pa.int32()).buffers()
    return pa.DictionaryArray.from_buffers(NAMES, len(codes), buffers, pa.array(names, pa.string()))
