"""The policy alone, over more epochs than a test could really write."""

from itertools import count

import pytest

from store.manifest import Segment, Table
from store.schema import Schema
from store.upkeep.merge_policy import choose_merges

HOUR = 18_000  # epochs


class Tally:
    def __init__(self, epoch_bytes):
        self.segments, self.rewritten, self.most = [], 0, 0
        self._names, self._epoch_bytes = count(), epoch_bytes

    def write(self, epochs):
        for _ in range(epochs):
            self.segments.append(self.segment(1, 0))
            self.most = max(self.most, len(self.segments))
            self.merge(idle=False)

    def merge(self, idle):
        table = Table(Schema(()), tuple(self.segments))
        for run in choose_merges(table, set(), idle=idle, deleted_before_us=0, dead_share=0.5):
            start, rows = self.segments.index(run[0]), sum(s.row_count for s in run)
            assert tuple(self.segments[start : start + len(run)]) == run
            tier = max(s.tier for s in run) + 1
            self.segments[start : start + len(run)] = [self.segment(rows, tier)]
            self.rewritten += rows

    def segment(self, rows, tier):
        return Segment(str(next(self._names)), rows * self._epoch_bytes, 0, rows, *[0] * 5, tier)


@pytest.mark.parametrize("epoch_bytes", [100, 100_000])
def test_ten_minutes_of_writes_leave_under_50_segments_and_20_at_rest(epoch_bytes):
    tally = Tally(epoch_bytes)
    tally.write(HOUR // 6 - 1)
    assert tally.most < 50
    tally.merge(idle=True)
    assert len(tally.segments) <= 20


def test_four_hours_of_writes_rewrite_no_row_more_than_four_times():
    tally = Tally(100)
    tally.write(4 * HOUR)
    assert max(segment.tier for segment in tally.segments) == 4
    assert tally.most < 64


def test_bursts_with_rests_between_them_rewrite_a_row_about_five_times():
    tally = Tally(100)
    for _ in range(5000):
        tally.write(3)
        tally.merge(idle=True)
        assert len(tally.segments) <= 20
    assert tally.rewritten / 15_000 <= 5.5


def test_large_epochs_among_small_ones_leave_few_segments():
    tally = Tally(100)
    for _ in range(100):
        tally.write(15)
        tally.segments.append(tally.segment(1000, 1))
    assert tally.most < 50
