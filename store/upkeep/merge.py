"""Rewrite adjacent segments as one, without their deleted rows.

Large compressed ones that have lost no row are copied, not decoded. Memory holds one input
file and one row group.
"""

from collections.abc import Iterator
from itertools import chain, groupby

import pyarrow as pa
from msgspec.structs import replace

from store.disk import Disk
from store.manifest import Segment
from store.parquet.encode import ROW_GROUP_ROWS
from store.schema import Schema, arrow_schema, conform
from store.segment import (
    INTERNAL_FIELDS,
    LASTING_ROWS_MIN,
    Part,
    read_segment,
    segment_bytes,
    stored_schema,
    write_segment,
)

GROUP_BYTES = 64 << 20
GROUP_CELLS = 8 << 20  # a sparse view's nulls take memory too


def merge(
    disk: Disk, path: str, schema: Schema, inputs: tuple[Segment, ...], prefix: str
) -> Segment:
    """Write the segment that can take the place of `inputs`, as their deletions now stand."""
    fields = [*arrow_schema(schema), *INTERNAL_FIELDS.values()]
    stored = [stored_schema(disk, path, segment) for segment in inputs]
    names = {name for own in stored for name in own.names}
    wanted = pa.schema([field for field in fields if field.name in names])
    only = inputs[0]
    if len(inputs) == 1 and only.widenings < schema.widenings and stored[0] == wanted:
        segment_bytes(disk, path, only)
        return replace(only, widenings=schema.widenings)  # it lacks the column that was widened

    tier = max(segment.tier for segment in inputs) + 1 if len(inputs) > 1 else max(only.tier, 1)
    parts = _parts(disk, path, dict(zip(inputs, stored, strict=True)), wanted)
    merged = write_segment(disk, path, parts, widenings=schema.widenings, tier=tier, prefix=prefix)
    if merged is None or merged.row_count != sum(segment.live_count for segment in inputs):
        raise ValueError(f"the segments of {path} do not hold the rows that the manifest counts")
    for segment in inputs:
        disk.uncache(f"{path}/{segment.name}")
    return merged


def _parts(
    disk: Disk, path: str, stored: dict[Segment, pa.Schema], wanted: pa.Schema
) -> Iterator[Part]:
    def lasting(segment: Segment) -> bool:
        whole = not segment.deleted_count and stored[segment] == wanted
        return whole and segment.tier > 0 and segment.row_count >= LASTING_ROWS_MIN

    def rows_of(segment: Segment) -> Iterator[pa.Table]:
        own = set(stored[segment].names)
        return read_segment(disk, path, segment, pa.schema(f for f in wanted if f.name in own))

    for copied, run in groupby(stored, lasting):
        if copied:
            yield from run
        else:
            yield from _regrouped(chain.from_iterable(map(rows_of, run)), wanted)


def _regrouped(pieces: Iterator[pa.Table], wanted: pa.Schema) -> Iterator[pa.Table]:
    rows_max = min(ROW_GROUP_ROWS, GROUP_CELLS // len(wanted))
    group: list[pa.Table] = []
    row_count = size_bytes = 0
    for piece in pieces:
        while piece.num_rows:
            part, piece = piece.slice(0, rows_max - row_count), piece.slice(rows_max - row_count)
            group.append(conform(part, wanted))
            row_count += part.num_rows
            size_bytes += part.nbytes
            if row_count == rows_max or size_bytes >= GROUP_BYTES:
                yield pa.concat_tables(group)
                group, row_count, size_bytes = [], 0, 0
    if group:
        yield pa.concat_tables(group)
