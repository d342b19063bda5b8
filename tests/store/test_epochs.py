from threading import Timer

import pytest

from tests.rig import PLAIN

ROW = {"k": 1, "v": 1}


@pytest.mark.parametrize(("commit_s", "period_s"), [(0, 0.2), (0.05, 0.15), (0.12, 0.1)])
def test_an_epoch_starts_early_by_the_time_that_a_commit_takes(rig, commit_s, period_s):
    epochs, rig.executor.held = rig.writer.epochs, True
    rig.send(PLAIN, [ROW])
    epochs.step()
    rig.clock.advance(commit_s)
    rig.executor.run_all()
    epochs.step()

    rig.clock.advance(1)
    rig.send(PLAIN, [ROW])
    epochs.step()
    rig.executor.run_all()
    rig.send(PLAIN, [ROW])
    assert epochs.step() == pytest.approx(period_s)


def test_writes_wait_for_a_commit_only_when_they_are_far_ahead_of_it(rig, monkeypatch):
    monkeypatch.setattr("store.write.epochs.AHEAD_BYTES_MAX", 10_000)
    monkeypatch.setattr("store.write.epochs.PACE_S", 60)
    epochs, rig.executor.held = rig.writer.epochs, True
    rig.send(PLAIN, [ROW])
    epochs.step()
    rig.send(PLAIN, [ROW])
    epochs.keep_pace()
    assert rig.rows(PLAIN) == []

    rig.send(PLAIN, [ROW] * 1000)
    Timer(0.05, rig.executor.run_all).start()
    epochs.keep_pace()
    assert rig.rows(PLAIN) == [ROW]
