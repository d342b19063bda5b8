"""Parquet segments: writing one, and reading its live rows back."""

from array import array
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, groupby
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyroaring import BitMap64
from xxhash import xxh3_64, xxh3_64_intdigest

from store.disk import Bytes, Disk
from store.errors import Damaged
from store.manifest import Segment
from store.parquet.encode import encode
from store.parquet.splice import splice
from store.schema import ARRIVED, IDENTITY, LINE_BYTES, ROW_ID, conform

INTERNAL_FIELDS = {
    field.name: field
    for field in pa.schema(
        {LINE_BYTES: pa.int32(), IDENTITY: pa.binary(16), ROW_ID: pa.int64(), ARRIVED: pa.int64()}
    )
}
# This many rows fill a row group that reads well. Once compressed, they are not encoded again.
LASTING_ROWS_MIN = 100_000

# A segment's file is copied as it is, so it must have no deleted rows.
Part: TypeAlias = pa.Table | Segment
_Files = Iterable[Iterable[Bytes]]


def write_segment(
    disk: Disk,
    path: str,
    parts: Iterable[Part],
    *,
    widenings: int,
    tier: int,
    prefix: str,
    hurry: bool = False,
) -> Segment | None:
    """Write parts of one Arrow schema, in row id order, as a durable file in a table's directory.

    Give None, and write nothing, if there are no rows. Memory holds one part at a time. In a
    `hurry`, two threads compress a large part, which makes its row groups smaller.
    """

    def copied(run: Iterator[Segment]) -> _Files:
        return ([segment_bytes(disk, path, segment)] for segment in run)

    def streamed(run: Iterator[pa.Table]) -> _Files:
        return [encode(run, compress=tier > 0)]

    def way(part: Part) -> Callable[[Iterator[Part]], _Files]:
        if isinstance(part, Segment):
            return copied
        return _in_halves if hurry and tier and len(part) >= 2 * LASTING_ROWS_MIN else streamed

    tally = _Tally()
    runs = groupby(filter(tally.add_part, parts), way)
    if (first := next(runs, None)) is None:
        return None
    files = (file for make, run in chain([first], runs) for file in make(run))
    name = f"{prefix}-{disk.unique_name()}.parquet"
    disk.create(f"{path}/{name}", filter(tally.add_bytes, splice(files)))
    file = (name, tally.size_bytes, tally.checksum.intdigest(), tally.row_count)
    ids = (tally.row_ids[0], tally.row_ids[-1])
    return Segment(*file, *ids, min(tally.times_us), max(tally.times_us), widenings, tier)


def _in_halves(run: Iterator[pa.Table]) -> _Files:
    with ThreadPoolExecutor(2) as pool:
        for rows in run:
            halves = rows.slice(0, len(rows) // 2), rows.slice(len(rows) // 2)
            yield from pool.map(list, [encode(iter([half]), compress=True) for half in halves])


class _Tally:
    """Describes a segment from what passes into it. Each method tells whether it held anything."""

    def __init__(self) -> None:
        self.size_bytes = self.row_count = 0
        self.checksum = xxh3_64()
        self.row_ids: list[int] = []
        self.times_us: list[int] = []

    def add_part(self, part: Part) -> bool:
        if isinstance(part, Segment):
            self.row_count += part.row_count
            self.row_ids += part.first_row_id, part.last_row_id
            self.times_us += part.oldest_us, part.newest_us
        elif part.num_rows:
            self.row_count += part.num_rows
            self.row_ids += part[ROW_ID][0].as_py(), part[ROW_ID][-1].as_py()
            self.times_us += pc.min_max(part[ARRIVED]).as_py().values()
        else:
            return False
        return True

    def add_bytes(self, piece: Bytes) -> bool:
        self.checksum.update(piece)
        self.size_bytes += len(piece)
        return len(piece) > 0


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
