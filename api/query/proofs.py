"""Prove that the files of a query are those that the manifest names. DuckDB checks no checksum."""

import os
import time
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import pyarrow as pa
from msgspec.structs import replace

from api.query.messages import Job
from store.disk import LocalDisk
from store.errors import Damaged
from store.manifest import Segment
from store.segment import segment_bytes

_PROOFS_MAX = 1 << 16
_NO_DELETIONS = {"deleted": b"", "deleted_count": 0, "deleted_since_us": 0}  # they change no file


class _MappedDisk(LocalDisk):
    def open(self, path: str) -> pa.NativeFile:
        return pa.memory_map(self.location(path))  # a mapped file takes none of the memory limit


def segments(job: Job) -> Iterator[tuple[str, Segment]]:
    for relation in job.relations:
        for path, table in relation.tables.items():
            for segment in table.segments:
                yield path, segment


def prove_files(job: Job, deadline: float) -> None:
    """Raise Damaged or TimeoutError. A file is read once, and again only if it has been touched."""
    for path, segment in segments(job):
        if time.monotonic() > deadline:
            raise TimeoutError
        file = f"{job.root}/{path}/{segment.name}"
        try:
            status = os.stat(file)
            version = (status.st_ino, status.st_size, status.st_ctime_ns)
            _prove(job.root, path, replace(segment, **_NO_DELETIONS), version)
        except FileNotFoundError:
            raise Damaged(file, "is missing") from None
        except OSError:
            raise Damaged(file, "cannot be read", "check its permissions and its disk") from None


@lru_cache(_PROOFS_MAX)
def _prove(root: str, path: str, segment: Segment, version: tuple[int, ...]) -> None:
    segment_bytes(_MappedDisk(Path(root)), path, segment)
