"""Choosing a reader for JSON and NDJSON: the fastest that takes the text, a piece at a time."""

import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE

import pyarrow as pa

from api.rows.body import NDJSON, RowsBody, check_row_count
from api.rows.json_exact import ExactReader, Row, after_space, table_of
from api.rows.json_spans import Piece
from api.rows.json_uniform import read_uniform
from api.rows.json_varied import read_varied
from api.rows.layout import Layout
from api.rows.problems import Problems
from api.rows.values import Unfit, describe

BULK_BYTES_MIN = 3 << 10  # below this, reading by column costs more than it saves
PIECE_BYTES = 2 << 20
SUSPECT_PIECE_BYTES = 48 << 10  # a piece with a problem is read again in these steps
_FAST_BYTES_MAX = 4 << 20  # the place of a quote takes eight bytes
_PIECE_GROWN_BYTES = 128 << 20
_ELEMENT_END = re.compile(rb"\}[ \t\r\n]*+,[ \t\r\n]*+(?=\{)")


def read_json(layout: Layout, body: RowsBody) -> list[pa.Table] | list[Row]:
    """Read one body, or raise its Refusal. A small one's rows are left to be built with others."""
    data, lines = body.data, body.media_type == NDJSON
    problems = Problems(layout)
    at = content_start(data)
    if at == len(data):
        return []
    if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        raise problems.refuse_body("the body is UTF-16; send UTF-8")
    if not lines:
        if data[at] != ord("["):
            raise problems.refuse_body(_not_an_array(data[at : at + 100]))
        at = after_space(data, at + 1, len(data))
        if data.startswith(b"]", at) and after_space(data, at + 1, len(data)) == len(data):
            return []
    reader = ExactReader(layout, data, problems)
    if len(data) >= _bulk_bytes(layout):
        return _read_pieces(layout, body, reader, problems, at)
    rows = reader.read_lines(at, len(data)) if lines else reader.read_elements(at, len(data))[0]
    check_row_count(body, layout, reader.row_count)
    if problems.count:
        raise problems.refusal()
    return rows


def read_together(layout: Layout, bodies: list[RowsBody]) -> tuple[pa.Table, list[int]] | None:
    """Read JSON bodies of one media type in one go. Give None if that is no gain, or fails."""
    if not _bulk_bytes(layout) <= sum(len(body.data) for body in bodies) <= _piece_bytes(layout):
        return None
    lines = bodies[0].media_type == NDJSON
    pieces: list[Piece] = []
    for body in bodies:
        text = body.data.removeprefix(BOM_UTF8).strip(b" \t\r\n")
        if not lines:
            if not (text.startswith(b"[") and text.endswith(b"]")):
                return None
            text = text[1:-1].strip(b" \t\r\n")
        pieces.append(text)
    return _read_fast(layout, pieces, lines)


def content_start(data: bytes) -> int:
    return after_space(data, len(BOM_UTF8) if data.startswith(BOM_UTF8) else 0, len(data))


def _read_pieces(
    layout: Layout, body: RowsBody, reader: ExactReader, problems: Problems, start: int
) -> list[pa.Table]:
    data, lines = body.data, body.media_type == NDJSON
    end = _before_space(data, len(data))
    closed = lines or data[end - 1] == ord("]")
    if closed and not lines:
        end = _before_space(data, end - 1)
    tables = []
    suspect_until = 0
    at: int | None = start
    while at is not None:
        suspect = at < suspect_until
        size = SUSPECT_PIECE_BYTES if suspect else _piece_bytes(layout)
        stop, following = _cut(data, at + size, end, lines)
        whole = closed if following is None else following > stop
        read = _read_fast(layout, [memoryview(data)[at:stop]], lines) if whole else None
        if read is not None:
            tables.append(read[0])
            reader.row_count += read[0].num_rows
        elif not suspect and stop - at > SUSPECT_PIECE_BYTES:
            suspect_until = stop
            continue
        else:
            if lines:
                rows = reader.read_lines(at, following or len(data))
            else:
                rows, following = reader.read_elements(at, min(stop, at + SUSPECT_PIECE_BYTES))
            if not problems.count:
                tables.append(table_of(layout, rows))
        check_row_count(body, layout, reader.row_count)
        at = following
    if problems.count:
        raise problems.refusal()
    return tables


def _bulk_bytes(layout: Layout) -> int:
    """Ask more of a wide table, since reading by column has a fixed cost for each."""
    return BULK_BYTES_MIN * min(1 + len(layout.fields) // 12, 8)


def _piece_bytes(layout: Layout) -> int:
    """Keep a piece small enough to hold even if all its rows are {}, in a wide table."""
    return min(PIECE_BYTES, _PIECE_GROWN_BYTES // layout.row_bytes * len(b"{},"))


def _cut(data: bytes, near: int, end: int, lines: bool) -> tuple[int, int | None]:
    """Give where a row ends, soon after `near`, and where the next starts, if there is one.

    In an array this is a guess, which may fall inside a string. The piece then fails to parse.
    """
    if lines:
        newline = data.find(b"\n", near, end)
        if newline >= 0:
            return _before_space(data, newline), after_space(data, newline, end)
    elif found := _ELEMENT_END.search(data, near, min(end, near + SUSPECT_PIECE_BYTES)):
        return found.start() + 1, found.end()
    elif near + SUSPECT_PIECE_BYTES < end:
        return near, near  # in a long row: the exact reader finds its end
    return end, None


def _before_space(data: bytes, end: int) -> int:
    while end and data[end - 1] in b" \t\r\n":
        start = max(end - 4096, 0)
        end = start + len(data[start:end].rstrip(b" \t\r\n"))
    return end


def _read_fast(
    layout: Layout, pieces: list[Piece], lines: bool
) -> tuple[pa.Table, list[int]] | None:
    if sum(map(len, pieces)) > _FAST_BYTES_MAX:
        return None
    for read in (read_uniform, read_varied):
        try:
            return read(layout, pieces, lines)
        except Unfit:
            continue
    return None


def _not_an_array(start: bytes) -> str:
    advice = f"; put it in [ ], or send one object a line as {NDJSON}" if start[:1] == b"{" else ""
    return f"expected an array of row objects, got {describe(start)}{advice}"
