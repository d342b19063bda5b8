"""A disk in memory that is as unkind as POSIX allows.

- Unsynced bytes may be kept, cut short, zeroed or garbled by a power cut.
- Each unsynced change to a directory is kept or lost on its own.
- A failed sync marks its bytes clean: they stay readable, and no later sync stores them.
"""

import errno
import sys
from collections import Counter
from posixpath import split

import pyarrow as pa

from store.disk import Disk


class Crash(BaseException):
    """The process is gone. No handler may touch the disk on the way out."""


class File:
    def __init__(self):
        self.data = bytearray()
        self.synced_bytes = 0
        self.lost = []  # ranges that a failed sync gave up

    def cut_power(self, random):
        start, stop = self.synced_bytes, len(self.data)
        if start < stop:
            inside = sorted(random.randint(start, stop) for _ in range(2))
            match random.choice(["keep", "drop", "cut", "zero", "garble"]):
                case "drop":
                    del self.data[start:]
                case "cut":
                    del self.data[inside[0] :]
                case "zero":
                    self.lost.append(inside)
                case "garble":
                    self.data[inside[0] : inside[1]] = random.randbytes(inside[1] - inside[0])
        for start, stop in self.lost:
            self.data[start:stop] = bytes(stop - start)
        self.synced_bytes, self.lost = len(self.data), []


class Directory:
    def __init__(self):
        self.entries, self._synced, self._unsynced = {}, {}, []

    def change(self, step):
        """Take a step whole: each name gets a file or directory, or None."""
        self._unsynced.append(step)
        self.entries = _after(self.entries, [step])

    def sync(self):
        self._synced, self._unsynced = self.entries, []

    def cut_power(self, random):
        kept = [step for step in self._unsynced if random.random() < 0.5]
        self.entries = _after(self._synced, kept)
        self.sync()
        for entry in self.entries.values():
            entry.cut_power(random)


def _after(entries, steps):
    for step in steps:
        entries = entries | step
    return {name: entry for name, entry in entries.items() if entry is not None}


class Machine:
    """What outlives a process: the files, and the faults that are planned for them."""

    def __init__(self, random, skipped_sync=None):
        self.random = random
        self.root = Directory()
        self.operations = 0
        self.faults = {}  # number of the operation to "crash", or to an errno
        self.crashed = self.full = False
        self.happened = Counter()
        self.syncs = set()  # each as (the function that asks for it, the top directory)
        self._skipped_sync = skipped_sync

    def operate(self, kind):
        if not self.crashed:
            self.operations += 1
            fault = self.faults.pop(self.operations, None)
            if fault is None:
                return
            self.happened[f"{errno.errorcode.get(fault, fault)} at {kind}"] += 1
            if fault != "crash":
                raise OSError(fault, "simulated")
        self.crashed = True
        raise Crash

    def wants_sync(self, path):
        site = (sys._getframe(2).f_code.co_qualname, path.partition("/")[0])
        self.syncs.add(site)
        return self._skipped_sync not in (site, site[0])

    def reboot(self, power_cut):
        self.crashed = False
        if power_cut:
            self.happened["power cut"] += 1
            self.root.cut_power(self.random)


class Handle:
    def __init__(self, machine, path, file):
        self._machine, self._path, self._file = machine, path, file

    def write(self, *pieces):
        data = b"".join(pieces)
        was_crashed = self._machine.crashed
        try:
            self._machine.operate("write")
        except (OSError, Crash):
            if not was_crashed:
                self._file.data += data[: self._machine.random.randint(0, len(data))]
            raise
        self._file.data += data

    def sync(self):
        file = self._file
        if self._machine.wants_sync(self._path):
            try:
                self._machine.operate("sync")
            except OSError:
                file.lost.append((file.synced_bytes, len(file.data)))
                file.synced_bytes = len(file.data)
                raise
            file.synced_bytes = len(file.data)

    def close(self):
        pass


class SimulatedDisk(Disk):
    """One process's view of a machine."""

    def __init__(self, machine):
        super().__init__()
        self._machine = machine

    def location(self, path):
        return path

    def unique_name(self):
        return self._machine.random.randbytes(8).hex()

    def spare_bytes(self):
        return -1 if self._machine.full else float("inf")

    def open(self, path):
        return pa.BufferReader(bytes(self._find(path).data))

    def walk(self, directory):
        try:
            entries = self._find(directory).entries
        except FileNotFoundError:
            return {}
        sizes = {}
        for name, entry in entries.items():
            path = f"{directory}/{name}"
            sizes |= {path: len(entry.data)} if isinstance(entry, File) else self.walk(path)
        return sizes

    def append(self, path):
        return Handle(self._machine, path, self._make(path, File))

    def make_directory(self, path):
        self._make(path, Directory)

    def rename(self, source, target):
        self._machine.operate("rename")
        file, (old_path, old), (new_path, new) = self._find(source), split(source), split(target)
        if old_path == new_path:
            self._find(old_path).change({old: None, new: file})
        else:
            self._find(new_path).change({new: file})
            self._find(old_path).change({old: None})

    def remove(self, path):
        try:
            self._find(path)
        except FileNotFoundError:
            return
        self._machine.operate("unlink")
        parent, name = split(path)
        self._find(parent).change({name: None})

    def remove_directory(self, path):
        for file in self.walk(path):
            self.remove(file)
        self.remove(path)

    def sync_directory(self, path):
        if self._machine.wants_sync(path):
            self._machine.operate("directory sync")
            self._find(path).sync()

    def _make(self, path, kind):
        parent, name = split(path)
        directory = self._find(parent)
        if name not in directory.entries:
            self._machine.operate("create")
            directory.change({name: kind()})
        return directory.entries[name]

    def _find(self, path):
        found = self._machine.root
        for name in filter(None, path.split("/")):
            if (found := found.entries.get(name)) is None:
                raise FileNotFoundError(errno.ENOENT, "no such file", path)
        return found
