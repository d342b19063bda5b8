"""An idempotency key gives the first reply again, and a 200 is kept, whatever has crashed."""

from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from store.disk import LocalDisk
from store.write.log import log_files
from tests.harness import eventually, sha256

CONFIG = f"""
epoch_interval = "20ms"
[tables.first]
columns = {{ tag = "string" }}
[tables.second]
key = ["tag"]
columns = {{ tag = "string" }}
[spaces.first]
[spaces.tiny]
storage_limit = "10B"
[credentials.main]
token_sha256 = "{sha256("main")}"
tables = ["*"]
spaces = ["*"]
operations = ["write", "delete", "read", "monitor"]
[credentials.other]
token_sha256 = "{sha256("other")}"
tables = ["*"]
"""
MISMATCH_LOGGED = "idempotency key reused"


@pytest.fixture(scope="module")
def server(serve_module):
    return serve_module(CONFIG, web=2, workers=0, token="main")


def copies(server, tag, table="first"):
    rows = server.get(f"/v1/tables/{table}/preview?limit=1000").json["rows"]
    return rows.count({"tag": tag})


def marks(reply):
    assert reply.status == 200, reply.text
    return {name for name in ("Replayed", "Mismatch") if reply.headers[f"Idempotent-{name}"]}


def queued(server, count):
    eventually(lambda: server.redis.llen("rowgate:queue") == count)


def test_a_key_outlives_kill_9_of_the_writer(server):
    first = server.write("first", [{"tag": "killed"}], key="killed", visible=False)
    server.writer.restart()
    again = server.webs[1].write("first", [{"tag": "killed"}], key="killed")
    assert (marks(first), marks(again), again.json) == (set(), {"Replayed"}, first.json)
    assert copies(server, "killed") == 1


def test_a_key_outlives_the_log_that_held_it(server):
    first = server.write("first", [{"tag": "trimmed"}], key="trimmed")
    assert server.writer.stop() == 0
    assert not any(log_files(LocalDisk(server.data_dir)).values())
    server.redis.flushall()
    server.start()
    again = server.write("first", [{"tag": "trimmed"}], key="trimmed")
    assert (marks(again), again.json) == ({"Replayed"}, first.json)
    assert copies(server, "trimmed") == 1


def test_retries_that_race_through_two_front_ends_land_once(server):
    with ThreadPoolExecutor(6) as threads:
        server.writer.pause()
        try:
            sending = [
                threads.submit(web.write, "first", [{"tag": "race"}], key="race")
                for web in server.webs * 3
            ]
            queued(server, 6)
        finally:
            server.writer.resume()
    replies = [each.result() for each in sending]
    assert sorted(map(marks, replies)) == [set()] + [{"Replayed"}] * 5
    assert len({reply.body for reply in replies}) == 1
    assert copies(server, "race") == 1


def test_another_body_or_method_gets_the_first_reply_and_is_reported(server):
    logged = server.writer.log.count(MISMATCH_LOGGED)
    first = server.write("second", [{"tag": "kept"}], key="reused")
    for method, tag in [("POST", "ignored"), ("DELETE", "kept")]:
        again = server.write("second", [{"tag": tag}], method, key="reused")
        assert (marks(again), again.json) == ({"Replayed", "Mismatch"}, first.json)
    assert (copies(server, "kept", "second"), copies(server, "ignored", "second")) == (1, 0)
    assert server.writer.log.count(MISMATCH_LOGGED) == logged + 2
    eventually(lambda: "rowgate_idempotent_mismatches_total 2" in server.get("/metrics").text)


def test_a_key_belongs_to_one_credential_and_one_table_or_space(server):
    rows = [{"tag": "scoped"}]
    for expected in (set(), {"Replayed"}):
        replies = [
            server.write("first", rows, key="scoped"),
            server.write("first", rows, key="scoped", token="other"),
            server.write("second", rows, key="scoped"),
            server.send_events("first", [{"event": "scoped"}], key="scoped"),
        ]
        assert list(map(marks, replies)) == [expected] * 4
    assert (copies(server, "scoped"), copies(server, "scoped", "second")) == (2, 1)


def test_a_refusal_leaves_its_key_unused(server):
    assert server.write("first", [{"tag": 1}], key="mended").status == 400
    assert marks(server.write("first", [{"tag": "mended"}], key="mended")) == set()
    assert copies(server, "mended") == 1


def test_a_known_key_is_replayed_ahead_of_a_402(server):
    first = server.send_events("tiny", [{"event": "fills_it"}], key="fills")
    assert server.send_events("tiny", [{"event": "fills_it"}], key="new").status == 402
    again = server.send_events("tiny", [{"event": "fills_it"}], key="fills")
    assert (marks(again), again.json) == ({"Replayed"}, first.json)


def fire(web, name, number):
    return web.send_events("first", [{"event": name, "properties": {"n": number}}], visible=False)


def numbers(server, name):
    eventually(lambda: server.send_events("first", [{"event": "barrier"}]).status == 200)
    return [row["n"] for row in server.sql(f"select n from evt_{name} order by n", "first")]


@pytest.mark.parametrize("victims", [["writer"], ["redis_server"], ["writer", "redis_server"]])
def test_fire_and_forget_events_are_there_once_after_kill_9(server, victims):
    name = "_".join(victims)
    for number in range(20):
        if number == 10:  # the rest are in Redis alone
            server.writer.pause()
        reply = fire(server.webs[number % 2], name, number)
        assert reply.json == {"appendedLines": 0, "appendedBytes": 0}
    for victim in victims:
        getattr(server, victim).kill()
    server.writer.resume()
    server.start()
    assert numbers(server, name) == list(range(20))


def test_with_a_redis_that_keeps_nothing_a_200_waits_for_the_log(serve):
    server = serve(CONFIG, workers=0, token="main", redis_options={"appendonly": "no"})
    for number in range(10):
        assert fire(server, "kept", number).json == {"appendedLines": 0, "appendedBytes": 0}
    server.writer.kill()
    with ThreadPoolExecutor(1) as thread:
        unlogged = thread.submit(fire, server, "kept", 10)
        queued(server, 1)
        server.redis_server.kill()
    assert unlogged.result().status == 504
    server.start()
    assert numbers(server, "kept") == list(range(10))


def test_a_new_writer_drains_a_redis_that_is_out_of_memory(server):
    server.writer.kill()
    event = {"event": "heavy", "properties": {"n": 0, "text": Random(0).randbytes(50_000).hex()}}
    for _ in range(40):
        assert server.send_events("first", [event], visible=False).status == 200
    server.redis.config_set("maxmemory", server.redis.info("memory")["used_memory"] - 2_000_000)
    try:
        assert server.write("first", [{"tag": "no room"}]).status == 503
        server.writer.start()
        eventually(lambda: server.redis.llen("rowgate:queue") == 0, timeout_s=15)
    finally:
        server.redis.config_set("maxmemory", 0)
    assert numbers(server, "heavy") == [0] * 40
