"""The lines of a large, tidy body, with no Python object for each until one is asked for."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from store.events.rows import Indices, offsets_of

_LINE_FEED = ord("\n")


class TidyLines(Sequence[bytes]):
    def __init__(self, text: bytes, offsets: Indices) -> None:
        self.text = text
        self.offsets = offsets  # where each line starts, and then the end of the last line feed

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, at: Any) -> Any:
        chosen = range(len(self))[at]
        if isinstance(chosen, range):
            return TidyLines(self.text, self.offsets[chosen.start : chosen.stop + 1])
        return self.text[self.offsets[chosen] : self.offsets[chosen + 1] - 1]

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.text[self.offsets[0] : self.offsets[-1]].split(b"\n")[:-1])


def tidy_lines(text: bytes, lines_max: int) -> TidyLines | None:
    """Give None unless each line starts with `{`, none holds a CR, and there are not too many."""
    if b"\r" in text:
        return None
    text = text if text.endswith(b"\n") else text + b"\n"
    data = np.frombuffer(text, np.uint8)
    ends = data == _LINE_FEED
    if np.count_nonzero(ends) > lines_max:
        return None
    offsets = np.append(0, ends.nonzero()[0] + 1)
    return TidyLines(text, offsets) if (data.take(offsets[:-1]) == ord("{")).all() else None


def joined(lines: Sequence[bytes]) -> tuple[Indices, Indices]:
    """Copy the lines, each with a line feed and the last with two. Give where each starts, too."""
    if isinstance(lines, TidyLines):
        start, stop = lines.offsets[0], lines.offsets[-1]
        text = bytearray().join([memoryview(lines.text)[start:stop], b"\n"])
        offsets = (lines.offsets - start).astype(np.int32)
    else:
        text = bytearray(b"\n").join([*lines, b"\n"])
        offsets = offsets_of(np.fromiter(map(len, lines), np.int32, len(lines)) + 1)
    return np.frombuffer(text, np.uint8), offsets
