"""Runs of a file's rows, which can be cut anywhere and know where in the file they came from.

The same rows make the same body, however the file was laid out or read. That is how the server
can tell a second run whether it is sending what the first one sent.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol, Self

from rowgate.encoding import NDJSON
from rowgate.failures import RowgateError

CHUNK_BYTES = 4 << 20
ROW_BYTES_MAX = 64 << 20


class Unreadable(RowgateError):
    """The file is not what it seems to be. The message says where."""


class Chunk(Protocol):
    media_type: ClassVar[str]

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice) -> Self: ...

    def __add__(self, following: Self) -> Self: ...

    def body(self) -> bytes: ...

    def place(self, row: int, rows_before: int) -> str:
        """Name one of this chunk's rows as the file's owner would, counting from 1."""


@dataclass(frozen=True)
class TextChunk:
    rows: list[bytes]  # one JSON text each, never parsed, so that no digit can change
    lines: Sequence[int]  # the line on which each row starts; empty if the file has none
    row_per_line: bool
    media_type: ClassVar[str] = NDJSON

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice) -> "TextChunk":
        return TextChunk(self.rows[rows], self.lines[rows], self.row_per_line)

    def __add__(self, following: "TextChunk") -> "TextChunk":
        lines = [*self.lines, *following.lines]
        return TextChunk(self.rows + following.rows, lines, self.row_per_line)

    def body(self) -> bytes:
        return b"\n".join(self.rows)

    def place(self, row: int, rows_before: int) -> str:
        if self.row_per_line:
            return f"line {self.lines[row]}"
        return f"row {rows_before + row + 1}" + (f" (line {self.lines[row]})" if self.lines else "")
