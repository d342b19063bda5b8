"""Compaction and expiry by real RQ workers, and a server that has none."""

import subprocess
import sys
from itertools import count

import pytest

from store.upkeep.merge_policy import FAN_IN
from tests.harness import eventually

CONFIG = """
open_to_localhost = true
epoch_interval = "10ms"
publish_interval = "1s"
[tables.counts]
key = ["id"]
columns = { id = "int64", n = "int64" }
[spaces.brief]
storage_limit = "50B"
expire_after = "2s"
"""
EPOCHS = 3 * FAN_IN[0]


@pytest.fixture(scope="module")
def server(serve_module):
    return serve_module(CONFIG, workers=0)


@pytest.fixture
def with_workers(server):
    while len(server.workers) < 2:
        server.add_worker().start()
    eventually(lambda: status(server)["jobs"]["workers"] == 2)
    return server


def status(server):
    return server.get("/v1/status").json


def described(server):
    return server.get("/v1/tables/counts").json


def counts(server):
    rows = server.get("/v1/tables/counts/preview?limit=1000").json["rows"]
    return sorted((row["id"], row["n"]) for row in rows)


def test_upkeep_is_behind_without_a_worker_and_catches_up_in_the_same_epoch(server, request):
    for n in range(EPOCHS):
        reply = server.write("counts", [{"id": n, "n": n}, {"id": -1, "n": n}])
        assert (reply.json["written"], reply.json["replaced"]) == (2, min(n, 1))
    eventually(lambda: status(server)["upkeep_behind"])
    assert status(server)["jobs"]["workers"] == 0
    # A merge that holds this row has been waiting for a worker, and must not bring it back.
    epoch = server.write("counts", [{"id": 0}], "DELETE").json["epoch"]
    expected = [(-1, EPOCHS - 1), *((n, n) for n in range(1, EPOCHS))]
    assert (counts(server), described(server)["segments"]) == (expected, EPOCHS - 1)

    request.getfixturevalue("with_workers")
    eventually(lambda: described(server)["segments"] <= 20 and not status(server)["upkeep_behind"])
    assert counts(server) == expected
    assert server.get("/v1/tables").json["epoch"] == int(server.redis.get("rowgate:epoch")) == epoch
    assert status(server)["jobs"]["failed"] == 0


def test_rq_info_shows_the_workers(with_workers):
    command = [sys.executable, "-m", "rq.cli", "info", "--url", with_workers.redis_url]
    shown = subprocess.check_output(command, text=True)
    assert "rowgate-upkeep" in shown and "2 workers" in shown


def test_expiry_frees_a_space_and_lifts_its_402(with_workers):
    server, events = with_workers, [{"event": "a"}, {"event": "a", "nonce": 1}, {"garbage": True}]
    assert server.send_events("brief", events).status == 200
    refused = server.send_events("brief", events, visible=False)
    assert refused.status == 402 and refused.json["usedBytes"] >= 50

    eventually(lambda: server.get("/v1/spaces/brief").json["usedBytes"] == 0)
    assert {view["rows"] for view in server.get("/v1/spaces/brief").json["views"]} == {0}
    assert server.send_events("brief", events).status == 200
    assert server.get("/v1/spaces/brief").json["usedBytes"] == refused.json["usedBytes"]


def test_workers_are_counted_again_after_redis_is_flushed(with_workers):
    server = with_workers
    server.redis.flushall()
    numbers = count()

    def workers_after_a_write():  # an idle worker speaks to Redis only twice a minute
        server.write("counts", [{"id": 0, "n": next(numbers)}])
        return status(server)["jobs"]["workers"]

    eventually(lambda: workers_after_a_write() == 2)


def test_a_worker_stops_on_sigterm_while_redis_is_away(with_workers):
    with_workers.redis_server.kill()
    try:
        assert [worker.stop() for worker in with_workers.workers] == [0, 0]
    finally:
        with_workers.redis_server.start()
