"""Tell a file's format from its first bytes, and read it as chunks."""

import codecs
import gzip
import os
import re
import sys
import zlib
from collections.abc import Callable, Generator, Iterator
from io import BufferedReader, RawIOBase
from typing import Any

from rowgate.loader.chunks import CHUNK_BYTES, ROW_BYTES_MAX, Chunk, TextChunk, Unreadable

GZIP = b"\x1f\x8b"
PARQUET = b"PAR1"
ARROW_FILE = b"ARROW1"
ARROW_STREAM = b"\xff\xff\xff\xff"
ARRAY = re.compile(rb"\s*\[\s*[{\]]")
INDENTED_OBJECT = re.compile(rb'\s*\{[ \t\r]*\n\s*"')


class _Blocks(RawIOBase):
    """Blocks of bytes as a file again, since a pipe cannot be rewound after a look at its start."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._blocks, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size


def is_regular(path: str) -> bool:
    return path != "-" and os.path.isfile(path)


def read_chunks(
    path: str, as_events: bool, on_progress: Callable[[float], None]
) -> Generator[Chunk, None, None]:
    """Yield the file's rows in order; `-` is standard input. Progress runs from 0 to 1."""
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            size = os.path.getsize(path) if is_regular(path) else 0
            head, blocks = _blocks_of(file.read)
            gzipped = head.startswith(GZIP)
            if gzipped:
                head, blocks = _blocks_of(
                    gzip.GzipFile(fileobj=BufferedReader(_Blocks(blocks))).read
                )
            if head.startswith((PARQUET, ARROW_FILE)):
                from rowgate.loader.columnar import read_indexed

                source = path if size and not gzipped else blocks
                yield from read_indexed(source, head.startswith(PARQUET), as_events, on_progress)
                return
            for chunk in _read_stream(head, blocks, as_events):
                if size:
                    on_progress(file.tell() / size)
                yield chunk
    except (OSError, EOFError, zlib.error) as error:
        raise Unreadable(getattr(error, "strerror", None) or str(error)) from error


def _blocks_of(read: Callable[[int], bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Return the first block, and all blocks. Only the last is short, even if the file grows."""

    def blocks(block: bytes) -> Iterator[bytes]:
        while len(block) == CHUNK_BYTES:
            yield block
            block = read(CHUNK_BYTES)
        yield block

    head = read(CHUNK_BYTES)
    if head.startswith(codecs.BOM_UTF8):
        head = head.removeprefix(codecs.BOM_UTF8) + read(len(codecs.BOM_UTF8))
    return head, blocks(head)


def _read_stream(head: bytes, blocks: Iterator[bytes], as_events: bool) -> Iterator[Chunk]:
    if head.startswith(ARROW_STREAM):
        from rowgate.loader.columnar import read_arrow_stream

        return read_arrow_stream(BufferedReader(_Blocks(blocks)), as_events)
    # A space would keep every line of such a file as garbage.
    if b"\0" in head[:16]:
        raise Unreadable("not UTF-8 JSON, Parquet or Arrow; if it is UTF-16, save it as UTF-8")
    if ARRAY.match(head) or INDENTED_OBJECT.match(head):
        from rowgate.loader.json_values import read_values

        return read_values(blocks, in_array=bool(ARRAY.match(head)))
    return _read_lines(blocks)


def _read_lines(blocks: Iterator[bytes]) -> Iterator[TextChunk]:
    line, rest = 1, b""
    for block in blocks:
        texts = (rest + block).split(b"\n")
        rest = texts.pop() if len(block) == CHUNK_BYTES else b""
        rows = list(map(bytes.strip, texts))
        lines: range | list[int] = range(line, line + len(rows))
        line += len(rows)
        if not all(rows):
            lines = [number for number, row in zip(lines, rows, strict=True) if row]
            rows = list(filter(None, rows))
        if rows:
            yield TextChunk(rows, lines, row_per_line=True)
        if len(rest) > ROW_BYTES_MAX:
            raise Unreadable(f"line {line} is longer than {ROW_BYTES_MAX >> 20} MiB")
