"""The fastest reader: JSON rows that differ only in their values, as a program writes them.

The first row is the template. Between one value and the next lies a joint, such as `","status":"`,
which is the same in every row. Each joint holds one `":`, so the places of these in the text
give the places of all joints, and those give the values. No Python object is made for a row.

Every byte is checked: it is part of a joint, compared with the template's, or part of a value,
read by its column's rules. Text that does not fit raises Unfit, and goes to another reader.
"""

import re
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa
from msgspec import Struct

from api.rows.arrays import spans_of
from api.rows.json_exact import match_member
from api.rows.json_spans import JOINT_BYTES_MAX, Piece, read_spans
from api.rows.layout import Layout
from api.rows.values import Unfit

_NAME_END = b'":'
_BETWEEN_LINES = re.compile(rb"[ \t\r]*+\n[ \t\r\n]*+(?=\{)")
_BETWEEN_ELEMENTS = re.compile(rb"[ \t\r\n]*+,[ \t\r\n]*+(?=\{)")


class _Template(Struct, frozen=True):
    values: dict[int, bool]  # each value's field number, and whether it is quoted
    opening: bytes  # up to the first value
    between: bytes  # rows
    joints: list[bytes]  # after each value; the last runs on to the next row's first value


def read_uniform(layout: Layout, pieces: list[Piece], lines: bool) -> tuple[pa.Table, list[int]]:
    """Read pieces, and count the rows of each."""
    template = _template(layout, pieces[0], lines)
    text = template.between.join([*pieces, template.opening])
    starts, ends = _find_values(text, template)
    row_count = starts.shape[1]

    # A row that began in one piece and ended in the next would let one body complete another.
    strides = [len(piece) + len(template.between) for piece in pieces[:-1]]
    first_values = list(accumulate(strides, initial=len(template.opening)))
    first_rows = starts[0].searchsorted(first_values)
    if starts[0].take(first_rows, mode="clip").tolist() != first_values:
        raise Unfit

    bounds = np.empty((row_count, len(starts), 2), np.int32)
    bounds[:, :, 0], bounds[:, :, 1] = starts.T, ends.T
    in_row = np.arange(0, 2 * len(starts), 2, dtype=np.int32)
    picks = np.add.outer(in_row, np.arange(0, bounds.size, 2 * len(starts), dtype=np.int32))
    counts = [after - first for first, after in pairwise([*first_rows.tolist(), row_count])]
    return read_spans(layout, spans_of(text, bounds), template.values, picks), counts


def _template(layout: Layout, piece: Piece, lines: bool) -> _Template:
    if piece[:1] != b"{":
        raise Unfit
    values: dict[int, bool] = {}
    joints = []
    joint_start, at, mark = 0, 1, b","
    while mark == b",":
        member = match_member(piece, at)
        if member is None:
            raise Unfit
        name, token, mark = member.groups()
        number = layout.quoted_numbers.get(name)
        if token is None or number is None or number in values:
            raise Unfit
        values[number] = quoted = token.startswith(b'"')
        joints.append(bytes(piece[joint_start : member.start(2) + quoted]))
        joint_start, at = member.end(2) - quoted, member.end()
    opening, closing = joints.pop(0), bytes(piece[joint_start:at])
    if lines and b"\n" in b"".join([opening, *joints, closing]):
        raise Unfit
    gap = (_BETWEEN_LINES if lines else _BETWEEN_ELEMENTS).match(piece, at)
    between = gap[0] if gap else b"\n" if lines else b","
    joints.append(closing + between + opening)
    if max(map(len, joints)) > JOINT_BYTES_MAX or not all(_NAME_END in joint for joint in joints):
        raise Unfit
    return _Template(values, opening, between, joints)


def _find_values(text: bytes, template: _Template) -> tuple[np.ndarray, np.ndarray]:
    """Give where values start and end, by place in the row and by row."""
    joints = template.joints
    anchors = _name_ends(text)[1:]  # the first is the opening's
    row_count, left_over = divmod(len(anchors), len(joints))
    if left_over or not row_count:
        raise Unfit
    ends = np.empty((len(joints), row_count), np.int64)
    starts = np.empty(ends.shape, np.int32)
    for place, joint in enumerate(joints):
        at = np.subtract(anchors[place :: len(joints)], joint.index(_NAME_END), ends[place])
        windows = np.ndarray(len(text) - len(joint) + 1, f"V{len(joint)}", text, strides=(1,))
        if at[0] < 0 or at[-1] >= len(windows) or windows[at].tobytes() != joint * row_count:
            raise Unfit
        if place + 1 < len(joints):
            starts[place + 1] = at + len(joint)
    starts[0, 0] = len(template.opening)
    starts[0, 1:] = ends[-1, :-1] + len(joints[-1])
    if ends[-1, -1] + len(joints[-1]) != len(text) or (ends < starts).any():
        raise Unfit
    # Where the template has a bare value, such as null, another row may have a string or a space.
    bare = starts[[not quoted for quoted in template.values.values()]]
    if (np.frombuffer(text, np.uint8).take(bare) <= ord('"')).any():
        raise Unfit
    return starts, ends


def _name_ends(text: bytes) -> np.ndarray:
    """Find each `":`. It is quicker to look at eight places at once, if no eight hold two."""
    data = np.frombuffer(text, np.uint8)
    found = data[:-1] == _NAME_END[0]
    found &= data[1:] == _NAME_END[1]
    eights = np.packbits(found, bitorder="little")
    places: np.ndarray = (eights != 0).nonzero()[0]
    bits = eights.take(places)
    below = bits - np.uint8(1)
    if (bits & below).any():
        places = found.nonzero()[0]
    else:
        places <<= 3
        places += np.bitwise_count(below)
    return places
