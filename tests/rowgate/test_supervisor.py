"""The supervisor over small shell programs, which can misbehave on demand."""

import json
import os
import shlex
import signal
import sys

import pytest

from tests.harness import Process, eventually
from tests.harness.process_table import descendants, survivors

PROGRAM = """
import json, sys
from pathlib import Path
from rowgate.supervisor import Child, Supervisor
from store.logs import configure_logging

configure_logging("up")
scratch = Path("scratch").absolute()
scratch.mkdir()
with Supervisor(scratch) as supervisor:
    children = [
        Child(name, ["sh", "-c", script], rank, 30, essential=name == "writer")
        for rank, (name, script) in enumerate(json.loads(sys.argv[1]).items())
    ]
    supervisor.start(children, {}, lambda: all(Path(child.name).exists() for child in children))
    Path("ready").touch()
    supervisor.keep_running()
"""
IDLE = "while :; do sleep 60 & wait; done"
ONCE_READY = "until [ -e ready ]; do sleep 0.02; done"


@pytest.fixture
def supervise(tmp_path):
    process = Process("up", [], tmp_path)

    def supervise(**scripts):
        process.command = [sys.executable, "-c", PROGRAM, json.dumps(scripts)]
        process.start()
        eventually(lambda: (tmp_path / "ready").exists() or not process.alive)
        return process

    yield supervise
    process.kill()


def test_children_stop_in_order_of_rank(supervise, tmp_path):
    up = supervise(
        web=f"trap 'sleep 0.2; echo web >>order; exit' TERM; touch web; {IDLE}",
        writer=f"trap 'echo writer >>order; exit' TERM; touch writer; {IDLE}",
    )
    family = descendants(up.pid)
    assert up.stop() == 0
    assert (tmp_path / "order").read_text().split() == ["web", "writer"]
    eventually(lambda: not survivors(family), timeout_s=10)
    assert not (tmp_path / "scratch").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_kill_9_takes_along_a_grandchild_in_a_process_group_of_its_own(supervise):
    job = "import os, time; os.setpgrp(); open('worker', 'w').close(); time.sleep(60)"
    up = supervise(worker=f"{shlex.join([sys.executable, '-c', job])} & wait")
    family = descendants(up.pid)
    assert len(family) == 3  # with the reaper
    os.kill(up.pid, signal.SIGKILL)
    up.wait()
    eventually(lambda: not survivors(family), timeout_s=10)


def test_a_second_interrupt_kills_a_child_that_will_not_stop(supervise, tmp_path):
    up = supervise(web=f"trap 'touch asked' TERM; touch web; {IDLE}")
    os.kill(up.pid, signal.SIGINT)
    eventually((tmp_path / "asked").exists)
    os.kill(up.pid, signal.SIGINT)
    eventually(lambda: not up.alive, timeout_s=20)
    assert "process killed" in up.log


def test_a_child_that_keeps_dying_is_restarted_ever_more_slowly(supervise):
    up = supervise(worker=f'touch worker; {ONCE_READY}; echo no >"$ROWGATE_LAST_WORDS"; exit 1')
    eventually(lambda: up.log.count("\n") >= 3)
    events = list(map(json.loads, up.log.splitlines()[:3]))
    assert [event["restart_in_s"] for event in events] == [0.1, 0.2, 0.4]
    assert events[0]["reason"] == "no\n"


def test_a_writer_that_cannot_go_on_stops_everything(supervise, tmp_path):
    up = supervise(
        web=f"trap 'touch stopped; exit' TERM; touch web; {IDLE}",
        writer=f'touch writer; {ONCE_READY}; echo damaged log >"$ROWGATE_LAST_WORDS"; exit 1',
    )
    assert up.wait() == 1
    assert "OperatorError: damaged log" in up.log
    assert (tmp_path / "stopped").exists()


def test_a_child_that_fails_to_start_is_not_tried_again(supervise):
    up = supervise(web="exit 3", worker=IDLE)
    assert up.wait() == 1
    assert "web exited with status 3 while starting" in up.log
