"""The memory and CPU time of processes, from Linux's /proc."""

import os
import re
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

SAMPLE_INTERVAL_S = 0.5
MIB = 1 << 20


def tree(pid: int) -> list[int]:
    """Give a process and its descendants."""
    children = {}
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError):
            children.setdefault(int(_status(name)[1]), []).append(int(name))
    found = [pid]
    for parent in found:
        found += children.get(parent, [])
    return found


def memory_bytes(pids: list[int]) -> int:
    """Add up proportional set sizes, in which a shared page counts once."""
    total = 0
    for pid in pids:
        with suppress(OSError):
            sizes = re.findall(r"^Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)
            total += sum(map(int, sizes)) * 1024
    return total


def cpu_seconds(pids: list[int]) -> float:
    """Add up user and system time, with that of the children that have been waited for."""
    ticks = 0
    for pid in pids:
        with suppress(OSError):
            ticks += sum(map(int, _status(pid)[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def idle_seconds() -> float:
    """Add up the time in which the machine's cores had nothing to run."""
    idle, waiting_for_disk = Path("/proc/stat").read_text().split()[4:6]
    return (int(idle) + int(waiting_for_disk)) / os.sysconf("SC_CLK_TCK")


def peak_memory(pid: int):
    return sampling(lambda: memory_bytes(tree(pid)), SAMPLE_INTERVAL_S)


@contextmanager
def sampling(probe, interval_s):
    """Give a list that fills with the results of `probe` until the block ends."""
    samples, errors, stop = [], [], threading.Event()

    def sample():
        try:
            while not stop.wait(interval_s):
                samples.append(probe())
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        stop.set()
        thread.join()
    if errors:
        raise errors[0]
    samples.append(probe())


def _status(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
