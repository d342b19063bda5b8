"""Large parcels go around Redis when a front-end shares the writer's machine and data directory.

Such a parcel lies in a file, and Redis holds a note of where. The file is never synced: its
requests have no answer until the writer has logged them, and are refused if it is lost or garbled.

A front-end writes over a file once the writer has answered its parcel, or if that was never queued.
A file whose parcel has no known outcome is left for the writer to sweep up.
"""

import os
import re
import secrets
import time
from collections import deque
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from store.disk import Bytes, LocalDisk, LocalFile, checksum
from store.queue.keys import QUEUE_BYTES

DIRECTORY = "spool"
PARCEL_BYTES_MIN = 16 << 10  # a smaller one passes through Redis more quickly
REUSED_BYTES_MAX = 8 << 20
REUSED_FOR_S = 10  # well before the kernel would write a file out, or the writer sweep it up
ORPHAN_AFTER_S = 60

_NOTE = re.compile(rb"(spool/[0-9a-f]{16}) (\d{1,10}) (\d{1,20})")  # path, length and checksum
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def is_note(pushed: bytes) -> bool:
    return _NOTE.fullmatch(pushed) is not None


class Spool:
    """Any method may be called from any thread."""

    def __init__(self, data_dir: Path) -> None:
        self._disk = LocalDisk(data_dir)
        self._directory = self._disk.location(DIRECTORY)
        self._boot = _BOOT_ID.read_text().strip() if _BOOT_ID.exists() else None
        self._free: deque[tuple[str, float]] = deque()  # paths, and until when they may be used
        self._taken: dict[str, float] = {}

    def open(self) -> str | None:
        """Make the directory, and give the place that front-ends must find it in."""
        with suppress(OSError):
            self._disk.make_directory(DIRECTORY)
            return self._place()
        return None

    def put(self, place: str | None, parcel: Sequence[Bytes]) -> bytes:
        """Give what to push: a note if the parcel could be spooled in `place`, or else itself."""
        size_bytes = sum(map(len, parcel))
        if place and size_bytes >= PARCEL_BYTES_MIN:
            with suppress(OSError):
                if place == self._place() and self._disk.spare_bytes() > 2 * QUEUE_BYTES:
                    path, until_s = self._vacant()
                    with closing(LocalFile(self._disk.location(path), append=False)) as file:
                        file.write(*parcel)
                    self._taken[path] = until_s if size_bytes <= REUSED_BYTES_MAX else 0
                    return f"{path} {size_bytes} {checksum(parcel)}".encode()
        return b"".join(parcel)

    def release(self, pushed: bytes, *, still_needed: bool = False) -> None:
        """Be done with what `put` gave. If the writer may yet want it, its file is left alone."""
        if note := _NOTE.fullmatch(pushed):
            until_s = self._taken.pop(path := note[1].decode())
            if still_needed:
                return
            if time.time() < until_s:
                self._free.append((path, until_s))
            else:
                self._remove(path)

    def close(self) -> None:
        while self._free:
            self._remove(self._free.pop()[0])

    def get(self, pushed: bytes) -> Bytes:
        """Give the parcel that was pushed, or nothing if its file is lost or garbled."""
        if not (note := _NOTE.fullmatch(pushed)):
            return pushed
        with suppress(OSError), self._disk.open(note[1].decode()) as file:
            parcel = memoryview(file.read_buffer(min(int(note[2]), file.size()))).cast("B")
            if checksum([parcel]) == int(note[3]):
                return parcel
        return b""

    def sweep(self) -> None:
        """Remove the files that no front-end uses any more. The queue must be empty."""
        with suppress(OSError), os.scandir(self._directory) as files:
            for file in files:
                if time.time() - file.stat().st_mtime > ORPHAN_AFTER_S:
                    self._remove(f"{DIRECTORY}/{file.name}")

    def _vacant(self) -> tuple[str, float]:
        """Prefer a used file: writing over its pages takes a third of the time that new ones do."""
        with suppress(IndexError):
            while time.time() >= (free := self._free.pop())[1]:
                self._remove(free[0])
            return free
        return f"{DIRECTORY}/{secrets.token_hex(8)}", time.time() + REUSED_FOR_S

    def _remove(self, path: str) -> None:
        with suppress(OSError):
            self._disk.remove(path)

    def _place(self) -> str | None:
        """Name the directory so that no copy of it, here or on a cloned machine, has that name."""
        found = os.stat(self._directory)
        return self._boot and f"{self._boot}:{found.st_dev}:{found.st_ino}"
