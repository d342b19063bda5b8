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
    filled: Iterator[pa.Table] = (group for group in groups if group.num_rows)
    if (first := next(filled, None)) is None:
        return None
    filled = chain([first], filled)
    first_row_id, arrow = first[ROW_ID][0].as_py(), first.schema
    del first
    name, checksum = f"{prefix}-{disk.unique_name()}.parquet", xxh3_64()
    size_bytes = row_count = last_row_id = 0
    arrivals_us: list[int] = []

    def parts() -> Iterator[pa.Table]:
        nonlocal row_count, last_row_id
        step = ROW_GROUP_ROWS if tier else EPOCH_GROUP_ROWS
        for group in filled:
            row_count += group.num_rows
            last_row_id = group[ROW_ID][-1].as_py()
            arrivals_us.extend(pc.min_max(group[ARRIVED]).as_py().values())
            yield from (group.slice(start, step) for start in range(0, group.num_rows, step))

    def pieces() -> Iterator[Bytes]:
        nonlocal size_bytes
        for piece in _encode(parts(), arrow, tier):
            checksum.update(piece)
            size_bytes += len(piece)
            yield piece

    disk.create(f"{path}/{name}", pieces())
    ids_and_times = (first_row_id, last_row_id, min(arrivals_us), max(arrivals_us))
    return Segment(
        name, size_bytes, checksum.intdigest(), row_count, *ids_and_times, widenings, tier
    )


def _encode(row_groups: Iterable[pa.Table], schema: pa.Schema, tier: int) -> Iterator[Bytes]:
    """Yield a Parquet file as it is made, so that memory holds one row group of it."""
    made = _Pieces()
    sink = pa.BufferedOutputStream(pa.PythonFile(made, "w"), _PIECE_BYTES)
    with sink, _parquet_writer(sink, schema, tier) as writer:
        for rows in row_groups:
            writer.write_table(rows, row_group_size=ROW_GROUP_ROWS)
            yield from made
            made.clear()
        writer.add_key_value_metadata({"rowgate.format": str(FORMAT)})
    yield from made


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
