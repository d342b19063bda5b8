"""Data directories that earlier versions left behind. Never make one of them again."""

import json
import shutil
from pathlib import Path

import pytest

from store.config.load import load_config
from store.disk import LocalDisk
from store.envelope import FORMAT
from store.manifest import read_manifest
from tests.delta_readers import assert_engines_read, served_rows
from tests.harness import eventually
from tests.rig import HandClock, Rig
from tests.stored.make import contents, sale, thing

FORMATS = range(1, FORMAT + 1)


def copy_sample(number, data_dir):
    sample = Path(__file__).with_name(f"format-{number}")
    shutil.copytree(sample / "data", data_dir)
    return sample / "rowgate.toml", json.loads((sample / "expected.json").read_text())


@pytest.mark.parametrize("number", FORMATS)
def test_a_stored_directory_opens_whole_and_takes_more(serve, number):
    server = serve(start=False)
    config_path, expected = copy_sample(number, server.data_dir)
    shutil.copy(config_path, server.config_path)
    assert server.run("verify").returncode == 0
    assert "spaces/app/evt_visit" not in read_manifest(LocalDisk(server.data_dir)).tables
    server.start()
    assert contents(server) == expected["contents"]

    # Stored keys, values and nonces are still recognised.
    reply = server.write("things", [thing(0), thing(4, small=4)]).json
    assert (reply["written"], reply["replaced"]) == (1, 1)
    server.send_events("app", [sale(0, price=100), sale(2, price=200)])
    sales = server.sql("select price from app.evt_sale where _nonce in ('0', '2') order by 1")
    assert sales == [{"price": 100}, {"price": 200}]

    def delta_has_caught_up():
        try:
            assert_engines_read(server.data_dir / "tables/things", served_rows(server, "things"))
        except AssertionError:
            return False
        return True

    eventually(delta_has_caught_up)


@pytest.mark.parametrize("number", FORMATS)
def test_stored_idempotency_keys_give_their_first_replies(tmp_path, number):
    config_path, expected = copy_sample(number, tmp_path / "data")
    disk, clock = LocalDisk(tmp_path / "data"), HandClock()
    clock.wall_us = read_manifest(disk).tables["tables/things"].segments[0].newest_us
    rig = Rig(disk, load_config(config_path), clock)
    for key, first in expected["replies"].items():
        outcome = rig.send("tables/things", [thing(99)], key=key).outcome
        assert {name: getattr(outcome, name) for name in first} == first
    rig.close()
