import pytest
from msgspec.structs import replace

from store.catalog import TableConfig
from store.parcel import Delivery
from store.schema import Column, Schema
from store.write.ledger import KEYS_MAX
from store.write.log import log_files
from tests.rig import CONFIG, KEYED, PLAIN, SPACE

ROW = {"k": 1, "v": 1}


def test_a_key_outlives_the_log_that_held_it(rig):
    first = rig.send(PLAIN, [ROW], key="once")
    rig.settle(120, step_s=30)
    assert list(log_files(rig.disk).values()) == [False]
    rig.open()
    again = rig.send(PLAIN, [ROW], key="once")
    assert (again.verdict, again.outcome) == ("replayed", first.outcome)
    assert rig.rows(PLAIN) == [ROW]


def test_a_key_expires_after_24_hours(rig):
    rig.send(PLAIN, [ROW], key="daily")
    rig.tick(24 * 3600 - 1)
    rig.open()
    assert rig.send(PLAIN, [ROW], key="daily").verdict == "replayed"
    rig.clock.advance(1)
    assert rig.send(PLAIN, [ROW], key="daily").verdict == "applied"
    assert rig.send(PLAIN, [ROW], key="daily").verdict == "replayed"


def test_each_credential_keeps_its_newest_100_000_keys(rig):
    rig.send(PLAIN, [], key="0", credential="quiet")
    keys = list(map(str, range(KEYS_MAX + 1)))
    rig.writer.write([rig.delivery(PLAIN, "write", [[]] * len(keys), keys, "busy")])
    rig.open()
    assert KEYS_MAX == 100_000
    assert rig.send(PLAIN, [], key="1", credential="busy").verdict == "replayed"
    assert rig.send(PLAIN, [], key="0", credential="quiet").verdict == "replayed"
    assert rig.send(PLAIN, [], key="0", credential="busy").verdict == "applied"


def test_a_key_belongs_to_one_table_and_credential(rig):
    assert rig.send(PLAIN, [ROW], key="k").verdict == "applied"
    assert rig.send(KEYED, [ROW], key="k").verdict == "applied"
    assert rig.send(PLAIN, [ROW], key="k", credential="other").verdict == "applied"
    assert rig.send(PLAIN, [ROW, ROW], key="k").verdict == "mismatched"


@pytest.mark.parametrize("restart", [False, True])
def test_a_dropped_table_takes_its_keys_with_it(rig, restart):
    rig.send(PLAIN, [ROW], key="k")
    rig.send(KEYED, [ROW], key="k")
    rig.reload(replace(CONFIG, tables={"keyed": CONFIG.tables["keyed"]}))
    rig.upkeep.erase(rig.writer.drop("plain"))
    rig.settle(2)
    rig.reload(CONFIG)
    if restart:
        rig.open()
    assert rig.send(PLAIN, [ROW], key="k").verdict == "applied"
    assert rig.send(KEYED, [ROW], key="k").verdict == "replayed"


def test_a_parcel_delivered_again_long_after_is_not_applied(rig):
    old = rig.delivery(PLAIN, "write", [[ROW]])
    rig.writer.write([old])
    rig.writer.write([rig.delivery(PLAIN, "write", [[]]) for _ in range(200)])
    rig.open()
    assert rig.writer.write([old])[0][0].verdict == "forgotten"
    rig.tick()
    assert rig.rows(PLAIN) == [ROW]


def test_a_batch_overtaken_by_another_schema_is_refused_and_keeps_its_key(rig):
    queued = rig.delivery(PLAIN, "write", [[ROW]], ["k"])
    other = TableConfig(Schema((Column("v", "string"),)))
    rig.reload(replace(CONFIG, tables={"plain": other}))
    assert rig.writer.write([queued])[0][0].verdict == "stale"
    assert rig.send(PLAIN, [{"v": "text"}], key="k").verdict == "applied"


def test_queued_events_land_though_a_reload_has_hidden_their_space(rig):
    queued = rig.delivery(SPACE, "events", [[{"event": "a"}]])
    rig.reload(replace(CONFIG, spaces={}))
    rig.open()
    assert rig.writer.write([queued])[0][0].verdict == "applied"


def test_an_unreadable_parcel_harms_no_neighbour_and_is_kept_if_it_had_a_200(rig):
    broken = Delivery("b", 1, [0], True, b"not a parcel")
    replies = rig.writer.write([broken, rig.delivery(PLAIN, "write", [[ROW]])])
    assert [own[0].verdict for own in replies] == ["unreadable", "applied"]
    assert rig.disk.read("rejected/b-1.parcel") == b"not a parcel"
