"""Jobs may die, run twice or finish late, and anything may happen while they run."""

from itertools import permutations
from random import Random

import pytest
from msgspec.structs import replace

from store.catalog import SpaceConfig, TableConfig
from store.errors import ConfigError
from store.schema import Column, Schema
from store.upkeep.jobs import Expire, Merge
from store.upkeep.tidy import BACKUP_LOCK
from tests.rig import COLUMNS, CONFIG, KEYED, PLAIN, SPACE, Rig
from tests.simulation.disk import Machine, SimulatedDisk

VIEW = f"{SPACE}/evt_a"
WIDER = replace(
    CONFIG, tables={"keyed": TableConfig(Schema((*COLUMNS, Column("note", "string")), ("k",)))}
)
EXPIRING = replace(
    CONFIG,
    tables={"plain": TableConfig(Schema(COLUMNS), expire_after_s=100)},
    spaces={"app": SpaceConfig(expire_after_s=100)},
)


def in_memory(config=CONFIG):
    return Rig(SimulatedDisk(Machine(Random(0))), config)


def ready_to_merge(rig):
    for number in range(16):
        rig.send(KEYED, [{"k": number, "v": 0}, {"k": number + 100, "v": 0}])
        rig.tick()
    return {key: 0 for number in range(16) for key in (number, number + 100)}


def pairs(rig):
    return sorted((row["k"], row["v"]) for row in rig.rows(KEYED))


def parquet_files(rig, path):
    return {file for file in rig.disk.walk(path) if file.count("/") == 2 and ".parquet" in file}


def race(rig, expected, kind):
    match kind:
        case "delete":
            rig.send(KEYED, [{"k": 3}], "delete")
            del expected[3]
        case "empty a segment":
            rig.send(KEYED, [{"k": 3}, {"k": 103}], "delete")
            del expected[3], expected[103]
        case "upsert":
            rig.send(KEYED, [{"k": 3, "v": 1}])
            expected[3] = 1
        case "put":
            rig.send(KEYED, [{"k": 3, "v": 0}, {"k": 50, "v": 1}], "replace")
            expected.clear()
            expected |= {3: 0, 50: 1}
        case "reload":
            rig.reload(WIDER)
        case "restart":
            rig.open()


@pytest.mark.parametrize(
    "kind", ["delete", "empty a segment", "upsert", "put", "reload", "restart"]
)
def test_no_order_of_a_merge_and_a_write_changes_the_rows(kind):
    for order in permutations(["run", "propose", "race", "commit"]):
        if order.index("propose") < order.index("run"):
            continue
        rig = in_memory()
        expected, job = ready_to_merge(rig), rig.take_job(Merge)
        for step in order:
            match step:
                case "run":
                    proposal = rig.run(job)
                case "propose":
                    rig.upkeep.accept(proposal)
                case "race":
                    race(rig, expected, kind)
                case "commit":
                    rig.tick()
        rig.tick()
        assert pairs(rig) == sorted(expected.items()), order
        rig.upkeep.accept(rig.run(job))  # a second run, late
        rig.settle(3)
        rig.open()
        assert pairs(rig) == sorted(expected.items()), order
        resent = [{"k": key, "v": value} for key, value in expected.items()]
        assert rig.send(KEYED, resent).outcome.written == 0


def test_a_merge_makes_no_epoch_and_its_inputs_outlast_any_query():
    rig = in_memory()
    ready_to_merge(rig)
    epoch, inputs = rig.manifest.epoch, parquet_files(rig, KEYED)
    rig.settle(55)
    assert (rig.manifest.epoch, len(rig.manifest.tables[KEYED].segments)) == (epoch, 1)
    assert inputs < parquet_files(rig, KEYED)
    rig.settle(700, step_s=20)
    assert len(parquet_files(rig, KEYED)) == 1


def test_a_dead_job_is_planned_again_and_its_leftovers_go():
    rig = in_memory()
    expected = ready_to_merge(rig)
    too_late = rig.run(rig.take_job(Merge))
    rig.tick(11)
    assert rig.upkeep.behind()
    rig.jobs.clear()
    rig.upkeep.note_alive(set())
    rig.settle(1200, step_s=20)
    rig.upkeep.accept(too_late)
    rig.tick()
    assert not rig.upkeep.behind()
    assert len(parquet_files(rig, KEYED)) == 1
    assert pairs(rig) == sorted(expected.items())


def test_an_open_job_keeps_its_files_however_long_it_takes():
    rig = in_memory()
    expected = ready_to_merge(rig)
    proposal = rig.run(rig.take_job(Merge))
    rig.settle(3000, step_s=100)
    rig.upkeep.accept(proposal)
    rig.tick()
    assert len(rig.manifest.tables[KEYED].segments) == 1
    assert pairs(rig) == sorted(expected.items())


def test_nothing_is_removed_under_a_backup(rig):
    ready_to_merge(rig)
    with rig.disk.lock(BACKUP_LOCK, shared=True, wait=True):
        before = {*rig.disk.walk("log"), *rig.disk.walk("checkpoints"), *parquet_files(rig, KEYED)}
        rig.settle(1000, step_s=100)
        assert all((rig.disk.root / file).exists() for file in before)
    rig.settle(1000, step_s=100)
    assert len(parquet_files(rig, KEYED)) == 1


def test_a_deleted_row_leaves_the_disk_within_purge_after_and_the_graces():
    rig = in_memory()
    rig.send(KEYED, [{"k": number, "v": 0} for number in range(100)])
    rig.settle(10)
    [holder] = parquet_files(rig, KEYED)
    rig.send(KEYED, [{"k": 1}], "delete")
    rig.tick()
    rig.settle(23 * 3600, step_s=3600)
    assert parquet_files(rig, KEYED) == {holder}
    rig.settle(3600 + 720, step_s=10)
    assert holder not in parquet_files(rig, KEYED)
    assert rig.manifest.tables[KEYED].segments[0].row_count == 99


def test_expiry_takes_only_old_rows_and_frees_their_usage():
    rig = in_memory(EXPIRING)
    for value in (1, 2):
        rig.send(PLAIN, [{"k": 0, "v": value}])
        rig.send(SPACE, [{"event": "a"}, {"event": "a", "nonce": value}, {"garbage": value}])
        rig.settle(55)
    assert rig.rows(PLAIN) == [{"k": 0, "v": 2}]
    assert [row["_nonce"] for row in rig.rows(VIEW)] == [None, "2"]
    rig.settle(55)
    assert rig.writer.state.usage_bytes[SPACE] == 0
    rig.settle(720, step_s=10)
    assert not any(".parquet" in file for file in rig.disk.walk(SPACE) if "_delta_log" not in file)


def test_an_event_sent_again_while_its_expiry_is_under_way_stays():
    rig = in_memory(EXPIRING)
    rig.send(SPACE, [{"event": "a", "nonce": 1}])
    rig.tick()
    usage_bytes = rig.writer.state.usage_bytes[SPACE]
    rig.tick(101)
    proposal = rig.run(rig.take_job(Expire))
    rig.send(SPACE, [{"event": "a", "nonce": 1}])
    rig.upkeep.accept(proposal)
    rig.tick()
    assert len(rig.rows(VIEW)) == 1
    assert rig.writer.state.usage_bytes[SPACE] == usage_bytes


def test_a_reload_that_lifts_expiry_overtakes_a_running_job():
    rig = in_memory(EXPIRING)
    rig.send(PLAIN, [{"k": 0, "v": 1}])
    rig.tick()
    rig.tick(101)
    proposal = rig.run(rig.take_job(Expire))
    rig.reload(CONFIG)
    rig.upkeep.accept(proposal)
    rig.settle(5)
    assert len(rig.rows(PLAIN)) == 1


def test_an_expiry_that_would_delete_rows_needs_a_yes_even_across_a_restart():
    rig = in_memory()
    rig.send(PLAIN, [{"k": 0, "v": 1}])
    rig.tick(200)
    with pytest.raises(ConfigError, match="--yes"):
        rig.reload(EXPIRING)
    rig.config = EXPIRING
    rig.open()
    rig.settle(20)
    assert len(rig.rows(PLAIN)) == 1
    rig.reload(EXPIRING, yes=True)
    rig.settle(5)
    assert rig.rows(PLAIN) == []


def test_a_leftover_whose_random_name_looks_like_an_epoch_is_removed():
    rig = in_memory()
    rig.disk.create("staging/j1-2/e123456789012345-00000000000000000000.json", [b"{}"])
    rig.settle(2000, step_s=100)
    assert rig.disk.walk("staging") == {}
