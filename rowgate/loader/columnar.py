"""Read Parquet and Arrow files as chunks."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from tempfile import NamedTemporaryFile
from typing import BinaryIO, ClassVar

import pyarrow as pa
import pyarrow.parquet as pq

from rowgate.encoding import ARROW, encode_events, encode_rows
from rowgate.loader.chunks import CHUNK_BYTES, Chunk, TextChunk, Unreadable

READ_ROWS = 8192


@dataclass(frozen=True)
class ArrowChunk:
    table: pa.Table
    media_type: ClassVar[str] = ARROW

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: slice) -> "ArrowChunk":
        return ArrowChunk(self.table[rows])

    def __add__(self, following: "ArrowChunk") -> "ArrowChunk":
        return ArrowChunk(pa.concat_tables([self.table, following.table]))

    def body(self) -> bytes:
        # Fresh buffers: a slice would be padded with bytes of its neighbours.
        return encode_rows(self.table.combine_chunks().take(pa.arange(0, len(self))))[1]

    def place(self, row: int, rows_before: int) -> str:
        return f"row {rows_before + row + 1}"


def read_arrow_stream(file: BinaryIO, as_events: bool) -> Iterator[Chunk]:
    with _explained():
        yield from _as_chunks(pa.ipc.open_stream(file), as_events)


def read_indexed(
    source: str | Iterator[bytes],
    is_parquet: bool,
    as_events: bool,
    on_progress: Callable[[float], None],
) -> Iterator[Chunk]:
    """Read a format whose index is at its end: from a path, or by way of a temporary file."""
    with _explained(), ExitStack() as stack:
        if not isinstance(source, str):
            copy = stack.enter_context(NamedTemporaryFile(prefix="rowgate-load-"))
            copy.writelines(source)
            copy.flush()
            source = copy.name
        file = stack.enter_context(pa.OSFile(source))
        batches = _parquet_batches if is_parquet else _arrow_batches
        yield from _as_chunks(batches(file, on_progress), as_events)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, TypeError, ValueError, KeyError, OverflowError) as error:
        raise Unreadable(str(error)) from error


def _parquet_batches(
    file: pa.NativeFile, on_progress: Callable[[float], None]
) -> Iterator[pa.RecordBatch]:
    parquet = pq.ParquetFile(
        file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
    )
    rows_read = 0
    for batch in parquet.iter_batches(READ_ROWS, use_threads=False):
        rows_read += len(batch)
        on_progress(rows_read / max(parquet.metadata.num_rows, 1))
        yield batch


def _arrow_batches(
    file: pa.NativeFile, on_progress: Callable[[float], None]
) -> Iterator[pa.RecordBatch]:
    reader = pa.ipc.open_file(file)
    for index in range(reader.num_record_batches):
        on_progress(index / reader.num_record_batches)
        yield reader.get_batch(index)


def _as_chunks(batches: Iterable[pa.RecordBatch], as_events: bool) -> Iterator[Chunk]:
    for table in _evened(batches):
        if as_events:
            yield TextChunk(encode_events(table).split(b"\n"), (), row_per_line=False)
        else:
            yield ArrowChunk(table)


def _evened(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Cut and gather batches of any size into tables of about CHUNK_BYTES."""
    gathered, size_bytes = [], 0
    for batch in batches:
        batch.validate(full=True)  # Arrow's reader trusts a file's offsets, and would crash.
        for start in range(0, len(batch), READ_ROWS):
            columns = [_plain(column) for column in batch.slice(start, READ_ROWS).columns]
            gathered.append(pa.record_batch(columns, names=batch.schema.names))
            size_bytes += gathered[-1].nbytes
            if size_bytes >= CHUNK_BYTES:
                yield pa.Table.from_batches(gathered)
                gathered, size_bytes = [], 0
    if gathered:
        yield pa.Table.from_batches(gathered)


def _plain(column: pa.Array) -> pa.Array:
    """A slice of a dictionary or view column would carry the text of the whole column."""
    if pa.types.is_dictionary(column.type):
        return _plain(column.dictionary).take(column.indices)
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column
