"""`rowgate up`, as somebody meets it in a terminal."""

import json
import os
import shutil
import signal
import socket
import stat
import subprocess
from pathlib import Path

import pytest

from tests.harness import ROWGATE, Http, Process, eventually, free_port, run_rowgate
from tests.harness.process_table import children, descendants, survivors
from workers.worker import NICENESS


class Up(Process, Http):
    def __init__(self, directory, *flags):
        self.port = free_port()
        command = [*ROWGATE, "up", "--port", self.port, "--web", 1, *flags]
        Process.__init__(self, "up", command, directory)
        Http.__init__(self, f"http://127.0.0.1:{self.port}")

    def start(self):
        self.log_path.unlink(missing_ok=True)
        super().start()
        self.until(lambda: "LLEN" in self.log)
        return self

    def run_suggested(self, program):
        if not shutil.which(program):
            pytest.skip(f"needs {program}")
        (line,) = (line for line in self.log.splitlines() if line.startswith(f"  {program} "))
        return subprocess.run(line, shell=True, capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    # Too long for a socket, awkward in a URL, and the home of somebody's own packages.
    directory = tmp_path_factory.mktemp("up") / ("my project #1 " + "x" * 100)
    directory.mkdir()
    for name in ("api", "store", "workers"):
        (directory / f"{name}.py").write_text("raise SystemExit('the wrong package')")
    up = Up(directory)
    try:
        yield up.start()
    finally:
        up.kill()


@pytest.fixture
def make_up(tmp_path):
    made = []
    yield lambda *flags: made.append(Up(tmp_path, *flags)) or made[-1]
    for up in made:
        up.kill()


def test_a_first_start_writes_the_config_and_suggests_commands_that_work(up):
    assert "Wrote a starter config to rowgate.toml" in up.log
    assert "open_to_localhost is on" in up.log
    assert json.loads(up.run_suggested("curl"))["written"] == 1
    assert up.sql("select order_id from orders") == [{"order_id": "test"}]
    assert up.run_suggested("redis-cli") == "0\n"


def test_only_the_owner_can_reach_the_private_redis(up):
    link = up.directory / "rowgate-data" / "redis" / "redis.sock"
    for path in (link.parent, link.resolve().parent, link.resolve()):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0


def test_reload_finds_the_private_redis_without_flags(up):
    with (up.directory / "rowgate.toml").open("a") as config:
        config.write("[spaces.added]\n")
    assert run_rowgate("reload", cwd=up.directory).returncode == 0
    eventually(lambda: up.get("/v1/spaces/added").status == 200)


def test_verify_passes_a_backup_and_names_a_file_damaged_in_it(up):
    assert up.send_events("my-app", [{"event": "saved"}]).status == 200
    assert run_rowgate("backup", "copy", cwd=up.directory).returncode == 0
    assert run_rowgate("verify", "--data-dir", "copy", cwd=up.directory).returncode == 0

    segment = next((up.directory / "copy" / "spaces").rglob("*.parquet"))
    segment.unlink()
    result = run_rowgate("verify", "--data-dir", "copy", cwd=up.directory)
    assert result.returncode == 1
    assert segment.name in result.stdout


def test_a_second_up_on_the_same_data_is_refused(up):
    result = run_rowgate("up", "--port", free_port(), cwd=up.directory)
    assert result.returncode == 1
    assert "another `rowgate up` is using" in result.stderr
    assert up.ready()


def test_the_worker_gives_way_to_the_others(up):
    (worker,) = (pid for pid, line in children(up.pid).items() if " worker" in line)
    eventually(lambda: os.getpriority(os.PRIO_PROCESS, worker) > os.nice(0))
    if (group := Path(f"/proc/{worker}/autogroup")).exists():
        eventually(lambda: group.read_text().endswith(f" nice {NICENESS}\n"))


def test_every_process_that_is_killed_comes_back(up):
    victims = {pid for pid, line in children(up.pid).items() if "reaper" not in line}
    assert len(victims) == 4
    family = victims.union(*map(descendants, victims))
    for pid in victims:
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: not survivors(family) and len(children(up.pid)) == 5 and up.ready())
    assert up.send_events("my-app", [{"event": "back"}]).status == 200


def test_ctrl_c_leaves_nothing_and_the_data_is_never_given_a_starter_config(make_up, tmp_path):
    up = make_up().start()
    assert up.send_events("my-app", [{"event": "kept"}]).status == 200
    family = descendants(up.pid)
    os.killpg(up.pid, signal.SIGINT)
    assert up.wait() == 0
    assert not survivors(family)
    assert '"level": "warning"' not in up.log and '"level": "error"' not in up.log

    config = (tmp_path / "rowgate.toml").rename(tmp_path / "moved.toml")
    result = run_rowgate("up", "--port", up.port, cwd=tmp_path)
    assert result.returncode == 1 and "holds data" in result.stderr

    (tmp_path / "rowgate-data" / "log" / "identity").write_text("damaged")
    result = run_rowgate("up", "--port", up.port, "--config", config, cwd=tmp_path)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith(f"Error: {tmp_path}/rowgate-data/log/identity")


def test_kill_9_leaves_no_process_and_no_ephemeral_data(make_up, tmp_path):
    up = make_up("--ephemeral").start()
    assert up.sql("select 1 as one") == [{"one": 1}]
    data_dir = Path(up.log.split("Data is in ")[1].split(",")[0])
    assert (data_dir / "log").is_dir()
    family = descendants(up.pid)
    os.kill(up.pid, signal.SIGKILL)
    up.wait()
    eventually(lambda: not survivors(family), timeout_s=10)
    assert not data_dir.parent.exists()
    assert not (tmp_path / "rowgate-data").exists()


def test_a_taken_port_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = run_rowgate("up", "--port", port, cwd=tmp_path)
    assert result.returncode == 1
    assert f"port {port}: Address already in use; choose another with --port" in result.stderr
