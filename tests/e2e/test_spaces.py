import json
import random
from datetime import datetime

import pytest

from tests.event_model import ModelSpace, comparable, random_body, random_cuts, random_lines
from tests.harness import eventually, sha256

SPACES = ["random-0", "random-1", "ours", "theirs", "tracked", "wide", "crash", "keyed"]
CONFIG = f"""
epoch_interval = "50ms"
trusted_proxies = ["127.0.0.1"]
{"".join(f"[spaces.{name}]{chr(10)}" for name in SPACES)}
[spaces.small]
storage_limit = "100B"

[credentials.admin]
token_sha256 = "{sha256("admin")}"
spaces = ["*"]
operations = ["write", "delete", "read"]

[credentials.tenant]
token_sha256 = "{sha256("tenant")}"
spaces = ["ours"]
operations = ["write", "read"]
"""


@pytest.fixture(scope="module")
def server(serve_module):
    return serve_module(CONFIG, web=2, token="admin")


def append(listener, space, body, query="", **options):
    return listener.post(f"/v1/Spaces/AppendRecords?spaceName={space}&{query}", body, **options)


def views(server, space):
    return {view["name"]: view for view in server.get(f"/v1/spaces/{space}").json["views"]}


def read_view(server, space, view):
    rows = server.sql(f"select * from {view}", space)
    floats = [x["name"] for x in views(server, space)[view]["columns"] if x["type"] == "float64"]
    for row in rows:
        row |= {name: datetime.fromisoformat(row[name]) for name in ("time", "_received_at")}
        row |= {name: float(row[name]) for name in floats if row[name] is not None}
    return rows


def unordered(rows):
    return sorted(json.dumps(row, sort_keys=True) for row in comparable(rows))


def send_random_lines(server, chance, space, model):
    for lines in random_cuts(chance, random_lines(chance, 100)):
        garbage_before = len(model.garbage)
        for line in lines:
            model.take(line)
        body = random_body(chance, lines)
        reply = append(chance.choice(server.webs), space, body, "fireAndForget=false")
        assert reply.json == {"appendedLines": len(lines), "appendedBytes": len(body)}
        assert int(reply.headers["rowgate-garbage-lines"]) == len(model.garbage) - garbage_before


def assert_holds(server, space, model):
    model.garbage.append(b"last")
    assert server.send_events(space, "last").status == 200
    listed = views(server, space)
    assert {name for name in listed if name.startswith("evt_")} == {f"evt_{x}" for x in model.rows}
    assert server.get(f"/v1/spaces/{space}").json["usedBytes"] == model.usage_bytes()
    raw = [row["raw"] for row in server.sql("select raw from all_errors", space)]
    assert sorted(raw) == sorted(model.raw_garbage())
    for event in model.rows:
        columns = listed[f"evt_{event}"]["columns"][4:]
        assert [(x["name"], x["type"], x["reference"]) for x in columns] == model.described(event)
        found = read_view(server, space, f"evt_{event}")
        assert unordered(found) == unordered(model.expected_rows(event))
    spanned = server.sql("select count(*) as n from all_events", space)
    assert spanned == [{"n": sum(map(len, model.rows.values()))}]


def test_every_line_lands_in_one_place_across_front_ends_and_a_restart(server):
    chance = random.Random(1)
    models = {space: ModelSpace() for space in SPACES[:2]}
    for space, model in models.items():
        send_random_lines(server, chance, space, model)
    server.writer.restart()
    server.wait_ready()
    for space, model in models.items():
        send_random_lines(server, chance, space, model)
        assert_holds(server, space, model)


def test_fire_and_forget_events_outlive_the_writer_and_redis_together(server):
    server.writer.pause()
    for number in range(10):
        event = json.dumps({"event": "a", "properties": {"n": number}})
        reply = append(server.webs[number % 2], "crash", event)
        assert reply.json == {"appendedLines": 0, "appendedBytes": 0}
    server.writer.kill()
    server.redis_server.kill()
    server.start()
    eventually(lambda: server.send_events("crash", [{"event": "b"}], key="end").status == 200)
    assert server.sql("select list(n order by n) as n from evt_a", "crash") == [{"n": [*range(10)]}]


def test_no_token_query_or_nonce_reaches_into_another_space(server):
    for space in ("theirs", "ours"):
        server.send_events(space, [{"event": "a", "nonce": 1, "properties": {space: 1}}])
    tenant = {"token": "tenant"}
    assert server.send_events("theirs", [{"event": "a"}], **tenant).status == 403
    assert server.get("/v1/spaces/theirs", **tenant).status == 403
    assert [x["name"] for x in server.get("/v1/spaces", **tenant).json["spaces"]] == ["ours"]
    for query in (
        {"sql": "select * from evt_a", "space": "theirs"},
        {"sql": "select * from theirs.evt_a", "space": "ours"},
        {"sql": "select * from theirs.all_events"},
    ):
        assert server.post("/v1/query", json=query, **tenant).status in (400, 403)
    [row] = server.sql("select * from evt_a", "ours", **tenant)
    assert list(row)[4:] == ["ours"]
    assert server.sql("select theirs from evt_a", "theirs") == [{"theirs": 1}]


def test_a_retry_through_another_front_end_stores_nothing_twice(server):
    first, again = (web.send_events("keyed", '{"event":"a"}\n?', key="k") for web in server.webs)
    assert again.json == first.json == {"appendedLines": 2, "appendedBytes": 15}
    assert again.headers["idempotent-replayed"] == "true"
    counts = {name: view["rows"] for name, view in views(server, "keyed").items()}
    assert (counts["evt_a"], counts["all_errors"]) == (1, 1)


def test_tracking_adds_the_forwarded_address_and_its_country(server):
    event = json.dumps({"event": "a", "properties": {"country": "mine"}})
    query = "trackIpAddress=true&trackCountry=true&fireAndForget=false"
    append(server, "tracked", event, query, headers={"X-Forwarded-For": "193.0.6.139"})
    rows = server.sql("select ip, country, country__sent from evt_a", "tracked")
    assert rows == [{"ip": "193.0.6.139", "country": "NL", "country__sent": "mine"}]


def test_a_full_space_takes_only_deletions_until_they_make_room(server):
    big = {"event": "a", "nonce": 1, "properties": {"text": "x" * 100}}
    assert server.send_events("small", [big]).status == 200
    for query in ("", "fireAndForget=false"):
        refusal = append(server, "small", '{"event":"a"}', query)
        assert refusal.status == 402
        assert (refusal.json["usedBytes"], refusal.json["limitBytes"]) == (
            len(json.dumps(big)),
            100,
        )
    assert server.send_events("small", [{"event": "a", "nonce": 1, "deleted": True}]).status == 200
    assert server.send_events("small", [{"event": "a"}]).status == 200


def test_a_view_of_1000_sparse_columns_reads_back(server):
    events = [{"event": "a", "properties": {f"c{number}": number}} for number in range(1001)]
    assert server.send_events("wide", events).headers["rowgate-garbage-lines"] == "1"
    totals = server.sql("select count(*) as n, count(c7) as c, max(c999) as m from evt_a", "wide")
    assert totals == [{"n": 1000, "c": 1, "m": 999}]
