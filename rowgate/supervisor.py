"""Keep child processes running, and stop them in order.

Each child leads a session of its own. So Ctrl-C reaches only the supervisor, and whatever a dead
child has left running can be found by the id of its session.
"""

import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue
from types import FrameType

from rowgate import reaper
from rowgate.flags import LAST_WORDS_VARIABLE
from store.errors import OperatorError

RESTART_DELAY_MIN_S = 0.1
RESTART_DELAY_MAX_S = 10
STEADY_AFTER_S = 10  # a child that ran this long is restarted without its earlier delay
READY_POLL_S = 0.05
# Until all are ready there is no work to finish, and a booting process can miss SIGTERM.
STARTING_STOP_TIMEOUT_S = 1

log = logging.getLogger("rowgate")


@dataclass
class Child:
    name: str
    command: list[str]
    stop_rank: int  # lower ranks stop first
    stop_timeout_s: float
    essential: bool = False  # if it says that it cannot go on, everything stops
    log_path: Path | None = None  # where it explains itself, if not on standard error

    process: subprocess.Popen[bytes] | None = None
    started_at_s: float = 0
    restart_at_s: float = 0
    restart_delay_s: float = 0


class Supervisor:
    """Use it as a context manager, on the main thread. It deletes `scratch_dir` at the end."""

    def __init__(self, scratch_dir: Path) -> None:
        self._scratch_dir = scratch_dir
        self._children: list[Child] = []
        self._signals: SimpleQueue[int] = SimpleQueue()  # safe to use from a signal handler
        self._stop_requests = 0
        self._running = False

    def __enter__(self) -> "Supervisor":
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD):
            signal.signal(number, self._on_signal)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # unless under nohup
            signal.signal(signal.SIGHUP, self._on_signal)
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", reaper.__file__, self._scratch_dir],
            stdin=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        return self

    def __exit__(self, *_: object) -> None:
        for rank in sorted({child.stop_rank for child in self._children}):
            self._stop([child for child in self._children if child.stop_rank == rank])
        self._reaper.communicate()

    def start(
        self, children: Iterable[Child], environment: dict[str, str], ready: Callable[[], bool]
    ) -> bool:
        """Start children and wait until `ready`. Return False if asked to stop first.

        A child that exits meanwhile would only fail again, so that raises OperatorError.
        """
        self._environment = os.environ | environment
        for child in children:
            self._children.append(child)
            self._launch(child)
        while not self._stop_requests:
            for child in self._children:
                if (status := self._collect(child)) is not None:
                    failure = f"{child.name} exited with status {status} while starting"
                    if child.log_path and child.log_path.exists():
                        failure += f":\n{child.log_path.read_text(errors='replace')[-2000:]}"
                    raise OperatorError(self._last_words(child) or failure)
            if ready():
                return True
            self._sleep(READY_POLL_S)
        return False

    def keep_running(self) -> None:
        """Restart children that exit, until a signal says stop. Uses no CPU in between."""
        self._running = True
        while not self._stop_requests:
            for child in self._children:
                if (status := self._collect(child)) is not None:
                    self._plan_restart(child, status)
                if not child.process and child.restart_at_s <= time.monotonic():
                    self._launch(child)
            restarts_s = [child.restart_at_s for child in self._children if not child.process]
            self._sleep(min(restarts_s) - time.monotonic() if restarts_s else None)

    def _plan_restart(self, child: Child, status: int) -> None:
        reason = self._last_words(child)
        if reason and child.essential:
            raise OperatorError(reason)
        now_s = time.monotonic()
        delay_s = 2 * child.restart_delay_s if now_s - child.started_at_s < STEADY_AFTER_S else 0
        child.restart_delay_s = min(max(delay_s, RESTART_DELAY_MIN_S), RESTART_DELAY_MAX_S)
        child.restart_at_s = now_s + child.restart_delay_s
        details = {"child": child.name, "status": status, "restart_in_s": child.restart_delay_s}
        if reason or child.log_path:
            details["reason"] = reason or f"see {child.log_path}"
        log.warning("process exited", extra=details)

    def _launch(self, child: Child) -> None:
        self._last_words_path(child).write_text("")
        child.process = subprocess.Popen(
            child.command,
            env=self._environment | {LAST_WORDS_VARIABLE: str(self._last_words_path(child))},
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
        child.started_at_s = time.monotonic()
        self._tell_reaper()

    def _stop(self, children: list[Child]) -> None:
        began_s = time.monotonic()
        for child in children:
            if child.process:
                child.process.terminate()
        for child in children:
            timeout_s = child.stop_timeout_s if self._running else STARTING_STOP_TIMEOUT_S
            while child.process and self._collect(child) is None:
                left_s = began_s + timeout_s - time.monotonic()
                if left_s > 0 and self._stop_requests < 2:  # a second Ctrl-C means now
                    self._sleep(left_s)
                else:
                    if self._running:
                        log.warning("process killed", extra={"child": child.name})
                    child.process.kill()
                    child.process.wait()

    def _collect(self, child: Child) -> int | None:
        """Give the status of a child that has newly exited, and kill what it left running."""
        if not child.process or (status := child.process.poll()) is None:
            return None
        reaper.kill_session(child.process.pid)
        child.process = None
        self._tell_reaper()
        return status

    def _tell_reaper(self) -> None:
        assert self._reaper.stdin
        leader_ids = " ".join(str(child.process.pid) for child in self._children if child.process)
        with suppress(BrokenPipeError):
            self._reaper.stdin.write(f"{leader_ids}\n".encode())

    def _last_words_path(self, child: Child) -> Path:
        return self._scratch_dir / f"{child.name}.error"

    def _last_words(self, child: Child) -> str:
        with suppress(FileNotFoundError):
            return self._last_words_path(child).read_text()
        return ""

    def _on_signal(self, number: int, _: FrameType | None) -> None:
        self._stop_requests += number != signal.SIGCHLD
        self._signals.put(number)

    def _sleep(self, timeout_s: float | None) -> None:
        """Wait, but no longer than until the next signal."""
        with suppress(Empty):
            self._signals.get(timeout=timeout_s if timeout_s is None else max(timeout_s, 0))
