"""Outlive `rowgate up`, however it ends, and remove what it leaves.

`up` writes a line with the ids of its children's process groups whenever they change. The pipe
closes when it dies, even of kill -9. Every child is built to be killed at any moment.

Run as a script, with the standard library alone. Its argument is a directory to delete.
"""

import os
import shutil
import signal
import sys
import time
from contextlib import suppress


def kill_group(group_id: int) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for zombies
        os.killpg(group_id, signal.SIGKILL)


def main(scratch_dir: str) -> None:
    # A service manager sends these to every process at once, and `up` still has work to do then.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    group_ids: list[int] = []
    for line in sys.stdin:
        group_ids = list(map(int, line.split()))
    for group_id in group_ids:
        kill_group(group_id)
    if group_ids:
        time.sleep(0.1)  # a killed process still finishes the file operation that it is in
    shutil.rmtree(scratch_dir, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
