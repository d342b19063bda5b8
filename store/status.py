"""What the writer says of itself, about once a second, from its work loop."""

from bisect import bisect_left

from msgspec import Struct, field

HEARTBEAT_EXPIRY_S = 5
LATENCY_BOUNDS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.5, 1, 2.5, 5, 10, 30)


class Histogram(Struct):
    # One count for each bound, and a last one for everything slower. Not cumulative.
    counts: list[int] = field(default_factory=lambda: [0] * (len(LATENCY_BOUNDS_S) + 1))
    sum_s: float = 0

    def observe(self, duration_s: float) -> None:
        self.counts[bisect_left(LATENCY_BOUNDS_S, duration_s)] += 1
        self.sum_s += duration_s


class Totals(Struct):
    """Counted since this writer started."""

    batches: int = 0
    rows: int = 0
    garbage_lines: int = 0
    replays: int = 0
    mismatches: int = 0
    jobs_done: int = 0
    jobs_failed: int = 0
    rows_rewritten: int = 0
    commit_latency: Histogram = field(default_factory=Histogram)  # taken from the queue, to synced
    visibility_latency: Histogram = field(default_factory=Histogram)  # an epoch's oldest change


class WriterStatus(Struct, frozen=True):
    heartbeat_us: int
    epoch: int
    unpublished_rows: int  # logged, but not yet visible
    unpublished_bytes: int
    segments: int
    jobs_pending: int
    upkeep_behind: bool
    problem: str | None  # why writes are refused or epochs are late
    rows_per_second: dict[str, float]  # by table or view path, over ten seconds; absent means 0
    totals: Totals
