"""Preparing a table's next Delta version. A job prepares it; the writer alone puts it in place.

The moves come in an order that can stop anywhere:

1. The deletion vectors, which nothing names yet.
2. The commit. From here on the version exists.
3. Its checkpoint, if one is due.
4. `_last_checkpoint`. Until this has moved, the next version still finds a checkpoint due.
"""

from collections.abc import Iterator
from posixpath import basename
from uuid import NAMESPACE_OID, UUID, uuid5

import msgspec
from msgspec import Struct

from store.delta.actions import (
    DELETING_PROTOCOL,
    PLAIN_PROTOCOL,
    Action,
    Add,
    CommitInfo,
    DeletionVector,
    Format,
    Metadata,
    Remove,
    schema_string,
)
from store.delta.checkpoint import encode_checkpoint
from store.delta.log import CHECKPOINT, COMMIT, POINTER, Log, Pointer, Snapshot, log_name
from store.delta.vectors import encode_vectors, vector_file
from store.disk import Bytes, Disk
from store.manifest import Segment, Table

CHECKPOINT_INTERVAL_VERSIONS = 10


class Publication(Struct, frozen=True):
    """What the writer does, in this order, unless the log has changed since it was prepared."""

    moves: list[tuple[str, str]]  # source and target
    removals: list[str]
    files: frozenset[str]  # the segments and deletion vectors that the version names


def named_files(disk: Disk, path: str) -> frozenset[str]:
    """Give the segments and deletion vectors of the newest version. Raise Damaged or OSError."""
    return Log(disk, path).snapshot().files(path)


def prepare(
    disk: Disk, path: str, table: Table, epoch: int, now_us: int, retain_s: float, staging: str
) -> Publication | None:
    """Write what the next version needs under `staging`, and touch nothing else.

    Give None while a segment has a column that is yet to be widened: Delta has no such change from
    integer to float. Raise Damaged or OSError.
    """
    if any(segment.widenings < table.schema.widenings for segment in table.segments):
        return None
    now_ms = now_us // 1000
    horizon_ms = now_ms - int(retain_s * 1000)
    log = Log(disk, path)
    snapshot, pointed_version = log.snapshot(), log.pointed_version()
    moves = []

    def stage(target: str, content: Bytes) -> None:
        source = f"{staging}/{disk.unique_name()}-{basename(target)}"
        disk.create(source, [content])
        moves.append((source, target))

    changed = [segment for segment in table.segments if not _is_published(segment, snapshot)]
    vectors: dict[str, DeletionVector] = {}
    if thinned := [segment for segment in changed if segment.deleted_count]:
        content, vectors = encode_vectors(disk, path, thinned, _new_id(disk))
        stage(f"{path}/{vector_file(vectors[thinned[0].name])}", content)

    actions = [
        *_definition(disk, snapshot, table, now_ms),
        *_removes(snapshot, table, now_ms),
        *(_add(segment, vectors.get(segment.name), now_ms) for segment in changed),
    ]
    if actions:
        version = log.version + 1
        info = Action(commit_info=CommitInfo(now_ms, "WRITE", "rowgate", epoch))
        lines = msgspec.json.Encoder().encode_lines([info, *actions])
        stage(f"{log.directory}/{log_name(version, COMMIT)}", lines)
        snapshot.apply(actions)
        if version - pointed_version >= CHECKPOINT_INTERVAL_VERSIONS:
            state = snapshot.actions(horizon_ms)
            stage(f"{log.directory}/{log_name(version, CHECKPOINT)}", encode_checkpoint(state))
            stage(f"{log.directory}/{POINTER}", msgspec.json.encode(Pointer(version, len(state))))
    return Publication(moves, log.expired(pointed_version, horizon_ms), snapshot.files(path))


def _is_published(segment: Segment, snapshot: Snapshot) -> bool:
    # A segment's deletions only grow, so their count tells them apart.
    add = snapshot.adds.get(segment.name)
    return add is not None and add.deleted_count == segment.deleted_count


def _definition(disk: Disk, snapshot: Snapshot, table: Table, now_ms: int) -> Iterator[Action]:
    """Yield the protocol and the metadata, where they change. A feature is never taken back."""
    deleting = snapshot.protocol == DELETING_PROTOCOL or any(
        segment.deleted_count for segment in table.segments
    )
    protocol = DELETING_PROTOCOL if deleting else PLAIN_PROTOCOL
    if protocol != snapshot.protocol:
        yield Action(protocol=protocol)
    earlier = snapshot.metadata
    metadata = Metadata(
        id=earlier.id if earlier else str(_new_id(disk)),
        format=Format("parquet", {}),
        schema_string=schema_string(table.schema),
        partition_columns=(),
        configuration={"delta.enableDeletionVectors": "true"} if deleting else {},
        created_time=earlier.created_time if earlier else now_ms,
    )
    if metadata != earlier:
        yield Action(meta_data=metadata)


def _removes(snapshot: Snapshot, table: Table, now_ms: int) -> Iterator[Action]:
    kept = {segment.name for segment in table.segments if _is_published(segment, snapshot)}
    for name, add in snapshot.adds.items():
        if name not in kept:
            yield Action(remove=Remove(name, now_ms, True, add.deletion_vector))


def _add(segment: Segment, vector: DeletionVector | None, now_ms: int) -> Action:
    stats = msgspec.json.encode({"numRecords": segment.row_count}).decode()
    return Action(add=Add(segment.name, {}, segment.size_bytes, now_ms, True, stats, vector))


def _new_id(disk: Disk) -> UUID:
    return uuid5(NAMESPACE_OID, disk.unique_name())
