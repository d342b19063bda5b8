import os
import subprocess
import sys
from random import Random

import pytest

from store.delta import named_files
from store.errors import Damaged
from store.manifest import read_manifest
from tests.rig import PLAIN, Rig
from tests.simulation.disk import Crash, Machine, SimulatedDisk
from tests.simulation.world import simulate

WRITER_SYNCS = ["Log._write", "Disk._write", "Disk.create", "Disk.move", "Disk._prepare_directory"]
READER_SYNC = "read_manifest"
DELTA_SYNC = "Tidy._named_by_delta"


@pytest.mark.parametrize("first", range(0, 100, 25))
def test_nothing_acknowledged_is_lost_or_doubled(first):
    for seed in range(first, first + 25):
        print("seed", seed)
        simulate(seed)


def test_a_crash_at_every_disk_operation_and_another_in_recovery_loses_nothing():
    crash_at = 1
    while simulate(7, steps=60, crash_at=crash_at).happened:
        crash_at += 1
    assert crash_at > 100


def test_the_lists_of_syncs_here_are_complete():
    used = {function for seed in range(3) for function, _ in simulate(seed).syncs}
    assert used == {*WRITER_SYNCS, READER_SYNC, DELTA_SYNC}


@pytest.mark.parametrize("sync", WRITER_SYNCS)
def test_leaving_out_any_sync_is_caught(sync):
    with pytest.raises((AssertionError, Damaged)):
        for seed in range(50):
            simulate(seed, skipped_sync=sync)


def epochs_taken_back(skipped_sync):
    """Kill the writer at each step of a commit, read, cut the power, and read again."""
    taken_back = 0
    for seed in range(90):
        machine = Machine(Random(seed), skipped_sync)
        rig = Rig(disk := SimulatedDisk(machine))
        rig.send(PLAIN, [{"k": 1, "v": 1}])
        machine.faults[machine.operations + 1 + seed % 15] = "crash"
        with pytest.raises(Crash):
            rig.tick()
        machine.reboot(power_cut=False)
        shown = read_manifest(disk).epoch
        machine.reboot(power_cut=True)
        taken_back += read_manifest(disk).epoch < shown
    return taken_back


def test_a_power_cut_cannot_take_back_an_epoch_that_a_reader_has_shown():
    assert epochs_taken_back(None) == 0
    assert epochs_taken_back(READER_SYNC) > 0


def delta_logs_broken(skipped_sync):
    """Kill the writer just after it moves each of two Delta versions in, then cut the power."""

    class DyingDisk(SimulatedDisk):
        def rename(self, source, target):
            super().rename(source, target)
            if target.startswith(f"{PLAIN}/_delta_log/"):
                raise Crash

    broken = 0
    for seed in range(20):
        machine = Machine(Random(seed), skipped_sync)
        rig = Rig(disk := DyingDisk(machine))
        for _ in range(2):
            rig.open()
            rig.send(PLAIN, [{"k": 1, "v": 1}])
            with pytest.raises(Crash):
                rig.settle(20)
        machine.reboot(power_cut=True)
        try:
            named_files(disk, PLAIN)
        except Damaged:
            broken += 1
    return broken


def test_a_delta_version_never_rests_on_one_that_a_power_cut_can_take_back():
    assert delta_logs_broken(None) == 0
    assert delta_logs_broken(DELTA_SYNC) > 0


def test_a_seed_replays_exactly_in_another_process():
    program = (
        "from tests.simulation.world import simulate\n"
        "for m in map(simulate, range(4)): print(m.operations, m.happened, m.random.random())"
    )
    first, second = (
        subprocess.run(
            [sys.executable, "-c", program],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            capture_output=True,
            check=True,
        ).stdout
        for hash_seed in "12"
    )
    assert first == second != b""
