"""Query processes: their limits, and their lives."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest

from api.query import Queries, queries, turns
from store.catalog import MIB, QueryLimits
from tests.harness.processes import eventually

ENDLESS = "select count(*) from range(1000000000000000)"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def query_processes(parent="self"):
    tasks = Path(f"/proc/{parent}/task").glob("*/children")
    children = [int(child) for task in tasks for child in task.read_text().split()]
    return [child for child in children if is_query_process(child)]


def is_query_process(process_id):
    try:
        return b"api.query.child" in Path(f"/proc/{process_id}/cmdline").read_bytes()
    except OSError:
        return False


@pytest.fixture
def store(store):
    store.queries = Queries()
    yield store
    store.loop.run(store.queries.close())


def test_a_query_is_stopped_at_its_deadline_even_if_duckdb_does_not_listen(store):
    store.limits = QueryLimits(timeout_s=0.5)
    stubborn = "select levenshtein(repeat('a', 900000), repeat('b', 900000))"
    streaming = "from range(1000000000000000) where range < 500000 or hash(range) = 1"
    for sql in (ENDLESS, f"select true {streaming}", stubborn):
        refusal = store.refusal(sql)
        assert (refusal.status, refusal.code) == (400, "query_timeout")


@linux_only
def test_memory_and_results_are_capped_and_the_next_query_has_it_all_again(store):
    store.limits = QueryLimits(memory_bytes=128 * MIB, result_bytes=MIB)
    counted, uncounted = "list(range) from range(100000000)", "length(repeat('x', 500000000))"
    late = "length(repeat('x', if(range = 9999, 500000000, 0))) from range(10000)"
    for sql in (counted, uncounted, late):
        assert store.refusal(f"select {sql}").code == "query_out_of_memory"
    for accept in ("*/*", "application/x-ndjson", "application/vnd.apache.arrow.stream"):
        assert store.refusal("from range(1000000000000)", accept=accept).code == "result_too_large"
    assert store.rows("select count(distinct range) from range(1500000)") == [(1500000,)]
    assert store.rows("select length(repeat('x', 40000000))") == [(40000000,)]


def test_queries_wait_their_turn_for_a_while_and_a_cancelled_one_frees_it(store, monkeypatch):
    store.limits = QueryLimits(concurrency=1)
    store.add("tables/t", {"n": "int64"}, {"n": [1]})
    monkeypatch.setattr(turns, "WAIT_MAX_S", 0.05)
    runaway = store.loop.get_loop().create_task(store.run(ENDLESS))
    refusal = store.refusal("select 1")
    assert (refusal.status, refusal.code, refusal.retry_after_s) == (503, "queries_busy", 1)
    assert b'"n":1' in store.preview("t", 1)
    monkeypatch.setattr(turns, "WAIT_MAX_S", 60)
    store.loop.get_loop().call_later(0.05, runaway.cancel)
    assert store.rows("select 1") == [(1,)]


@linux_only
def test_a_process_starts_on_demand_with_no_secrets_and_ends_when_idle(store, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    (store.root / "api.py").write_text("raise SystemExit")
    monkeypatch.chdir(store.root)
    assert query_processes() == []
    store.rows("select 1")
    (child,) = query_processes()
    assert b"hunter2" not in Path(f"/proc/{child}/environ").read_bytes()
    assert os.getpriority(os.PRIO_PROCESS, child) == min(19, os.nice(0) + 5)
    store.refusal("select nothing")
    assert query_processes() == [child]
    monkeypatch.setattr(queries, "IDLE_MAX_S", 0)
    store.rows("select 1")
    store.loop.run(asyncio.sleep(0.01))
    assert query_processes() == []


FRONT_END = """
import sys, time
from api.query.messages import JSON, Job
from api.query.runner import Runner
from store.catalog import QueryLimits

runner = Runner(QueryLimits())
runner.wait_until_ready()
print("duckdb" in sys.modules, flush=True)
runner.run(Job(sys.argv[1], b"null", [], ".", 0, JSON, 60), time.monotonic() + 60)
"""


@linux_only
def test_a_busy_process_ends_with_its_front_end_which_never_loads_duckdb():
    command = [sys.executable, "-c", FRONT_END, ENDLESS]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as front_end:
        try:
            assert front_end.stdout.readline() == b"False\n"
            (child,) = query_processes(front_end.pid)
        finally:
            front_end.kill()
    eventually(lambda: not is_query_process(child))
