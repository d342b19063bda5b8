"""The stored files that a front-end reads, and the newest manifest that it has seen of them."""

from functools import lru_cache
from pathlib import Path

from store.bucket import open_storage
from store.catalog import Catalog
from store.disk import Disk
from store.errors import Damaged
from store.manifest import Manifest, read_manifest


class Stored:
    def __init__(self, disk: Disk, store_id: str) -> None:
        self.disk, self._store_id = disk, store_id
        self._known: Manifest | None = None

    def manifest(self) -> Manifest:
        """Give the current manifest. This blocks, and raises Damaged or OSError."""
        self._known = manifest = read_manifest(self.disk, self._known)
        if self._store_id not in ("", manifest.store_id):
            remedy = "point every process at the writer's data directory"
            raise Damaged("the manifest", "belongs to another store", remedy)
        return manifest


def stored_files(data_dir: Path, catalog: Catalog) -> Stored:
    return _open(data_dir, catalog.settings.storage, catalog.store_id)


@lru_cache(maxsize=1)
def _open(data_dir: Path, storage: str | None, store_id: str) -> Stored:
    return Stored(open_storage(data_dir, storage), store_id)
