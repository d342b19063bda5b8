"""Turn a backlog into segments and the next manifest. It runs beside the writer's main loop.

A commit reads nothing but its arguments. One that fails can be run again: its files get new names.
"""

import re
from collections.abc import Iterator
from itertools import groupby

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace
from pyroaring import BitMap64

from store.disk import Disk
from store.errors import OperatorError
from store.events.sparse import spread
from store.manifest import Manifest, Segment, Table, manifest_path, manifest_paths, write_manifest
from store.schema import ARRIVED, IDENTITY, ROW_ID, arrow_schema, conform
from store.segment import INTERNAL_FIELDS, LASTING_ROWS_MIN, alive, id_range, write_segment
from store.write.backlog import Backlog, Pending
from store.write.ledger import Checkpoint, write_checkpoint

# A writer that takes a store over skips this many manifest numbers, so that none by the old writer
# can ever be the newest again.
TAKEOVER_GAP = 1_000_000_000
CHUNK_ROWS_MIN = 300  # smaller chunks are quicker to copy into one than to encode each


class Swap(Struct, frozen=True):
    """Adjacent segments as a job read them, and the one that holds their live rows."""

    path: str
    inputs: tuple[Segment, ...]
    output: Segment


class Cut(Struct, frozen=True):
    """All that the next manifest adds to the last."""

    time_us: int
    backlog: Backlog
    epoch: int
    log_position: int
    checkpoint: Checkpoint | None  # as of `log_position`, after which a log file starts
    catalog_version: int
    expiries_s: dict[str, float]
    swaps: list[Swap] = []


def written_by_epoch(name: str) -> int:
    """Give the epoch whose commit wrote a file of this name, or 0 if none did."""
    found = re.match(r"e(\d+)-", name)
    return int(found[1]) if found else 0


def commit(disk: Disk, last: Manifest, cut: Cut) -> Manifest:
    """Return once the manifest is durable. After an OSError it may or may not be there."""
    older = own_manifests(disk, last)
    manifest = next_manifest(disk, last, cut)
    if cut.checkpoint is not None:
        write_checkpoint(disk, cut.log_position, cut.checkpoint)
    # A failed attempt may have left a manifest that readers hold by its number.
    while older and manifest_path(manifest.number) <= older[-1]:
        manifest = replace(manifest, number=manifest.number + 1)
    write_manifest(disk, manifest)
    for path in older:
        disk.remove(path)
    return manifest


def next_manifest(disk: Disk, last: Manifest, cut: Cut) -> Manifest:
    """Write a cut's segments, and give the manifest that would name them."""
    dropped = set(cut.backlog.dropped)
    tables = {path: table for path, table in last.tables.items() if path not in dropped}
    for swap in cut.swaps:
        if swap.path in tables:
            tables[swap.path] = _swapped(tables[swap.path], swap, cut.time_us)
    tables |= disk.for_each(lambda path: _advanced(disk, path, tables, cut), cut.backlog.tables)
    return replace(
        last,
        number=last.number + 1,
        epoch=cut.epoch,
        log_position=cut.log_position,
        checkpoint_position=cut.log_position if cut.checkpoint else last.checkpoint_position,
        tables=tables,
        catalog_version=cut.catalog_version,
        expiries_s=cut.expiries_s,
    )


def own_manifests(disk: Disk, last: Manifest) -> list[str]:
    """List the manifests, and stop this writer if another has taken the store over."""
    paths = manifest_paths(disk)
    if paths and paths[-1] > manifest_path(last.number + TAKEOVER_GAP // 2):
        raise OperatorError(f"another writer has taken over {disk.location('')}; this one stops")
    return paths


def _swapped(table: Table, swap: Swap, time_us: int) -> Table:
    names = [segment.name for segment in table.segments]
    wanted = [segment.name for segment in swap.inputs]
    start = names.index(wanted[0]) if wanted[0] in names else 0
    stop = start + len(wanted)
    if names[start:stop] != wanted:  # one of them lost its last row meanwhile
        return table
    since = BitMap64()
    for now, then in zip(table.segments[start:stop], swap.inputs, strict=True):
        since |= now.deleted_ids() - then.deleted_ids()
    merged = _without(swap.output, since, time_us)
    return replace(table, segments=(*table.segments[:start], merged, *table.segments[stop:]))


def _advanced(disk: Disk, path: str, tables: dict[str, Table], cut: Cut) -> Table:
    pending = cut.backlog.tables[path]
    table = tables.get(path, Table(pending.schema))
    segments = table.segments
    if pending.deleted:
        marked = (_without(segment, pending.deleted, cut.time_us) for segment in segments)
        segments = tuple(segment for segment in marked if segment.live_count)
    chunks = [chunk for chunk in _numbered(pending) if chunk.num_rows]
    identities = any(
        IDENTITY in chunk.schema.names and chunk[IDENTITY].null_count < chunk.num_rows
        for chunk in chunks
    )
    if chunks:
        if path.startswith("spaces/"):
            groups = spread(chunks, pending.schema)
        else:
            internal = [INTERNAL_FIELDS[ROW_ID], INTERNAL_FIELDS[ARRIVED]]
            wanted = pa.schema([*arrow_schema(pending.schema), *internal])
            groups = (conform(chunk, wanted) for chunk in chunks)
        widenings, prefix = pending.schema.widenings, f"e{cut.epoch}"
        tier = int(_worth_compressing(pending))
        new = write_segment(
            disk, path, groups, widenings=widenings, tier=tier, prefix=prefix, hurry=True
        )
        if new:
            segments += (new,)
    identities |= table.has_identities
    return Table(pending.schema, segments, pending.next_row_id, pending.usage_bytes, identities)


def _worth_compressing(pending: Pending) -> bool:
    """Tell whether an epoch should give a table's rows their lasting form, and spare a worker that.

    Not if they are few, or are likely to be replaced in their turn.
    """
    row_count = sum(chunk.num_rows for chunk in pending.chunks)
    return row_count >= LASTING_ROWS_MIN and 10 * len(pending.deleted) < row_count


def _numbered(pending: Pending) -> Iterator[pa.Table]:
    """Join like chunks, give their rows ids and times, and leave out those already deleted."""
    row_counts = [chunk.num_rows for chunk in pending.chunks]
    row_ids = np.arange(pending.next_row_id - sum(row_counts), pending.next_row_id)
    arrivals = np.repeat(np.array(pending.arrivals_us, np.int64), row_counts)
    start = 0
    for _, alike in groupby(pending.chunks, lambda chunk: chunk.schema):
        rows = pa.concat_tables(alike)
        if rows.num_rows < CHUNK_ROWS_MIN * rows.column(0).num_chunks:
            rows = rows.combine_chunks()
        own = slice(start, start := start + rows.num_rows)
        rows = rows.append_column(ROW_ID, [row_ids[own]]).append_column(ARRIVED, [arrivals[own]])
        if pending.deleted and not (live := alive(row_ids[own], pending.deleted)).all():
            rows = rows.filter(live)
        yield rows


def _without(segment: Segment, deleted: BitMap64, time_us: int) -> Segment:
    if not deleted.range_cardinality(segment.first_row_id, segment.last_row_id + 1):
        return segment
    ids = segment.deleted_ids() | (deleted & id_range(segment.first_row_id, segment.last_row_id))
    ids.run_optimize()
    since_us = segment.deleted_since_us or time_us
    return replace(
        segment, deleted=ids.serialize(), deleted_count=len(ids), deleted_since_us=since_us
    )
