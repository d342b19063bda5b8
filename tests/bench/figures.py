"""What every group of scenarios shares: its options, and the form of its results."""

import re
import time
from dataclasses import dataclass
from statistics import median

from tests.bench.usage import MIB
from tests.bench.wrk import Run, failures


@dataclass(frozen=True)
class Options:
    rounds: int
    seconds: float
    soak_seconds: float
    scale: float
    lines: tuple[str, ...]

    def chosen(self, lines: dict) -> dict:
        """Keep the lines whose names match one of the patterns, if there are any."""
        return {
            name: line
            for name, line in lines.items()
            if not self.lines or any(re.search(pattern, name) for pattern in self.lines)
        }

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))


def figure(name: str, value: float, unit: str, *, at_most=None, at_least=None) -> dict:
    """Give one row of a table of single figures."""
    aim, met = "", None
    if at_most is not None:
        aim, met = f"at most {at_most:,}", bool(value <= at_most)
    if at_least is not None:
        aim, met = f"at least {at_least:,}", bool(value >= at_least)
    return {"figure": name, "value": value, "unit": unit, "aim": aim, "met": met}


def summary(runs: list[Run], rows: int) -> dict:
    """Give the medians of the rounds of one load on one server, and its highest memory."""
    return {
        "rows/s": median(run.per_second for run in runs) * rows,
        "p50 ms": median(run.p50_ms for run in runs),
        "p99 ms": median(run.p99_ms for run in runs),
        "peak MiB": max(run.peak_bytes for run in runs) / MIB,
        "not 200": ", ".join(f"{status}: {count}" for status, count in failures(runs).items()),
    }


def timed_ms(call, *arguments, status=200, **options) -> float:
    """Time one call. If it gives an HTTP reply, that must have this status."""
    started = time.perf_counter()
    result = call(*arguments, **options)
    elapsed_ms = (time.perf_counter() - started) * 1000
    assert getattr(result, "status", status) == status, result.text[:500]
    return elapsed_ms


def typical_ms(call, *arguments, times=9, **options) -> float:
    """Give the median time of a call, after one that warms it up."""
    return median([timed_ms(call, *arguments, **options) for _ in range(times + 1)][1:])
