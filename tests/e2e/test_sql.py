"""SQL through real processes, while rows are being written."""

from concurrent.futures import ThreadPoolExecutor
from itertools import count
from threading import Event

import pytest

from tests.harness.processes import eventually
from tests.harness.server import sha256

CONFIG = f"""
epoch_interval = "20ms"

[tables.upserted]
key = ["id"]
columns = {{ id = "int64", version = "int64" }}

[tables.replaced]
key = ["id"]
columns = {{ id = "int64", version = "int64" }}

[tables.prices]
key = ["id"]
columns = {{ id = "int64", amount = "decimal(12,2)", at = "timestamp", note = "string?" }}

[tables.log]
columns = {{ n = "int64" }}

[spaces.my-app]
[spaces.other]

[credentials.all]
token_sha256 = "{sha256("all")}"
tables = ["*"]
spaces = ["*"]
operations = ["write", "delete", "replace", "read"]

[credentials.narrow]
token_sha256 = "{sha256("narrow")}"
tables = ["log"]
spaces = ["other"]
operations = ["read"]
"""
ROWS = 200


@pytest.fixture(scope="module")
def server(serve_module):
    return serve_module(CONFIG, token="all")


def test_a_join_sees_one_epoch_while_upserts_and_puts_run(server):
    def write(version, visible):
        rows = [{"id": id_, "version": version} for id_ in range(ROWS)]
        assert server.write("upserted", rows, visible=visible).status == 200
        shifted = [row | {"id": row["id"] + version % 2} for row in rows]
        assert server.write("replaced", shifted, "PUT", visible=visible).status == 200

    def keep_writing():
        for version in count(1):
            write(version, visible=False)
            if done.is_set():
                return

    sql = """
        select count(u.id) upserted, count(r.id) replaced,
            list(distinct u.version) filter (u.id is not null) as first,
            list(distinct r.version) filter (r.id is not null) as second
        from upserted u full join replaced r using (id)
    """
    write(0, visible=True)
    done, seen = Event(), {}
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(keep_writing)
        try:
            while len(seen) < 30 and not writing.done():
                reply = server.post("/v1/query", json={"sql": sql}).json
                assert "error" not in reply
                (row,) = reply["rows"]
                assert (row["upserted"], row["replaced"]) == (ROWS, ROWS)
                (first,), (second,) = row["first"], row["second"]
                assert first - second in (0, 1)  # the order in which they were written
                assert seen.setdefault(reply["epoch"], row) == row
        finally:
            done.set()
        writing.result()
    assert list(seen) == sorted(seen)


def test_a_preview_posted_back_changes_nothing(server):
    rows = [{"id": 2**63 - n, "amount": 64.5, "at": "2027-01-04T09:30:00+01:00"} for n in (1, 2)]
    server.write("prices", rows)
    newest = server.get("/v1/tables/prices/preview").json["rows"]
    spelled = {"id": 2**63 - 2, "amount": "64.50", "at": "2027-01-04T08:30:00Z", "note": None}
    assert newest[0] == spelled
    assert server.write("prices", newest).json["written"] == 0


def test_events_come_back_as_sent_and_only_to_those_who_may_read_them(server):
    sent = [{"n": 1, "time": "noon"}, {"n": "one"}, {"n": 1.5}]
    for properties in sent:
        server.send_events("my-app", [{"event": "tick", "properties": properties}])
    server.send_events("my-app", "garbage")
    rows = server.sql("select properties from all_events order by _received_at", "my-app")
    assert [row["properties"] for row in rows] == sent
    assert server.sql('select raw from "my-app".all_errors') == [{"raw": "garbage"}]

    listed = server.sql("select schema, name from (show all tables)", token="narrow")
    assert {row["schema"] for row in listed} == {"main", "other"}
    for query, status in [({"space": "my-app"}, 403), ({"space": "none"}, 404), ({}, 400)]:
        query["sql"] = 'from "my-app".evt_tick'
        assert server.post("/v1/query", json=query, token="narrow").status == status


def test_a_runaway_query_gets_a_400_while_writes_go_on(server):
    # This comes last, since it leaves the server with a short time limit.
    def time_limit_applies():
        return server.post("/v1/query", json=sleep).status == 400

    sleep = {"sql": "select sleep_ms(1100)"}
    endless = {"sql": "select count(*) from range(1000000000000000)"}
    server.reload(CONFIG + '[query]\ntimeout = "1s"')
    eventually(time_limit_applies)
    with ThreadPoolExecutor() as pool:
        runaway = pool.submit(server.post, "/v1/query", json=endless)
        written = 0
        while not runaway.done():
            assert server.write("log", [{"n": written}]).status == 200
            written += 1
    assert (runaway.result().status, runaway.result().json["error"]) == (400, "query_timeout")
    assert written > 1
    assert server.get("/v1/tables/log").json["rows"] == written
