"""Driving a server with wrk, and checking what it stored."""

import math
import subprocess
from collections import Counter
from pathlib import Path

import msgspec

from tests.bench.loads import Load
from tests.bench.usage import peak_memory

SCRIPT = Path(__file__).with_name("load.lua")
DRAIN_S = 35  # longer than rowgate's write_timeout
WARM_UP_S = 1


class Run(msgspec.Struct):
    sent: int
    statuses: dict[str, int]
    seconds: float
    p50_ms: float
    p99_ms: float
    peak_bytes: int = 0

    @property
    def acknowledged(self):
        return self.statuses.get("200", 0)

    @property
    def per_second(self):
        return self.acknowledged / self.seconds


def failures(runs: list[Run]) -> Counter:
    """Count the requests that got no 200, by status."""
    counts = sum((Counter(run.statuses) for run in runs), Counter())
    counts["no reply"] = sum(run.sent for run in runs) - counts.total()
    del counts["200"]
    return +counts


class Driver:
    """Sends one load to one server. Each run goes on where the last one stopped."""

    def __init__(self, server, load: Load):
        self.server, self.load, self.runs = server, load, []
        self._file = server.directory / "requests"
        with self._file.open("wb") as file:
            for number, (body, _) in enumerate(load.pool):
                headers = {"Host": "127.0.0.1", "Content-Length": len(body)} | load.headers
                lines = [f"POST {load.path(number)} HTTP/1.1"]
                lines += [f"{name}: {value}" for name, value in headers.items()]
                request = "\r\n".join([*lines, "", ""]).encode() + body
                file.write(b"%d\n%b" % (len(request), request))

    @property
    def sent(self):
        return sum(run.sent for run in self.runs)

    def warm_up(self):
        """Run unmeasured for a moment and, if the load replaces rows, until every key is stored."""
        self.run(WARM_UP_S)
        while self.load.key and self.sent < len(self.load.pool) // 2:
            self.run(WARM_UP_S)
        return self

    def run(self, seconds: float, requests_per_second: float = 0) -> Run:
        command = ["wrk", "-t1", f"-c{self.load.connections}", f"-d{math.ceil(seconds) + DRAIN_S}"]
        command += ["--timeout", DRAIN_S, "-s", SCRIPT, self.server.url, "--"]
        command += [self._file, self.sent, seconds, requests_per_second]
        with peak_memory(self.server.pid) as samples:
            output = subprocess.check_output(list(map(str, command)))
        run = msgspec.json.decode(output.splitlines()[-1], type=Run)
        assert run.acknowledged, f"no request got 200: {run}"
        run.peak_bytes = max(samples)
        self.runs.append(run)
        return run

    def check(self):
        """Fail unless the server holds every acknowledged row, and no refused one."""
        stored, expected = self.server.totals(self.load), self.load.expected(self.sent)
        failed = failures(self.runs)
        if not failed:
            assert stored == expected, f"rows and their sum are {stored}, not {expected}"
        elif self.load.key:
            assert stored[0] == expected[0], f"{stored[0]} keys are stored, not {expected[0]}"
        else:  # wrk does not tell which bodies failed, so only their number can be checked
            least = (self.sent - failed.total()) * self.load.rows
            most = least + (failed["504"] + failed["no reply"]) * self.load.rows
            assert least <= stored[0] <= most, f"{stored[0]} rows are stored, not {least} to {most}"


def measure(server, load: Load, seconds: float) -> Run:
    driver = Driver(server, load).warm_up()
    run = driver.run(seconds)
    driver.check()
    return run
