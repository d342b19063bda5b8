"""Which segments to merge. Only neighbours are merged, so row ids stay in order.

A merge moves rows up one tier, and a large epoch's start in the second. With one small epoch every
200 ms, the five tiers fill in 3 s, 40 s, 8 minutes, 3 hours and 4 days.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from store.manifest import Segment, Table

FAN_IN = (16, 12, 12, 24, 32)  # by tier; the last holds for all above it
FULL_BYTES = 64 << 20  # such a segment is merged no further
INPUT_BYTES = 128 << 20
INPUTS_MAX = 512
IDLE_SEGMENTS = 16

Run = tuple[Segment, ...]


def choose_merges(
    table: Table, busy: set[str], *, idle: bool, deleted_before_us: int, dead_share: float
) -> list[Run]:
    """Give runs of segments, none of them `busy`, that are each worth one rewrite.

    A segment is rewritten on its own when it has had a deleted row since `deleted_before_us`, when
    `dead_share` of its rows are deleted, or when a widened column keeps it out of the Delta log.
    """
    chosen: list[Run] = []
    taken = set(busy)

    def take(run: Run) -> None:
        chosen.append(run)
        taken.update(segment.name for segment in run)

    def runs(tier: int) -> list[Run]:
        return list(
            _runs(table.segments, lambda s: s.tier <= tier and s.name not in taken and not _full(s))
        )

    tiers = range(max((segment.tier for segment in table.segments), default=-1) + 1)
    for tier in tiers:
        for run in runs(tier):
            peers = sum(segment.tier == tier for segment in run)
            fan_ins = FAN_IN[: tier + 1]
            # Large epochs among small ones leave a long run with few peers.
            if peers >= fan_ins[-1] or len(run) >= sum(fan_ins) or _size_bytes(run) >= INPUT_BYTES:
                take(run)
    if idle and not taken:
        for run in _settling(table, tiers, runs):
            take(run)
    for segment in table.segments:
        overdue = segment.deleted_count and segment.deleted_since_us <= deleted_before_us
        # An epoch's file is about to be merged anyway.
        wasteful = segment.deleted_count >= dead_share * segment.row_count and (
            segment.tier or idle
        )
        narrow = segment.widenings < table.schema.widenings
        if segment.name not in taken and (overdue or wasteful or narrow):
            take((segment,))
    return chosen


def _settling(table: Table, tiers: range, runs: Callable[[int], list[Run]]) -> list[Run]:
    """Give the cheapest merges that leave a table at rest with few files, and compressed."""
    excess = sum(not _full(segment) for segment in table.segments) - IDLE_SEGMENTS
    if excess > 0:
        for tier in tiers:
            merges = [run for run in runs(tier) if len(run) > 1]
            if sum(len(run) - 1 for run in merges) >= excess:
                return merges
    uncompressed = runs(0)
    worth_it = sum(map(_size_bytes, uncompressed)) > max(table.size_bytes // 50, 32 << 10)
    return uncompressed if worth_it else []


def _runs(segments: Sequence[Segment], eligible: Callable[[Segment], bool]) -> Iterator[Run]:
    for wanted, neighbours in groupby(segments, eligible):
        run: list[Segment] = []
        size_bytes = 0
        for segment in neighbours if wanted else ():
            run.append(segment)
            size_bytes += segment.size_bytes
            if size_bytes >= INPUT_BYTES or len(run) == INPUTS_MAX:
                yield tuple(run)
                run, size_bytes = [], 0
        if run:
            yield tuple(run)


def _full(segment: Segment) -> bool:
    return segment.tier > 0 and segment.size_bytes >= FULL_BYTES


def _size_bytes(run: Run) -> int:
    return sum(segment.size_bytes for segment in run)
