"""Check every stored file against what names it. It changes nothing, so a writer may be running."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

from store import delta
from store.bucket import open_storage
from store.disk import Disk, LocalDisk
from store.errors import Damaged, OperatorError
from store.manifest import Manifest, read_manifest
from store.segment import segment_bytes
from store.upkeep.tidy import BACKUP_LOCK
from store.write.identity import read_identity
from store.write.ledger import read_checkpoint
from store.write.log import log_files
from store.write.recovery import frames_after_checkpoint


class Report(Struct):
    files: int = 0
    problems: list[str] = []

    @contextmanager
    def checking(self, files: int = 1) -> Iterator[None]:
        self.files += files
        try:
            yield
        except (Damaged, OSError) as error:
            self.problems.append(str(error))


@contextmanager
def held_store(data_dir: Path) -> Iterator[tuple[Disk, Disk, Manifest]]:
    """Give the data directory, the storage and the manifest, whose files all stay meanwhile."""
    local = LocalDisk(data_dir)
    if (identity := read_identity(local)) is None:
        raise OperatorError(f"{local.root} holds no log; give the writer's --data-dir")
    storage = open_storage(data_dir, identity.storage)
    with local.lock(BACKUP_LOCK, shared=True, wait=True):
        yield local, storage, read_manifest(storage)


def verify(data_dir: Path) -> Report:
    report = Report()
    with report.checking(files=2), held_store(data_dir) as (local, storage, manifest):
        with report.checking():
            read_checkpoint(storage, manifest.checkpoint_position, manifest.store_id)
        with report.checking(len(log_files(local))):
            for _ in frames_after_checkpoint(local, manifest):
                pass
        for path, table in manifest.tables.items():
            for segment in table.segments:
                with report.checking():
                    segment_bytes(storage, path, segment)
            with report.checking():
                own = {f"{path}/{segment.name}" for segment in table.segments}
                for file in sorted(delta.named_files(storage, path) - own - {*storage.walk(path)}):
                    remedy = (
                        "remove the table's _delta_log and restart the writer, which remakes it"
                    )
                    raise Damaged(storage.location(file), "is in the Delta log but missing", remedy)
    return report
