"""Parquet segments: writing one, and reading its live rows back."""

from array import array
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyroaring import BitMap64
from xxhash import xxh3_64, xxh3_64_intdigest

from store.disk import Bytes, Disk
from store.envelope import FORMAT
from store.errors import Damaged
from store.manifest import Segment
from store.schema import ARRIVED, IDENTITY, LINE_BYTES, ROW_ID, conform

INTERNAL_FIELDS = {
    field.name: field
    for field in pa.schema(
        {ROW_ID: pa.int64(), ARRIVED: pa.int64(), LINE_BYTES: pa.int32(), IDENTITY: pa.binary(16)}
    )
}
ROW_GROUP_ROWS = 1 << 19
EPOCH_GROUP_ROWS = 1 << 16
_PIECE_BYTES = 1 << 20


def write_segment(
    disk: Disk, path: str, groups: Iterable[pa.Table], *, widenings: int, tier: int, prefix: str
) -> Segment | None:
    """Write tables of one Arrow schema, in row id order, as a durable file in a table's directory.

    Give None, and write nothing, if there are no rows.
    """
    filled = (group for group in groups if group.num_rows)
    if (first := next(filled, None)) is None:
        return None
    name, encoder = f"{prefix}-{disk.unique_name()}.parquet", _Encoder(first, tier)
    groups = chain([first], filled)
    del first
    disk.create(f"{path}/{name}", encoder.encode(groups))
    return encoder.segment(name, widenings)


class _Encoder:
    """Yields a Parquet file as it is made, so that memory holds one row group, and describes it."""

    def __init__(self, first: pa.Table, tier: int) -> None:
        self._arrow, self._tier = first.schema, tier
        self._first_row_id = self._last_row_id = first[ROW_ID][0].as_py()
        self._size_bytes = self._row_count = 0
        self._arrivals_us: list[int] = []
        self._checksum, self._made = xxh3_64(), _Pieces()

    def encode(self, groups: Iterable[pa.Table]) -> Iterator[Bytes]:
        step = ROW_GROUP_ROWS if self._tier else EPOCH_GROUP_ROWS
        sink = pa.BufferedOutputStream(pa.PythonFile(self._made, "w"), _PIECE_BYTES)
        with sink, _parquet_writer(sink, self._arrow, self._tier) as writer:
            for group in groups:
                self._row_count += group.num_rows
                self._last_row_id = group[ROW_ID][-1].as_py()
                self._arrivals_us += pc.min_max(group[ARRIVED]).as_py().values()
                for start in range(0, group.num_rows, step):
                    writer.write_table(group.slice(start, step), row_group_size=step)
                    yield from self._take_pieces()
            writer.add_key_value_metadata({"rowgate.format": str(FORMAT)})
        yield from self._take_pieces()

    def segment(self, name: str, widenings: int) -> Segment:
        file = (name, self._size_bytes, self._checksum.intdigest(), self._row_count)
        times_us = (min(self._arrivals_us), max(self._arrivals_us))
        ids = (self._first_row_id, self._last_row_id)
        return Segment(*file, *ids, *times_us, widenings, self._tier)

    def _take_pieces(self) -> Iterator[Bytes]:
        for piece in self._made:
            self._checksum.update(piece)
            self._size_bytes += len(piece)
            yield piece
        self._made.clear()


class _Pieces(list[bytes]):
    """The least that pyarrow takes for a file."""

    closed = False
    write = list.append

    def close(self) -> None:
        self.closed = True


def _parquet_writer(sink: pa.NativeFile, schema: pa.Schema, tier: int) -> pq.ParquetWriter:
    counters = (ROW_ID, ARRIVED)
    # An epoch's file lives for seconds, so it is written for speed; a merged one for size.
    return pq.ParquetWriter(
        sink,
        schema,
        compression="zstd" if tier else "none",
        use_dictionary=[name for name in schema.names if name not in counters] if tier else False,
        column_encoding=dict.fromkeys(counters, "DELTA_BINARY_PACKED"),
        write_statistics=True if tier else list(counters),
        write_page_checksum=True,
        store_decimal_as_integer=True,
        store_schema=False,
    )


def segment_bytes(disk: Disk, path: str, segment: Segment) -> memoryview:
    """Read a whole segment, and prove that it is the file that the manifest names."""
    file = f"{path}/{segment.name}"
    try:
        data = disk.read(file)
    except FileNotFoundError:
        raise Damaged(disk.location(file), "is missing") from None
    if xxh3_64_intdigest(data) != segment.checksum:
        raise Damaged(disk.location(file), "fails its checksum")
    return data


def stored_schema(disk: Disk, path: str, segment: Segment) -> pa.Schema:
    """Read a segment's footer alone. Only reading its rows proves that this is right."""
    try:
        with disk.open(f"{path}/{segment.name}") as file:
            return pq.read_schema(file)
    except (OSError, ValueError, pa.ArrowException):
        segment_bytes(disk, path, segment)  # which names the damage
        raise


def read_segment(
    disk: Disk, path: str, segment: Segment, wanted: pa.Schema, *, newest_first: bool = False
) -> Iterator[pa.Table]:
    """Yield a segment's live rows as `wanted`, a row group at a time.

    `newest_first` reverses the order of the groups, not that of the rows inside one.
    """
    file = pq.ParquetFile(pa.BufferReader(segment_bytes(disk, path, segment)))
    columns = [name for name in file.schema.names if name == ROW_ID or name in wanted.names]
    deleted = segment.deleted_ids()
    numbers = range(file.num_row_groups)
    for number in reversed(numbers) if newest_first else numbers:
        rows = file.read_row_group(number, columns, use_threads=False)
        if deleted:
            rows = rows.filter(alive(rows[ROW_ID].to_numpy(), deleted))
        yield conform(rows, wanted)


def alive(row_ids: np.ndarray, deleted: BitMap64) -> np.ndarray:
    """Mark those of some ascending row ids that are not in `deleted`."""
    mask = np.ones(len(row_ids), bool)
    dead = as_array(deleted & id_range(int(row_ids[0]), int(row_ids[-1])))
    mask[np.searchsorted(row_ids, dead)] = False
    return mask


def id_range(first: int, last: int) -> BitMap64:
    ids = BitMap64()
    ids.add_range(first, last + 1)
    return ids


def as_array(ids: BitMap64) -> np.ndarray:
    return np.frombuffer(ids.to_array(), np.int64)


def as_bitmap(ids: np.ndarray) -> BitMap64:
    return BitMap64(array("Q", ids.astype(np.int64, copy=False).tobytes()))
