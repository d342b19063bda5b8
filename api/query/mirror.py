"""Local copies of a bucket's segments, since DuckDB is given no network.

Segments never change, so a copy is good for as long as it is kept. Those used longest ago go first,
and those that a running query needs are always kept.
"""

import fcntl
import os
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from threading import Lock

from api.query.messages import Relation
from api.refusal import Refusal
from store.disk import Disk, LocalDisk
from store.manifest import Segment
from store.segment import segment_bytes

KEPT_BYTES_MAX = 4 << 30
_DOWNLOADS = 4
_PREFIX = "rowgate-segments-"
_IN_USE = "in-use"


class Mirror:
    def __init__(self) -> None:
        self._lock = Lock()
        self._root: Path | None = None
        self._sizes: dict[str, int] = {}  # by path, in order of last use
        self._readers: Counter[str] = Counter()

    @contextmanager
    def local_root(self, disk: Disk, relations: list[Relation], deadline: float) -> Iterator[str]:
        """Give a directory that holds the relations' files. Past the deadline it may lack some."""
        if isinstance(disk, LocalDisk):
            yield disk.location("")
            return
        needed = {
            f"{path}/{segment.name}": (path, segment)
            for relation in relations
            for path, table in relation.tables.items()
            for segment in table.segments
        }
        with self._lock:
            root = self._root = self._root or self._make_root()
            self._readers.update(needed.keys())
            for file, (_, segment) in needed.items():
                self._sizes.pop(file, None)
                self._sizes[file] = segment.size_bytes
            self._trim(root, KEPT_BYTES_MAX)
        kept_bytes = KEPT_BYTES_MAX
        try:
            absent = [source for file, source in needed.items() if not (root / file).exists()]
            with ThreadPoolExecutor(_DOWNLOADS) as pool:
                list(pool.map(partial(_download, disk, root, deadline), absent))
            yield str(root)
        except Refusal as refusal:
            if refusal.code == "storage_damaged":  # it is a copy that went bad: start afresh
                kept_bytes = 0
            raise
        finally:
            with self._lock:
                self._readers -= Counter(needed.keys())
                self._trim(root, kept_bytes)

    def close(self) -> None:
        if self._root:
            shutil.rmtree(self._root, ignore_errors=True)
            os.close(self._claim)
            self._root = None

    def _trim(self, root: Path, bytes_max: int) -> None:
        excess_bytes = sum(self._sizes.values()) - bytes_max
        for file in list(self._sizes):
            if excess_bytes > 0 and file not in self._readers:
                excess_bytes -= self._sizes.pop(file)
                (root / file).unlink(missing_ok=True)

    def _make_root(self) -> Path:
        # A front-end that was killed leaves its copies behind, and its lock free.
        for claim in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_IN_USE}"):
            with suppress(OSError):
                if claim.parent.lstat().st_uid == os.getuid():
                    with claim.open() as file:
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        shutil.rmtree(claim.parent)
        root = Path(tempfile.mkdtemp(prefix=_PREFIX))
        self._claim, unnamed = tempfile.mkstemp(dir=root)
        fcntl.flock(self._claim, fcntl.LOCK_EX)
        os.rename(unnamed, root / _IN_USE)
        return root


def _download(disk: Disk, root: Path, deadline: float, source: tuple[str, Segment]) -> None:
    path, segment = source
    if time.monotonic() >= deadline:
        return
    data = segment_bytes(disk, path, segment)
    (root / path).mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=root) as file:
        file.write(data)
        file.flush()
        with suppress(FileExistsError):  # another query was quicker, and is reading its copy
            os.link(file.name, root / path / segment.name)
