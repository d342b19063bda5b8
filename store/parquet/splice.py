"""Lay Parquet files of one schema end to end, and give them one footer. No page is decoded.

Only a footer says where pages lie, so moving them takes new offsets and nothing else. pyarrow has
no call for this. The field ids are those of parquet.thrift in the Parquet format.
"""

from collections.abc import Iterable, Iterator

from store.disk import Bytes
from store.parquet import thrift
from store.parquet.encode import PIECE_BYTES

_MAGIC = b"PAR1"
_TAIL_BYTES = 4 + len(_MAGIC)  # after the footer: its length, and the magic

_SCHEMA, _ROW_COUNT, _ROW_GROUPS = 2, 3, 4  # of the file
_LAYOUT = (1, 2, 3, 4)  # of a schema element: type, width, repetition and name
_COLUMNS, _GROUP_OFFSET, _ORDINAL = 1, 5, 7  # of a row group
_CHUNK_OFFSET, _DETAILS = 2, 3  # of a column chunk
_PAGE_INDEX = (4, 5, 6, 7)  # of a column chunk; the index holds offsets of its own
_PAGE_OFFSETS = (9, 10, 11, 14)  # of a chunk's details


def splice(files: Iterable[Iterable[Bytes]]) -> Iterator[Bytes]:
    """Yield the joined file. The last piece of each given file must hold its whole footer."""
    footers: dict[int, bytes] = {}  # by where their files now start
    size_bytes = 0
    for pieces in files:
        start, held = size_bytes, memoryview(b"")
        for piece in pieces:
            yield held
            held = memoryview(piece)
            size_bytes += len(held)
        end_bytes = _TAIL_BYTES + int.from_bytes(held[-_TAIL_BYTES : -len(_MAGIC)], "little")
        footers[start] = bytes(held[-end_bytes:-_TAIL_BYTES])
        size_bytes -= end_bytes
        pages = held[:-end_bytes]
        yield from (pages[at : at + PIECE_BYTES] for at in range(0, len(pages), PIECE_BYTES))
    footer = footers[0] if len(footers) == 1 else _joined(footers)
    yield footer + len(footer).to_bytes(4, "little") + _MAGIC


def _joined(footers: dict[int, bytes]) -> bytes:
    whole = thrift.decode(footers.pop(0))
    layout = _layout(whole)
    for start, packed in footers.items():
        footer = thrift.decode(packed)
        if _layout(footer) != layout:
            raise ValueError("files with different columns cannot be spliced")
        for group in footer[_ROW_GROUPS].content:
            _move(group, start)
        whole[_ROW_GROUPS].content += footer[_ROW_GROUPS].content
        whole[_ROW_COUNT].content += footer[_ROW_COUNT].content
    for group in whole[_ROW_GROUPS].content:
        group.pop(_ORDINAL, None)  # which only encrypted files need
    return thrift.encode(whole)


def _layout(footer: thrift.Fields) -> list[thrift.Value | None]:
    return [element.get(number) for element in footer[_SCHEMA].content for number in _LAYOUT]


def _move(group: thrift.Fields, distance: int) -> None:
    offsets = [group.get(_GROUP_OFFSET)]
    for chunk in group[_COLUMNS].content:
        offsets += [chunk[_CHUNK_OFFSET], *map(chunk[_DETAILS].content.get, _PAGE_OFFSETS)]
        for number in _PAGE_INDEX:
            chunk.pop(number, None)
    for offset in offsets:
        if offset and offset.content:  # zero stands for none
            offset.content += distance
