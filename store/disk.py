"""Files, and the few ways in which they become durable. Paths are relative and use slashes.

Nothing is durable until its bytes and its directory entry have both been synced. A failed sync is
never repeated: the caller starts again with a new file.
"""

import fcntl
import os
import secrets
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from posixpath import dirname
from typing import Protocol, TypeVar

import pyarrow as pa
from xxhash import xxh3_64

Bytes = bytes | memoryview
Result = TypeVar("Result")
TEMPORARY_SUFFIX = ".tmp"
RESERVE_BYTES = 256 << 20
UNSYNCED_BYTES_MAX = 8 << 20  # of a new file; a sync of the log has to wait for any that is running
_PIECES_MAX = os.sysconf("SC_IOV_MAX")  # in one write


def checksum(pieces: Iterable[Bytes], seed: int = 0) -> int:
    """Give the xxh3-64 of the pieces laid end to end."""
    state = xxh3_64(seed=seed)
    for piece in pieces:
        state.update(piece)
    return state.intdigest()


class Appender(Protocol):
    def write(self, *pieces: Bytes) -> None: ...
    def sync(self) -> None: ...
    def close(self) -> None: ...


class Disk(ABC):
    """A place for files. Every method may block, and fails with OSError."""

    def __init__(self) -> None:
        self._durable_directories = {""}

    @abstractmethod
    def location(self, path: str) -> str:
        """Give the absolute path or URL by which other programs find `path`."""

    @abstractmethod
    def open(self, path: str) -> pa.NativeFile:
        """Open a file for reading at any offset. Raise FileNotFoundError if there is none."""

    @abstractmethod
    def walk(self, directory: str) -> dict[str, int]:
        """Give the size of every file below a directory, by path. A missing directory is empty."""

    @abstractmethod
    def append(self, path: str) -> Appender:
        """Open a file for writing at its end, creating it if need be."""

    @abstractmethod
    def rename(self, source: str, target: str) -> None:
        """Replace `target` in one step."""

    @abstractmethod
    def remove(self, path: str) -> None:
        """Remove a file, if it is there."""

    @abstractmethod
    def remove_directory(self, path: str) -> None:
        """Remove a directory with all that is in it, if it is there."""

    @abstractmethod
    def make_directory(self, path: str) -> None:
        """Make one directory, unless it is there."""

    @abstractmethod
    def sync_directory(self, path: str) -> None: ...

    def spare_bytes(self) -> float:
        """Give the free space beyond a reserve, which is kept for manifests and checkpoints."""
        return float("inf")

    def lock(self, name: str, *, shared: bool, wait: bool) -> AbstractContextManager[bool]:
        """Hold a lock against other processes, and give whether it could be had."""
        return nullcontext(True)

    def uncache(self, path: str) -> None:
        """Say that what a file holds will not be read soon, so its memory can be used again."""
        return

    def for_each(self, work: Callable[[str], Result], paths: Collection[str]) -> dict[str, Result]:
        """Do work in several directories, in any order. None of it outlasts this call."""
        return {path: work(path) for path in paths}

    def unique_name(self) -> str:
        return secrets.token_hex(8)

    def read(self, path: str) -> memoryview:
        with self.open(path) as file:
            return memoryview(file.read_buffer()).cast("B")

    def create(self, path: str, pieces: Iterable[Bytes]) -> None:
        """Write a durable file under a fresh name. A crash may leave a part of it."""
        self._write(path, pieces)
        self.sync_directory(dirname(path))

    def put(self, path: str, pieces: Iterable[Bytes]) -> None:
        """Write or replace a durable file. Readers and crashes see all of it or none."""
        temporary = f"{path}.{self.unique_name()}{TEMPORARY_SUFFIX}"
        self._write(temporary, pieces)
        self.move(temporary, path)

    def move(self, source: str, target: str) -> None:
        """Give a durable file another name, durably."""
        self._prepare_directory(dirname(target))
        self.rename(source, target)
        self.sync_directory(dirname(target))

    def erase(self, directory: str) -> None:
        """Remove a directory tree that may be made again later."""
        self._durable_directories = {""}
        self.remove_directory(directory)

    def _write(self, path: str, pieces: Iterable[Bytes]) -> None:
        self._prepare_directory(dirname(path))
        try:
            with closing(self.append(path)) as file:
                unsynced_bytes = 0
                for piece in pieces:
                    if unsynced_bytes >= UNSYNCED_BYTES_MAX:
                        file.sync()
                        unsynced_bytes = 0
                    file.write(piece)
                    unsynced_bytes += len(piece)
                file.sync()
        except OSError:
            with suppress(OSError):  # on a full disk, the part that was written is in the way
                self.remove(path)
            raise

    def _prepare_directory(self, path: str) -> None:
        # A directory that exists may be the unsynced work of a process that was killed.
        if path not in self._durable_directories:
            self._prepare_directory(dirname(path))
            self.make_directory(path)
            self.sync_directory(dirname(path))
            self._durable_directories.add(path)


class LocalFile:
    def __init__(self, path: str, *, append: bool = True) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND * append, 0o666)

    def write(self, *pieces: Bytes) -> None:
        for start in range(0, len(pieces), _PIECES_MAX):
            some = pieces[start : start + _PIECES_MAX]
            done = os.writev(self._descriptor, some)
            if done < sum(map(len, some)):
                self.write(memoryview(b"".join(some))[done:])

    def sync(self) -> None:
        os.fsync(self._descriptor)

    def close(self) -> None:
        os.close(self._descriptor)


class LocalDisk(Disk):
    def __init__(self, root: Path) -> None:
        super().__init__()
        self.root = root.absolute()
        self._prefix = os.path.join(self.root, "")

    def make_root(self) -> None:
        """Make the root directory and those above it, durably."""
        self.root.mkdir(parents=True, exist_ok=True)
        for parent in self.root.parents:
            with suppress(PermissionError):  # then this process did not make what is in it
                self.sync_directory(str(parent))

    def location(self, path: str) -> str:
        return self._prefix + path if path else str(self.root)

    def open(self, path: str) -> pa.NativeFile:
        return pa.OSFile(self.location(path))

    def walk(self, directory: str) -> dict[str, int]:
        sizes: dict[str, int] = {}
        with suppress(FileNotFoundError), os.scandir(self.root / directory) as entries:
            for entry in entries:
                path = f"{directory}/{entry.name}"
                with suppress(FileNotFoundError):
                    sizes |= self.walk(path) if entry.is_dir() else {path: entry.stat().st_size}
        return sizes

    def append(self, path: str) -> Appender:
        return LocalFile(self.location(path))

    def rename(self, source: str, target: str) -> None:
        os.replace(self.root / source, self.root / target)

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.location(path))

    def remove_directory(self, path: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self.root / path)

    def make_directory(self, path: str) -> None:
        (self.root / path).mkdir(exist_ok=True)

    def sync_directory(self, path: str) -> None:
        descriptor = os.open(self.root / path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def uncache(self, path: str) -> None:
        if hasattr(os, "posix_fadvise"):  # macOS has none
            with suppress(OSError), open(self.location(path), "rb", buffering=0) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def spare_bytes(self) -> float:
        usage = shutil.disk_usage(self._prefix)
        return usage.free - min(RESERVE_BYTES, usage.total // 10)

    @contextmanager
    def lock(self, name: str, *, shared: bool, wait: bool) -> Iterator[bool]:
        mode = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
        with (self.root / name).open("a") as file:
            try:
                fcntl.flock(file, mode)
            except BlockingIOError:
                held = False
            else:
                held = True
            yield held
