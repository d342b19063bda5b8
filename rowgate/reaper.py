"""Outlive `rowgate up`, however it ends, and remove what it leaves.

`up` writes a line with the ids of its children, which lead sessions, whenever they change. The
pipe closes when it dies, even of kill -9. Every child is built to be killed at any moment.

Run as a script, with the standard library alone. Its argument is a directory to delete.
"""

import os
import shutil
import signal
import sys
import time
from contextlib import suppress


def kill_session(leader_id: int) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for zombies
        os.killpg(leader_id, signal.SIGKILL)
    # RQ runs each job in a process group of its own. Without /proc, the job is left to finish.
    with suppress(FileNotFoundError):
        for process_id in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with suppress(ProcessLookupError, PermissionError):
                if os.getsid(process_id) == leader_id:
                    os.kill(process_id, signal.SIGKILL)


def main(scratch_dir: str) -> None:
    # A service manager sends these to every process at once, and `up` still has work to do then.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    leader_ids: list[int] = []
    for line in sys.stdin:
        leader_ids = list(map(int, line.split()))
    for leader_id in leader_ids:
        kill_session(leader_id)
    if leader_ids:
        time.sleep(0.1)  # a killed process still finishes the file operation that it is in
    shutil.rmtree(scratch_dir, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
