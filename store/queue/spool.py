"""Large parcels go around Redis when a front-end shares the writer's machine and data directory.

Such a parcel lies in a file, and Redis holds a note of its name. The file is never synced: its
requests have no answer until the writer has logged them, and are refused if it is lost or garbled.

A file is the front-end's until its note is queued, and from then on the writer's.
"""

import os
import re
import secrets
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from store.disk import Bytes, LocalDisk, checksum
from store.queue.keys import QUEUE_BYTES

DIRECTORY = "spool"
PARCEL_BYTES_MIN = 32 << 10  # a smaller one passes through Redis more quickly
ORPHAN_AFTER_S = 60

_NOTE = re.compile(rb"spool/[0-9a-f]{16}-([0-9a-f]{16})")  # the file's path, with its checksum
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class Spool:
    def __init__(self, data_dir: Path) -> None:
        self._disk = LocalDisk(data_dir)
        self._directory = self._disk.location(DIRECTORY)
        self._boot = _BOOT_ID.read_text().strip() if _BOOT_ID.exists() else None

    def open(self) -> str | None:
        """Make the directory, and give the place that front-ends must find it in."""
        with suppress(OSError):
            self._disk.make_directory(DIRECTORY)
            return self._place()
        return None

    def put(self, place: str | None, parcel: Sequence[Bytes]) -> bytes:
        """Give what to push: a note if the parcel could be spooled in `place`, or else itself."""
        if place and sum(map(len, parcel)) >= PARCEL_BYTES_MIN:
            path = f"{DIRECTORY}/{secrets.token_hex(8)}-{checksum(parcel):016x}"
            try:
                if place == self._place() and self._disk.spare_bytes() > 2 * QUEUE_BYTES:
                    with closing(self._disk.append(path)) as file:
                        file.write(*parcel)
                    return path.encode()
            except OSError:
                self.discard(path.encode())
        return b"".join(parcel)

    def get(self, pushed: bytes) -> Bytes:
        """Give the parcel that was pushed, or nothing if its file is lost or garbled."""
        if not (note := _NOTE.fullmatch(pushed)):
            return pushed
        with suppress(OSError):
            parcel = self._disk.read(pushed.decode())
            if checksum([parcel]) == int(note[1], 16):
                return parcel
        return b""

    def discard(self, pushed: bytes) -> None:
        if _NOTE.fullmatch(pushed):
            with suppress(OSError):
                self._disk.remove(pushed.decode())

    def sweep(self) -> None:
        """Remove what dead front-ends and a flushed Redis have left. The queue must be empty."""
        with suppress(OSError), os.scandir(self._directory) as files:
            for file in files:
                if time.time() - file.stat().st_mtime > ORPHAN_AFTER_S:
                    self.discard(f"{DIRECTORY}/{file.name}".encode())

    def _place(self) -> str | None:
        """Name the directory so that no copy of it, here or on a cloned machine, has that name."""
        found = os.stat(self._directory)
        return self._boot and f"{self._boot}:{found.st_dev}:{found.st_ino}"
