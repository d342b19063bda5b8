"""What `rowgate reload` changes in a running server, and what it refuses."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from store.deployment import Deployment
from store.errors import OperatorError
from store.queue.commands import Reload, send_command
from tests.harness import eventually

CONFIG = """
open_to_localhost = true
epoch_interval = "20ms"
[tables.growing]
key = ["id"]
columns = { id = "int64", size = "int64" }
[tables.fixed]
key = ["k"]
columns = { k = "int64", v = "string", w = "string?" }
[tables.hidden]
key = ["h"]
columns = { h = "int64" }
[tables.aging]
columns = { n = "int64" }
[tables.empty]
columns = { e = "int64" }
[spaces.secret]
"""
ADDED = '[tables.added]\ncolumns = { a = "bool" }\n'


@pytest.fixture(scope="module")
def server(serve_module):
    return serve_module(CONFIG, web=2)


def edited(server, old, new):
    config = server.config_path.read_text()
    assert config.count(old) == 1
    return config.replace(old, new)


def reload(server, config):
    """Do what the command does, without the cost of starting it."""
    running = server.config_path.read_text()
    server.config_path.write_text(config)
    try:
        send_command(
            Deployment(data_dir=server.data_dir, redis_url=server.redis_url), Reload(False)
        )
    except OperatorError:
        server.config_path.write_text(running)
        raise


def rows_of(web, table):
    return web.get(f"/v1/tables/{table}/preview?limit=10000").json["rows"]


def assert_changes_nothing(web, table, rows, method="POST"):
    epoch = web.get("/v1/tables").json["epoch"]
    reply = web.write(table, rows, method)
    assert reply.json == {"written": 0, "replaced": 0, "missing": 0, "epoch": epoch}


def test_a_table_and_an_optional_column_are_added_under_load(server):
    ids, sent, done = count(), [], threading.Event()

    def keep_writing(web):
        while not done.wait(0.01):
            row = {"id": next(ids), "size": 7}
            reply = web.write("growing", [row], visible=False)
            assert reply.status == 200, reply.text
            sent.append(row)

    config = edited(server, 'size = "int64"', 'colour = "string?", size = "int64"') + ADDED
    with ThreadPoolExecutor(4) as threads:
        writing = [threads.submit(keep_writing, web) for web in server.webs * 2]
        try:
            eventually(lambda: sent)
            reloaded, before = server.reload(config), len(sent)
            assert reloaded.returncode == 0, reloaded.stderr
            for web in server.webs:
                assert web.write("added", [{"a": True}]).status == 200
            eventually(lambda: len(sent) > before + 20 or any(each.done() for each in writing))
        finally:
            done.set()
    for each in writing:
        each.result()

    coloured = {"id": -1, "size": 7, "colour": "red"}
    assert server.write("growing", [coloured]).json["written"] == 1
    whole = [coloured, *({"colour": None} | row for row in sorted(sent, key=lambda row: row["id"]))]
    assert server.sql("select * from growing order by id") == whole
    assert_changes_nothing(server, "growing", sent)
    assert_changes_nothing(server.webs[1], "growing", whole, "PUT")
    server.writer.restart()  # the index is now made from segments, some without the column
    assert_changes_nothing(server, "growing", whole, "PUT")


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ('v = "string"', 'v = "int64"', '"v" cannot change from string to int64'),
        ('v = "string", ', "", '"v" cannot be removed'),
        ('w = "string?"', 'w = "string"', '"w" cannot become required'),
        ('w = "string?"', 'w = "string?", x = "bool"', '"x" must be optional'),
        ('key = ["k"]', 'key = ["k", "v"]', "key cannot change"),
        ('key = ["k"]', "", "key cannot change"),
        ('key = ["k"]', 'kee = ["k"]', "kee"),
    ],
)
def test_a_refused_change_gives_its_reason_and_applies_nothing(server, old, new, reason):
    row = {"k": 1, "v": "one", "w": None}
    assert server.write("fixed", [row]).status == 200
    with pytest.raises(OperatorError, match=reason):
        reload(server, edited(server, old, new) + "[spaces.bystander]\n")
    assert server.get("/v1/spaces/bystander").status == 404
    assert_changes_nothing(server, "fixed", [row], "PUT")


def test_a_column_can_become_optional(server):
    server.write("fixed", [{"k": 1, "v": "one"}])
    assert server.write("fixed", [{"k": 2}]).status == 400
    reload(server, edited(server, 'v = "string"', 'v = "string?"'))
    assert server.write("fixed", [{"k": 1, "v": "one"}, {"k": 2}]).json["written"] == 1
    assert [row["v"] for row in rows_of(server, "fixed")] == [None, "one"]


def test_what_leaves_the_config_is_hidden_and_comes_back_whole(server):
    config, event = server.config_path.read_text(), {"event": "seen", "nonce": 1}
    first = server.write("hidden", [{"h": 1}], key="before")
    server.send_events("secret", [event])
    table = '[tables.hidden]\nkey = ["h"]\ncolumns = { h = "int64" }\n'
    reload(server, edited(server, table, "").replace("[spaces.secret]", ""))
    for web in server.webs:
        assert "hidden" not in web.get("/v1/tables").text
        assert web.write("hidden", [{"h": 2}]).status == 404
        assert web.send_events("secret", [event]).status == 404
    assert server.post("/v1/query", json={"sql": "from hidden"}).status == 400

    server.writer.restart()
    assert server.write("fixed", []).status == 200  # the new writer has read the file
    with pytest.raises(OperatorError, match="cannot change from int64 to string"):
        reload(server, config.replace('h = "int64"', 'h = "string"'))
    reload(server, config)
    assert_changes_nothing(server, "hidden", [{"h": 1}], "PUT")
    assert server.write("hidden", [{"h": 1}], key="before").json == first.json
    server.send_events("secret", [event])
    assert server.sql("select count(*) as n from evt_seen", "secret") == [{"n": 1}]


def test_a_reload_that_overtakes_queued_writes_keeps_every_promise(server):
    changed = edited(server, '{ e = "int64" }', '{ e = "string" }')
    changed = changed.replace('h = "int64"', 'more = "bool?", h = "int64"')
    with ThreadPoolExecutor(3) as threads:
        server.writer.pause()
        try:
            assert server.send_events("secret", [{"event": "late"}], visible=False).status == 200
            fitting = threads.submit(server.write, "hidden", [{"h": 3}])
            unfitting = threads.submit(server.write, "empty", [{"e": 1}])
            reloading = threads.submit(reload, server, changed.replace("[spaces.secret]", ""))
            eventually(lambda: server.redis.llen("rowgate:queue") == 3)
            eventually(lambda: server.redis.llen("rowgate:commands") == 1)
        finally:
            server.writer.resume()
    reloading.result()
    assert fitting.result().json["written"] == 1
    assert_changes_nothing(server, "hidden", [{"h": 3}])
    assert (unfitting.result().status, rows_of(server, "empty")) == (503, [])
    reload(server, changed)
    assert server.sql("select count(*) as n from evt_late", "secret") == [{"n": 1}]


def test_an_expiry_that_would_delete_rows_needs_yes(server):
    server.write("aging", [{"n": 1}])
    reload(server, edited(server, "[tables.aging]", '[tables.aging]\nexpire_after = "1d"'))
    config = edited(server, '"1d"', '"1ms"')
    refused = server.reload(config)
    assert refused.returncode == 1
    assert "tables/aging" in refused.stderr and "--yes" in refused.stderr
    server.writer.restart()  # nor does a start with that file count as a yes
    server.write("aging", [{"n": 2}])
    assert "--yes" in server.writer.log.rpartition("command refused")[2].partition("\n")[2]
    assert rows_of(server, "aging") == [{"n": 2}, {"n": 1}]

    assert server.reload(config, "--yes").returncode == 0
    eventually(lambda: rows_of(server, "aging") == [])
