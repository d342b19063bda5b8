"""How a parcel holds the text of its lines without repeating their names.

A line's outline is its text with a mark in the place of each value. Many lines share one, and
each has in `raw` only its values as they were spelled, each with the byte that followed it. A line
whose outline is empty is in `raw` whole.
"""

import re
from itertools import chain

import pyarrow as pa

MARK = "\0"

_VALUE = re.compile(r'("[^"]*"|[^,}]+)[,}]')


def whole_lines(raw: pa.Array, outlines: pa.Array) -> pa.Array:
    if outlines.indices.to_numpy().any():  # few lines get here: those that pass a cap
        texts = outlines.dictionary_decode().to_pylist()
        return pa.array(map(_fill, raw.to_pylist(), texts), pa.string())
    return raw


def _fill(raw: str, outline: str) -> str:
    if not outline:
        return raw
    pairs = zip(outline.split(MARK), [*_VALUE.findall(raw), ""], strict=True)
    return "".join(chain.from_iterable(pairs))
