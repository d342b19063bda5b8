"""The reader for JSON rows of any spelling: members in any order, left out, or null.

The quotes give the names, and around each name lies a joint, such as `,"status":` or `}\\n{"id":`.
Few joints are distinct, and each of those is parsed. What lies between two joints is a value. As in
json_uniform, every byte is checked as part of the one or the other, so a wrong guess only raises
Unfit.
"""

import re

import numpy as np
import pyarrow as pa

from api.rows.arrays import every_other, numbers, spans_of
from api.rows.json_spans import JOINT_BYTES_MAX, NO_VALUE, Piece, read_spans
from api.rows.layout import Layout
from api.rows.values import Unfit

_IN_ROW, _NEW_ROW, _NEW_PIECE = 1, 2, 3  # kinds of joint, which are also their groups in a match
_JOINT = rb'_(?:(,)|\}(?:(%b)|(\0))\{)_("\w++")_:_'
_JOINTS = {
    True: re.compile((_JOINT % rb"_\n[ \t\r\n]*+").replace(b"_", rb"[ \t\r]*+")),
    False: re.compile((_JOINT % rb"_,_").replace(b"_", rb"[ \t\r\n]*+")),
}
_SPACE = np.array([byte in b" \t\r\n" for byte in range(256)])
_BEFORE_NAME = _SPACE | np.array([byte in b",{}\0" for byte in range(256)])
_QUOTE = ord('"')


def read_varied(layout: Layout, pieces: list[Piece], lines: bool) -> tuple[pa.Table, list[int]]:
    """Read pieces and count their rows, as read_uniform does."""
    # With these two ends, the first and the last value lie between joints like all others.
    text = b"\0".join([b"0}", *pieces, b'{"%b":0' % layout.fields[0].name.encode()])
    bounds, quoted = _find_values(text)
    kinds, fields = _read_joints(layout, spans_of(text, bounds), lines)
    rows = (kinds != _IN_ROW).cumsum() - 1
    first_rows = rows[kinds == _NEW_PIECE]
    if len(first_rows) != len(pieces) + 1 or (kinds[0], kinds[-1]) != (_NEW_PIECE, _NEW_PIECE):
        raise Unfit

    row_count, fields = int(rows[-1]), fields[:-1]
    cells = fields * row_count + rows[:-1]
    picks = np.full(len(layout.fields) * row_count, NO_VALUE, np.int32)
    picks[cells] = np.arange(1, 2 * len(cells), 2, dtype=np.int32)
    if np.count_nonzero(picks != NO_VALUE) != len(cells):  # a row has a member twice
        raise Unfit
    starts, ends = bounds[1:-1:2], bounds[2::2]
    nulls = _find_nulls(text, starts, ends)
    picks[cells[nulls]] = NO_VALUE

    # A column whose values are all strings is read without their quotes.
    counts = np.bincount(fields, minlength=len(layout.fields))
    np.subtract.at(counts, fields[nulls], 1)
    all_quoted = counts == np.bincount(fields[quoted], minlength=len(counts))
    stripped = quoted & all_quoted.take(fields)
    starts += stripped
    ends -= stripped
    used = counts.nonzero()[0]
    sent = dict(zip(used.tolist(), all_quoted[used].tolist(), strict=True))
    table = read_spans(layout, spans_of(text, bounds), sent, picks.reshape(-1, row_count)[used])
    return table, np.diff(first_rows).tolist()


def _find_values(text: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Give the bounds of joints and values in turn, and which values are one string each."""
    if b"\\" in text:
        text = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    data = np.frombuffer(text, np.uint8)
    quotes = (data == _QUOTE).nonzero()[0]
    if len(quotes) % 2:
        raise Unfit
    opens, closes = quotes[::2], quotes[1::2]
    following = _skip(data, closes + 1, _SPACE, 1)
    names = (data.take(following) == ord(":")).nonzero()[0]
    if len(names) < 2:
        raise Unfit
    bounds = np.empty(2 * len(names), np.int32)
    bounds[::2] = _skip(data, opens[names] - 1, _BEFORE_NAME, -1) + 1
    bounds[1::2] = _skip(data, following.take(names) + 1, _SPACE, 1)
    if bounds[0] != 1 or bounds[-1] != len(text) - 1 or (bounds[1:] <= bounds[:-1]).any():
        raise Unfit
    strings = names[:-1] + 1
    return bounds, (opens[strings] == bounds[1:-1:2]) & (closes[strings] + 1 == bounds[2::2])


def _skip(data: np.ndarray, places: np.ndarray, skipped: np.ndarray, step: int) -> np.ndarray:
    """Move each place on until it holds a byte that is not one of those skipped."""
    moving = skipped.take(data.take(places)).nonzero()[0]
    for _ in range(JOINT_BYTES_MAX):
        if not len(moving):
            return places
        places[moving] = moved = places.take(moving) + step
        moving = moving[skipped.take(data.take(moved))]
    raise Unfit


def _read_joints(layout: Layout, spans: pa.Array, lines: bool) -> tuple[np.ndarray, np.ndarray]:
    """Give each joint's kind, and the number of the field that it names."""
    joints = every_other(spans.view(pa.binary())).dictionary_encode()
    kinds, fields = [], []
    for joint in joints.dictionary.to_pylist():
        found = _JOINTS[lines].fullmatch(joint)
        if found is None or found[4] not in layout.quoted_numbers:
            raise Unfit
        kinds.append(next(kind for kind in (_IN_ROW, _NEW_ROW, _NEW_PIECE) if found[kind]))
        fields.append(layout.quoted_numbers[found[4]])
    codes = numbers(joints.indices, np.int32)
    return np.array(kinds, np.int8).take(codes), np.array(fields).take(codes)


def _find_nulls(text: bytes, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    words = np.ndarray(len(text) - 3, "<u4", text, strides=(1,))
    short = (ends - starts == len(b"null")).nonzero()[0]
    nulls: np.ndarray = short[words[starts[short]] == int.from_bytes(b"null", "little")]
    return nulls
