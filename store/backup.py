"""Copy a store, running or not, into a data directory that a writer can start on.

The copy holds every write acknowledged before it began, and their idempotency keys. It is a local
store even if the original lives in a bucket.
"""

from pathlib import Path

from msgspec.structs import replace

from store.clock import Clock
from store.disk import LocalDisk
from store.errors import OperatorError
from store.segment import segment_bytes
from store.verify import held_store
from store.write.commit import TAKEOVER_GAP, Cut, next_manifest
from store.write.identity import Identity, begin_log
from store.write.recovery import replay


def backup(data_dir: Path, target: Path) -> str:
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise OperatorError(f"{target} is not empty; a backup needs a new directory")
    copy, now_us = LocalDisk(target), Clock().now_us()
    try:
        with held_store(data_dir) as (local, storage, last):
            state, position = replay(local, storage, last)
            copy.make_root()
            cut = Cut(
                now_us, *state.take_backlog(), position, None, last.catalog_version, last.expiries_s
            )
            manifest = next_manifest(copy, last, cut)
            for path, table in manifest.tables.items():
                written = copy.walk(path)
                for segment in table.segments:
                    if (file := f"{path}/{segment.name}") not in written:
                        copy.create(file, [segment_bytes(storage, path, segment)])
        # The manifest comes last, so a copy that was interrupted cannot pass for a whole one.
        # Its number is one that no reader of the original can hold.
        manifest = replace(manifest, number=manifest.number + TAKEOVER_GAP)
        identity = Identity(copy.unique_name(), None)
        begin_log(copy, copy, identity, manifest, state.ledger.checkpoint(now_us))
    except OSError as error:
        raise OperatorError(f"the backup is incomplete: {error}") from None
    rows = sum(table.live_count for table in manifest.tables.values())
    return f"Copied epoch {manifest.epoch} to {target}: {rows:,} rows."
