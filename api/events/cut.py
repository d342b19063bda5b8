"""Cut lines into their values and the outlines that are left, with no Python object for either.

Where to cut is a guess: from after `":` to the next `,"` or `}`. Nothing rests on its being right.
A line is believed only if its outline is that of an event and each of its pieces is a JSON value.
"""

import re

import numpy as np
import pyarrow as pa
from msgspec import Struct

from api.events.values import ABSENT, NULL, Values, beyond_float
from api.rows.arrays import every_other, spans_of, text_parts
from api.rows.json_columns import leading_zeros, shapes_of
from store.events.outline import MARK
from store.events.rows import BOOL, FLOAT, INT, LONG, STRING, Indices, Mask, wrap

ODD = -1  # the kind of a piece that is left to the other reader

_QUOTE, _COLON, _COMMA, _SPACE, _OPEN, _CLOSE, _BACKSLASH = b'":, {}\\'
_WORDS = {b"true": BOOL, b"false": BOOL, b"null": NULL}
_INT_SHAPE = re.compile(rb"-?0{1,18}")
_FLOAT_SHAPE = re.compile(rb"-?0{1,20}(?:\.0{1,25}|(?:\.0{1,25})?[eE][+-]?00?)")
_SHAPES_MAX = 2048


class Cut(Struct, frozen=True):
    line_bytes: Indices
    outlines: pa.Array  # for each line, unchecked bytes that end in a line feed
    firsts: Indices  # the number of each line's first piece, and then the total
    pieces: pa.Array  # each with the byte after it

    def raw(self) -> pa.Array:
        """Give each line's pieces as one text."""
        offsets = text_parts(self.pieces)[0].take(self.firsts)
        return spans_of(self.pieces.buffers()[2], offsets)


class Pieces(Struct, frozen=True):
    kinds: Indices
    bits: Indices
    contents: pa.Array  # a string's is at twice its piece's number

    def values(self, picks: Indices, sent: Mask | None = None) -> Values:
        kinds = self.kinds.take(picks)
        if sent is not None:
            kinds[~sent] = ABSENT
        texts = self.contents.take(wrap(2 * picks, pa.int64(), kinds == STRING))
        return Values(kinds, self.bits.take(picks), texts)


def cut_lines(text: Indices, offsets: Indices) -> Cut:
    """Take what `joined` gives, and write over the text."""
    starts, ends, firsts = _guess(text, offsets)
    pieces = every_other(_spans(starts, ends + 1, text))

    text[starts] = ord(MARK)
    between = _spans(np.append(0, ends), np.append(starts + 1, offsets[-1]), text)
    left = every_other(between).buffers()[2]
    removed_bytes = text_parts(pieces)[0].take(firsts) - 2 * firsts
    outlines = spans_of(left, (offsets - removed_bytes).astype(np.int32)).view(pa.binary())
    return Cut(offsets[1:] - offsets[:-1] - 1, outlines, firsts, pieces)


def _guess(text: Indices, offsets: Indices) -> tuple[Indices, Indices, Indices]:
    """Give where pieces start and end, and each line's first. None is empty or spans two lines."""
    quotes = text == _QUOTE
    marks = text == _CLOSE
    marks[1:] |= (text[1:] == _COLON) & quotes[:-1]
    quotes[:-1] |= (text[:-1] == _SPACE) & quotes[1:]
    marks[:-1] |= (text[:-1] == _COMMA) & quotes[1:]
    marks[offsets[1:] - 1] = True
    places = marks.nonzero()[0]
    found = text.take(places)
    chosen = ((found[:-1] == _COLON) & ((found[1:] == _COMMA) | (found[1:] == _CLOSE))).nonzero()[0]
    starts, ends = places.take(chosen), places[1:].take(chosen)
    starts += 1
    starts += text.take(starts) == _SPACE
    if not (filled := (starts < ends) & (text.take(starts) != _OPEN)).all():
        starts, ends = starts[filled], ends[filled]
    return starts, ends, starts.searchsorted(offsets)


def read_pieces(pieces: pa.Array) -> Pieces | None:
    """Give each piece's kind and value, or None if there is no telling which are odd."""
    offsets, data = text_parts(pieces)
    starts, ends = offsets[:-1].astype(np.int64), offsets[1:] - 1
    if data.max() > 127:
        try:
            pieces.validate(full=True)
        except pa.ArrowInvalid:
            return None
    quoted = data.take(starts) == _QUOTE
    plain: Mask = quoted & (data.take(ends - 1) == _QUOTE) & (ends - starts > 1)
    special = (data == _QUOTE) | (data == _BACKSLASH) | (data < _SPACE)
    if np.count_nonzero(special) != 2 * np.count_nonzero(plain):
        plain &= np.add.reduceat(special, starts, dtype=np.int32) == 2
    kinds = np.where(plain, np.int8(STRING), np.int8(ODD))
    bits = np.zeros(len(kinds), np.int64)
    contents = _spans(starts + quoted, ends - plain, data)
    if len(bare := (~quoted).nonzero()[0]):
        kinds[bare], bits[bare] = _read_bare(contents.take(wrap(2 * bare, pa.int64())))
    return Pieces(kinds, bits, contents)


def _read_bare(texts: pa.Array) -> tuple[Indices, Indices]:
    shapes = shapes_of(texts).dictionary_encode()
    distinct = shapes.dictionary[:_SHAPES_MAX].to_pylist()
    numbers = shapes.indices.to_numpy()
    kinds = np.array([*map(_kind_of, distinct), ODD], np.int8).take(numbers, mode="clip")
    kinds[leading_zeros(texts)] = ODD
    bits = np.zeros(len(texts), np.int64)
    if b"true" in distinct:
        bits[:] = numbers == distinct.index(b"true")
    for kind, type_ in ((INT, pa.int64()), (FLOAT, pa.float64())):
        if (chosen := kinds == kind).any():
            validity = pa.py_buffer(np.packbits(chosen, bitorder="little"))
            some = pa.Array.from_buffers(texts.type, len(texts), [validity, *texts.buffers()[1:]])
            read = np.frombuffer(some.cast(type_).buffers()[1], np.int64, len(texts))
            bits += read * chosen
    kinds[(kinds == INT) & beyond_float(bits)] = LONG
    return kinds, bits


def _kind_of(shape: bytes) -> int:
    if _INT_SHAPE.fullmatch(shape):
        return INT
    return FLOAT if _FLOAT_SHAPE.fullmatch(shape) else _WORDS.get(shape, ODD)


def _spans(starts: Indices, ends: Indices, data: Indices) -> pa.Array:
    """Make an array whose every other element is one of these ascending spans."""
    offsets = np.empty(2 * len(starts) + 1, np.int32)
    offsets[:-1:2], offsets[1::2], offsets[-1] = starts, ends, len(data)
    return spans_of(pa.py_buffer(data), offsets)
