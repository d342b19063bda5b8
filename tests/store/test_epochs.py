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
