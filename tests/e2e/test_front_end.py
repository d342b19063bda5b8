"""A front-end's life: Redis that changes or goes away, metrics of several processes, SIGTERM."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import eventually
from tests.harness.process_table import children, survivors

CONFIG = """
open_to_localhost = true
epoch_interval = "20ms"
tables.notes.columns = { label = "string" }
spaces.site = {}
"""
ZEROS = {"appendedLines": 0, "appendedBytes": 0}


@pytest.fixture(scope="module")
def server(serve_module):
    return serve_module(CONFIG, web=2, workers=0)


@pytest.fixture
def stalled(server):
    """Pause the writer. Give a function that starts a request and waits until it is queued."""
    server.wait_ready()
    eventually(lambda: server.redis.llen("rowgate:queue") == 0)
    with ThreadPoolExecutor(2) as pool:

        def start(send, *arguments, **options):
            depth = server.redis.llen("rowgate:queue")
            sent = pool.submit(send, *arguments, visible=False, **options)
            eventually(lambda: server.redis.llen("rowgate:queue") > depth)
            return sent

        server.writer.pause()
        yield start
        server.writer.resume()


def test_metrics_count_the_requests_of_every_process(server):
    def sample(web, name, **labels):
        families = text_string_to_metric_families(web.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        return sum(s.value for s in samples if (s.name, s.labels) == (f"rowgate_{name}", labels))

    for web in server.webs * 3:
        assert web.write("notes", [{"label": "a"}, {"label": "b"}]).status == 200
        assert web.get("/nowhere").status == 404
    for web in server.webs:
        refusals = {"listener": "main", "status": "404"}
        eventually(lambda web=web, of=refusals: sample(web, "requests_total", **of) == 6)
        eventually(lambda web=web: sample(web, "rows_total") == 12)


def test_only_early_replies_touch_the_append_only_file(server, stalled):
    def synced_bytes():
        return server.redis.info("persistence")["aof_current_size"]

    before = synced_bytes()
    waiting = stalled(server.send_events, "site", [{"event": "keyed"}], key="k")
    assert synced_bytes() == before
    assert server.send_events("site", [{"event": "early"}], visible=False).json == ZEROS
    assert synced_bytes() > before
    assert not waiting.done()
    server.writer.resume()
    assert waiting.result().json == ZEROS


def test_losing_a_queued_batch_is_a_504_and_the_retry_lands_once(server, stalled):
    row = [{"label": "flushed"}]
    sent = stalled(server.write, "notes", row, key="flushed")
    server.redis.flushall()
    assert server.get("/v1/tables").status == 200  # the front-end keeps its config
    server.writer.resume()
    assert (sent.result().status, sent.result().headers["Retry-After"]) == (504, "1")
    assert server.write("notes", row, key="flushed").status == 200
    assert server.sql("select label from notes where label = 'flushed'") == row


def test_without_redis_writes_get_503_or_504_and_reads_go_on(server, stalled):
    sent = stalled(server.write, "notes", [{"label": "in flight"}])
    server.redis_server.kill()
    try:
        assert sent.result().status == 504
        assert server.write("notes", []).json["error"] == "redis_unavailable"
        statuses = [server.get(path).status for path in ("/readyz", "/healthz", "/v1/tables")]
        assert statuses == [503, 200, 200]
        assert "rowgate_redis_up 0" in server.get("/metrics").text
    finally:
        server.redis_server.start()
    server.writer.resume()
    server.wait_ready()
    server.redis.script_flush()
    assert server.write("notes", [{"label": "back"}]).status == 200


def test_processes_leave_when_their_gunicorn_is_killed(server):
    web = server.webs[1]
    orphans = children(web.pid)
    os.kill(web.pid, signal.SIGKILL)
    web.wait()
    eventually(lambda: not survivors(orphans))
    assert orphans
    web.start()


def test_sigterm_finishes_the_requests_in_flight(server, stalled):
    web = server.webs[1]
    sent = stalled(web.write, "notes", [{"label": "last"}])
    os.kill(web.pid, signal.SIGTERM)
    eventually(lambda: not web.ready())
    server.writer.resume()
    assert sent.result().json["written"] == 1
    assert web.wait() == 0
