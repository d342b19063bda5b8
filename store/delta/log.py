"""Reading a table's `_delta_log`, and telling which of its files have served their time.

- Versions have no gaps from the oldest checkpoint on.
- `_last_checkpoint` may lag after a crash, but the checkpoint that it names is never removed.
"""

from collections.abc import Callable, Iterable
from posixpath import basename
from typing import TypeVar

import msgspec
from msgspec import Struct

from store.delta.actions import Action, Add, DeletionVector, Metadata, Protocol, Remove
from store.delta.checkpoint import decode_checkpoint
from store.delta.vectors import vector_file
from store.disk import Disk
from store.errors import Damaged

DIRECTORY = "_delta_log"
COMMIT = ".json"
CHECKPOINT = ".checkpoint.parquet"
POINTER = "_last_checkpoint"
_VERSION_DIGITS = 20

_decode_commit = msgspec.json.Decoder(Action).decode_lines
T = TypeVar("T")


class Pointer(Struct, frozen=True):
    version: int
    size: int  # actions in the checkpoint


class Snapshot:
    """What a version holds: the sum of the actions up to it."""

    def __init__(self) -> None:
        self.protocol: Protocol | None = None
        self.metadata: Metadata | None = None
        self.adds: dict[str, Add] = {}
        self.tombstones: dict[tuple[str, DeletionVector | None], Remove] = {}

    def apply(self, actions: Iterable[Action]) -> None:
        for action in actions:
            self.protocol = action.protocol or self.protocol
            self.metadata = action.meta_data or self.metadata
            if add := action.add:
                self.adds[add.path] = add
                self.tombstones.pop((add.path, add.deletion_vector), None)
            if remove := action.remove:
                self.tombstones[remove.path, remove.deletion_vector] = remove
                # The same segment with a newer vector counts as another file.
                live = self.adds.get(remove.path)
                if live and live.deletion_vector == remove.deletion_vector:
                    del self.adds[remove.path]

    def actions(self, horizon_ms: int) -> list[Action]:
        """Give the content of a checkpoint, without tombstones from before `horizon_ms`."""
        recent = (old for old in self.tombstones.values() if old.deletion_timestamp > horizon_ms)
        return [
            Action(protocol=self.protocol),
            Action(meta_data=self.metadata),
            *(Action(add=add) for add in self.adds.values()),
            *(Action(remove=remove) for remove in recent),
        ]

    def files(self, path: str) -> frozenset[str]:
        vectors = (add.deletion_vector for add in self.adds.values() if add.deletion_vector)
        return frozenset(f"{path}/{name}" for name in (*self.adds, *map(vector_file, vectors)))


def log_name(version: int, suffix: str) -> str:
    return f"{version:0{_VERSION_DIGITS}}{suffix}"


class Log:
    """A table's log, as it was listed once. Reading it raises Damaged or OSError."""

    def __init__(self, disk: Disk, path: str) -> None:
        self._disk = disk
        self.directory = f"{path}/{DIRECTORY}"
        self._names = set(map(basename, disk.walk(self.directory)))
        self._checkpoints = self._versions(CHECKPOINT)
        self.version = max(self._versions(COMMIT), default=-1)

    def snapshot(self) -> Snapshot:
        """Read the newest version."""
        snapshot = Snapshot()
        start = max(self._checkpoints, default=-1)
        if self._checkpoints:
            snapshot.apply(self._read(log_name(start, CHECKPOINT), decode_checkpoint))
        for version in range(start + 1, self.version + 1):
            snapshot.apply(self._read(log_name(version, COMMIT), _decode_commit))
        return snapshot

    def pointed_version(self) -> int:
        """Give the version at which readers start."""
        if POINTER not in self._names:
            return 0
        return self._read(POINTER, msgspec.json.Decoder(Pointer).decode).version

    def expired(self, pointed_version: int, horizon_ms: int) -> list[str]:
        """List the files that no version still current at `horizon_ms` needs, oldest first."""
        oldest_kept = 0
        for version in self._checkpoints:
            commit = log_name(version, COMMIT)
            if commit not in self._names:  # an earlier removal was cut short
                continue
            if version > pointed_version or self._committed_ms(commit) > horizon_ms:
                break
            oldest_kept = version
        names = sorted(name for name in self._names if name < log_name(oldest_kept, ""))
        return [f"{self.directory}/{name}" for name in names]

    def _committed_ms(self, commit: str) -> int:
        actions = self._read(commit, _decode_commit)
        return max((each.commit_info.timestamp for each in actions if each.commit_info), default=0)

    def _versions(self, suffix: str) -> list[int]:
        stems = (name.removesuffix(suffix) for name in self._names)
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def _read(self, name: str, decode: Callable[[memoryview], T]) -> T:
        file = f"{self.directory}/{name}"
        remedy = f"remove the whole {DIRECTORY} directory, and rowgate will write a new one"
        if name not in self._names:
            raise Damaged(self._disk.location(file), "is missing", remedy)
        data = self._disk.read(file)
        try:
            return decode(data)
        except (msgspec.DecodeError, ValueError, OSError) as error:
            raise Damaged(self._disk.location(file), "cannot be decoded", remedy) from error
