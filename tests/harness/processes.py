"""Processes that a test starts. Each leads its own process group, and is signalled by that id."""

import os
import random
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

ROWGATE = [sys.executable, "-P", "-m", "rowgate"]
PATIENCE_S = 60  # generous, since it is only ever used up by a test that fails

_ports = random.SystemRandom()
_ports_given = set()


def free_port(count=1):
    """Give the first of `count` free ports, below those that outgoing connections may take."""
    while True:
        first = _ports.randrange(11_000, 32_000)
        ports = range(first, first + count)
        if _ports_given.isdisjoint(ports):
            _ports_given.update(ports)
            with suppress(OSError):
                for port in ports:
                    socket.create_server(("127.0.0.1", port)).close()
                return first


def eventually(probe, timeout_s=PATIENCE_S):
    """Call `probe` until it gives something true, and return that."""
    deadline = time.monotonic() + timeout_s
    while not (result := probe()):
        assert time.monotonic() < deadline, f"still {result!r} after {timeout_s} s"
        time.sleep(0.02)
    return result


def environment(extra=None):
    """Give this process's variables, less those that would point rowgate at a real installation."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("ROWGATE_") and name not in ("REDIS_URL", "PORT")
    }
    return inherited | {name: str(value) for name, value in (extra or {}).items()}


def run_rowgate(*arguments, env=None, **options):
    """Run the command line to its end. The result has `returncode`, `stdout` and `stderr`."""
    options = {"capture_output": True, "text": True, "timeout": PATIENCE_S} | options
    return subprocess.run([*ROWGATE, *map(str, arguments)], env=environment(env), **options)


class Process:
    """A program that can be killed and started again. Its output goes to <directory>/<name>.log."""

    def __init__(self, name, command, directory: Path, env=None):
        self.name, self.command, self.directory = name, list(map(str, command)), directory
        self.env = dict(env or {})
        self.log_path = directory / f"{name}.log"
        self._popen = None

    @property
    def pid(self):
        return self._popen.pid

    @property
    def alive(self):
        return self._popen is not None and self._popen.poll() is None

    @property
    def log(self):
        return self.log_path.read_text(errors="replace") if self.log_path.exists() else ""

    def start(self):
        assert not self.alive, f"{self.name} is running already"
        with self.log_path.open("ab") as log:
            self._popen = subprocess.Popen(
                self.command,
                cwd=self.directory,
                env=environment(self.env),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self

    def until(self, probe):
        """Like `eventually`, but fail at once if this process exits."""

        def checked():
            assert self.alive, f"{self.name} exited:\n{self.log}"
            return probe()

        return eventually(checked)

    def wait(self):
        """Wait for the exit, and give its status."""
        return self._popen.wait(PATIENCE_S)

    def stop(self):
        """Send SIGTERM, wait, and give the exit status."""
        self.resume()
        self._popen.terminate()
        return self.wait()

    def kill(self):
        """kill -9 the process with its children."""
        if self.alive:
            self._signal_group(signal.SIGKILL)
            self.wait()

    def pause(self):
        self._signal_group(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def resume(self):
        self._signal_group(signal.SIGCONT)

    def restart(self):
        """kill -9, and start again. Follow it with `Server.wait_ready()`."""
        self.kill()
        return self.start()

    def _signal_group(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.pid, number)
