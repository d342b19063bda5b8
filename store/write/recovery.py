"""Rebuild the writer's state from the manifest, the checkpoint, the log and the segments."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from store.disk import Disk
from store.errors import Damaged
from store.hashing import key_hashes, row_hashes
from store.manifest import Manifest, Table
from store.schema import IDENTITY, LINE_BYTES, ROW_ID, arrow_schema
from store.segment import INTERNAL_FIELDS, read_segment
from store.write.frame import Frame, decode_frame
from store.write.key_index import KeyIndex, as_hashes
from store.write.ledger import Ledger, read_checkpoint
from store.write.log import log_files, log_path, read_log
from store.write.state import State


def replay(local: Disk, storage: Disk, manifest: Manifest) -> tuple[State, int]:
    """Give the state after the log's last whole frame, and that frame's position.

    The key indexes are left empty: they are built once the backlog is in segments.
    """
    position = manifest.checkpoint_position
    state = State(manifest, Ledger(read_checkpoint(storage, position, manifest.store_id)))
    for position, frame in frames_after_checkpoint(local, manifest):
        for receipt in frame.receipts:
            state.ledger.note(receipt)
        state.ledger.forget_dropped(frame.changes)
        if position > manifest.log_position and frame.changes:
            state.coming_epoch = frame.epoch
            for change in frame.changes:
                state.apply(change, frame.time_us)
    return state, position


def frames_after_checkpoint(local: Disk, manifest: Manifest) -> Iterator[tuple[int, Frame]]:
    position = manifest.checkpoint_position
    for content in read_log(local, manifest.writer_id, position):
        position += 1
        yield position, decode_frame(content)
    if position < manifest.log_position:
        file = max(path for path in log_files(local) if path <= log_path(position + 1))
        problem = f"ends after frame {position}, though frame {manifest.log_position} was written"
        raise Damaged(local.location(file), problem, "restore a backup")


def load_index(storage: Disk, path: str, table: Table, hash_seed: int) -> KeyIndex:
    """Check that a table's segments are there, and index the rows that have a key."""
    sizes = storage.walk(path) if table.segments else {}
    for segment in table.segments:
        file = f"{path}/{segment.name}"
        if sizes.get(file) != segment.size_bytes:
            problem = "has the wrong size" if file in sizes else "is missing"
            raise Damaged(storage.location(file), problem)
    if table.schema.key:
        return _index_rows(storage, path, table, hash_seed)
    return _index_events(storage, path, table) if table.has_identities else KeyIndex()


def _index_rows(storage: Disk, path: str, table: Table, hash_seed: int) -> KeyIndex:
    index = KeyIndex(table.live_count)
    wanted = arrow_schema(table.schema).append(INTERNAL_FIELDS[ROW_ID])
    for segment in table.segments:
        for rows in read_segment(storage, path, segment, wanted):
            keys = pa.chunked_array([key_hashes(rows, table.schema, hash_seed)])
            values = pa.chunked_array([row_hashes(rows, table.schema, hash_seed)])
            entries = index.locate(as_hashes(keys), add=True)
            index.row_ids[entries] = rows[ROW_ID].to_numpy()
            index.values[entries] = as_hashes(values)
    return index


def _index_events(storage: Disk, path: str, table: Table) -> KeyIndex:
    index = KeyIndex()
    wanted = pa.schema([INTERNAL_FIELDS[name] for name in (ROW_ID, IDENTITY, LINE_BYTES)])
    for segment in table.segments:
        for rows in read_segment(storage, path, segment, wanted):
            named = rows.drop_null()
            entries = index.locate(as_hashes(named[IDENTITY]), add=True)
            index.row_ids[entries] = named[ROW_ID].to_numpy()
            index.values[entries, 0] = named[LINE_BYTES].to_numpy().astype(np.uint64)
    return index
