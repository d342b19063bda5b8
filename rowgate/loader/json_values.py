"""Cut a JSON array, or a run of indented objects, into rows without parsing their values."""

from collections.abc import Iterator

import numpy as np

from rowgate.loader.chunks import ROW_BYTES_MAX, TextChunk, Unreadable

QUOTE, COMMA, NEWLINE, ARRAY_END = b'",\n]'
IS_MARK = bytes(byte in b'",\n[]{}' for byte in range(256))
DEPTH_STEP = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)


def read_values(blocks: Iterator[bytes], in_array: bool) -> Iterator[TextChunk]:
    """Yield the elements of one top-level array, or else the top-level objects."""
    head = next(blocks)
    start = head.index(b"[") + 1 if in_array else 0
    line, text = 1 + head.count(b"\n", 0, start), head[start:]
    closed, empty = False, True
    while True:
        ends, closed = ([], True) if closed else _find_ends(text, line, in_array)
        rows, lines, start = [], [], 0
        for end in ends:
            spaced = text[start:end]
            row = spaced.lstrip()
            first_line = line + spaced.count(b"\n", 0, len(spaced) - len(row))
            line += spaced.count(b"\n")
            start = end + in_array
            if row:
                # A tab is white space between values, and as wrong as a line end inside a string.
                rows.append(row.rstrip().replace(b"\r\n", b"\t").replace(b"\n", b"\t"))
                lines.append(first_line)
            elif not (empty and closed and len(ends) == 1):
                raise Unreadable(f"line {first_line}: a comma too many")
            empty = False
        text = text[start:]
        unfinished = text.lstrip()
        where = line + text.count(b"\n", 0, len(text) - len(unfinished))
        if closed and unfinished:
            raise Unreadable(f"line {where}: more text after the end of the array")
        if len(text) > ROW_BYTES_MAX:
            raise Unreadable(f"line {where}: a row longer than {ROW_BYTES_MAX >> 20} MiB")
        block = next(blocks, None)
        if block is None and (unfinished or (in_array and not closed)):
            raise Unreadable(f"line {where}: the JSON is cut short, or a bracket is left open")
        if rows:
            yield TextChunk(rows, lines, row_per_line=False)
        if block is None:
            return
        text += block


def _find_ends(text: bytes, line: int, in_array: bool) -> tuple[list[int], bool]:
    """Return where each whole row ends, and whether the array does. `text` starts between rows."""
    plain = text.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in text else text
    offsets = np.flatnonzero(np.frombuffer(plain.translate(IS_MARK), np.bool_))
    marks = np.frombuffer(plain, np.uint8)[offsets]
    quoted = np.logical_xor.accumulate(marks == QUOTE)
    if (broken := offsets[quoted & (marks == NEWLINE)]).size:
        line += text.count(b"\n", 0, broken[0])
        raise Unreadable(f"line {line}: a string is not closed")
    offsets, marks = offsets[~quoted], marks[~quoted]
    steps = DEPTH_STEP[marks]
    depths = np.cumsum(steps, dtype=np.int32)
    outside = np.flatnonzero(depths < 0)
    if outside.size and not (in_array and marks[outside[0]] == ARRAY_END):
        line += text.count(b"\n", 0, offsets[outside[0]])
        raise Unreadable(f"line {line}: a bracket closes that was not opened")
    if not in_array:
        return (offsets[(depths == 0) & (steps < 0)] + 1).tolist(), False
    is_end = (depths == 0) & (marks == COMMA)
    if outside.size:
        is_end[outside[0] :] = False
        is_end[outside[0]] = True
    return offsets[is_end].tolist(), bool(outside.size)
