"""The front-end's handle on one query process. Every method blocks."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from multiprocessing import Pipe

import msgspec

from api.query.codes import refusal_with, refuse
from api.query.messages import Failure, Job, Names, Result, Statement
from api.refusal import Refusal
from store.catalog import QueryLimits

_NICENESS = 5  # a third of the CPU share of a process that takes writes: behind, but never starved
_START_TIMEOUT_S = 60
_KILL_GRACE_S = 1  # a process that stops by itself at the deadline stays warm
_INHERITED = ("PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH")
_ENVIRONMENT = {
    "TZ": "UTC",
    "PYTHONUTF8": "1",
    # Each of these would otherwise reserve memory that counts towards the limit.
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "OPENBLAS_NUM_THREADS": "1",
}
_ANSWERS = msgspec.msgpack.Decoder(Names | Result | Failure)


class Runner:
    def __init__(self, limits: QueryLimits) -> None:
        self.limits = limits
        self._pipe, theirs = Pipe()
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "api.query.child", msgspec.json.encode(limits)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=inherited | _ENVIRONMENT,
            )
        niceness = os.getpriority(os.PRIO_PROCESS, 0) + _NICENESS
        os.setpriority(os.PRIO_PROCESS, self._process.pid, niceness)
        self._is_ready = False

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def wait_until_ready(self) -> None:
        with suppress(EOFError, OSError):
            if not self._is_ready and self._pipe.poll(_START_TIMEOUT_S):
                self._pipe.recv_bytes()
                self._is_ready = True
        if not self._is_ready:
            self.stop()
            raise refuse("query_unavailable", problem="could not be started")

    def names(self, sql: str, deadline: float) -> Names:
        answer, _ = self._ask(Statement(sql), deadline)
        assert isinstance(answer, Names)
        return answer

    def run(self, job: Job, deadline: float) -> bytes:
        return self._ask(job, deadline)[1]

    def kill(self) -> None:
        """End the process at once. Unlike the other methods, this is for any thread."""
        self._process.kill()
        self._process.wait()

    def stop(self) -> None:
        self.kill()
        self._pipe.close()

    def _ask(self, question: Statement | Job, deadline: float) -> tuple[Names | Result, bytes]:
        try:
            self._pipe.send_bytes(msgspec.msgpack.encode(question))
            if not self._pipe.poll(max(0, deadline - time.monotonic()) + _KILL_GRACE_S):
                self.stop()
                raise refuse("query_timeout", limit=self.limits.timeout_s)
            answer = _ANSWERS.decode(self._pipe.recv_bytes())
            body = self._pipe.recv_bytes() if isinstance(answer, Result) else b""
        except (EOFError, OSError):
            self.stop()
            raise self._explain_death() from None
        if not isinstance(answer, Names) and answer.is_spent:
            self.stop()
        if isinstance(answer, Failure):
            raise refusal_with(answer.code, answer.message)
        return answer, body

    def _explain_death(self) -> Refusal:
        # Native code that is refused memory, or runs out of stack, often ends with a signal.
        if -self._process.returncode in (signal.SIGABRT, signal.SIGSEGV):
            return refuse("query_crashed")
        return refuse("query_unavailable", problem="ended before it had answered")
