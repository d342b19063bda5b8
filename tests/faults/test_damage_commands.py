"""Damaged files, a full disk, and the commands `verify`, `backup` and `drop`."""

import os
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import pytest

from store.verify import verify
from tests.harness import eventually

CONFIG = """
open_to_localhost = true
epoch_interval = "20ms"
[tables.plain]
columns = { n = "int64", text = "string?" }
[tables.keyed]
key = ["n"]
columns = { n = "int64" }
[spaces.app]
"""
FILES = {
    "segment": "tables/keyed/*.parquet",
    "manifest": "manifests/*.manifest",
    "checkpoint": "checkpoints/*.checkpoint",
    "log": "log/*.log",
    "identity": "log/identity",
}


def numbers(server, table):
    return [row["n"] for row in server.sql(f"select n from {table} order by n")]


def newest(server, pattern):
    return max(server.data_dir.glob(pattern))


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 3] ^= 1
    path.write_bytes(data)


def swap(one, other):
    data = one.read_bytes()
    one.write_bytes(other.read_bytes())
    other.write_bytes(data)


@pytest.fixture(scope="module")
def crashed(serve_module):
    """A server whose writer was killed with segments stored, and more frames in the log alone."""
    server = serve_module(CONFIG, workers=0)
    for n in range(4):
        for table in ("plain", "keyed"):
            assert server.write(table, [{"n": n}]).status == 200
    assert server.reload(CONFIG.replace("20ms", "1h")).returncode == 0
    server.write("keyed", [{"n": 4}])
    for n in (5, 6):
        assert server.write("keyed", [{"n": n}], visible=False).status == 200
    server.writer.kill()
    server.config_path.write_text(CONFIG)
    shutil.copytree(server.data_dir, server.directory / "intact")
    return server


@pytest.fixture
def stored(crashed):
    yield crashed
    crashed.writer.kill()
    shutil.rmtree(crashed.data_dir)
    shutil.copytree(crashed.directory / "intact", crashed.data_dir)


def test_verify_names_each_damaged_missing_and_swapped_segment(stored):
    intact = stored.run("verify")
    assert intact.returncode == 0 and "Problems: 0" in intact.stdout
    segments = sorted(stored.data_dir.glob("tables/plain/*.parquet"))
    flip(segments[0])
    segments[1].unlink()
    swap(*segments[2:])
    found = stored.run("verify")
    assert found.returncode == 1 and "Problems: 4" in found.stderr
    for segment in segments:
        (line,) = (line for line in found.stdout.splitlines() if segment.name in line)
        assert "backup" in line


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("harm", ["flipped", "emptied", "missing", "swapped"])
def test_verify_names_any_harmed_file_with_a_remedy(stored, kind, harm):
    path = newest(stored, FILES[kind])
    match harm:
        case "flipped":
            flip(path)
        case "emptied":
            path.write_bytes(b"")
        case "missing":
            path.unlink()
        case "swapped":
            shutil.copy(newest(stored, "tables/plain/*.parquet"), path)
    (problem,) = verify(stored.data_dir).problems
    # Nothing else knows the name of the newest manifest.
    assert str(path.parent if (kind, harm) == ("manifest", "missing") else path) in problem
    assert "backup" in problem


@pytest.mark.parametrize("kind", ["segment", "manifest", "log"])
def test_the_writer_does_not_start_on_damage_and_gives_a_remedy(stored, kind):
    flip(path := newest(stored, FILES[kind]))
    refused = stored.run("writer")
    assert refused.returncode == 1 and "Traceback" not in refused.stderr
    assert str(path) in refused.stderr and "backup" in refused.stderr


def test_a_torn_last_frame_is_dropped_and_all_before_it_is_kept(stored):
    log = newest(stored, FILES["log"])
    os.truncate(log, log.stat().st_size - 5)
    assert verify(stored.data_dir).problems == []
    stored.start()
    assert stored.write("keyed", [{"n": 7}]).status == 200
    assert numbers(stored, "keyed") == [0, 1, 2, 3, 4, 5, 7]


def test_a_read_names_a_swapped_segment(serve):
    server = serve(CONFIG, workers=0)
    for table in ("plain", "keyed"):
        for n in range(2):
            server.write(table, [{"n": n}])
    swap(*(segments := list(server.data_dir.glob("tables/plain/*.parquet"))))
    query = {"sql": "select sum(n) from plain"}
    for reply in (server.get("/v1/tables/plain/preview"), server.post("/v1/query", json=query)):
        assert reply.status == 503, reply.text
        assert any(segment.name in reply.text + server.webs[0].log for segment in segments)
    assert numbers(server, "keyed") == [0, 1]


@pytest.fixture(scope="module")
def running(serve_module):
    return serve_module(CONFIG)


def test_a_backup_under_load_holds_all_that_was_acknowledged_and_its_keys(running, serve):
    acknowledged, done = [], threading.Event()

    def send(server, n):
        options = {"key": f"key-{n}", "visible": False}
        event, logged = {"event": "a", "attrs": {"n": n}}, {"fireAndForget": "false"}
        return [
            server.write("plain", [{"n": n}], **options),
            server.write("keyed", [{"n": n}, {"n": n + 1}], "PUT", **options),
            server.send_events("app", [event], params=logged, **options),
        ]

    def keep_writing():
        for n in count():
            acknowledged.append([reply.json for reply in send(running, n)])
            if done.wait(0.01):
                return

    restored = serve(CONFIG, workers=0, start=False)
    with ThreadPoolExecutor(1) as thread:
        writing = thread.submit(keep_writing)
        eventually(lambda: len(acknowledged) > 20 or writing.done())
        before = len(acknowledged)
        copied = running.run("backup", restored.data_dir)
        done.set()
    writing.result()
    assert copied.returncode == 0, copied.stderr
    assert verify(restored.data_dir).problems == []

    restored.start()
    rows, events = numbers(restored, "plain"), numbers(restored, "app.evt_a")
    low, high = numbers(restored, "keyed")
    assert (rows, events, high) == ([*range(len(rows))], [*range(len(events))], low + 1)
    assert before <= len(events) <= high <= len(rows) <= len(events) + 1  # all of one moment
    for n in (0, len(events) - 1):
        again = send(restored, n)
        assert [reply.json for reply in again] == acknowledged[n]
        assert all(reply.headers["Idempotent-Replayed"] for reply in again)
    assert numbers(restored, "plain") == rows
    assert restored.write("keyed", [{"n": low}, {"n": -1}]).json["written"] == 1


def test_drop_deletes_only_what_has_left_the_config(running):
    table = '[tables.old]\nkey = ["n"]\ncolumns = { n = "int64" }\n'
    assert running.reload(CONFIG + table + "[spaces.old]\n").returncode == 0
    running.write("old", [{"n": 1}], key="load")
    running.send_events("old", [{"event": "a"}])
    refused = running.run("drop", "old")
    assert refused.returncode == 1 and "config" in refused.stderr

    assert running.reload(CONFIG + "[spaces.old]\n").returncode == 0
    dropped = running.run("drop", "old")
    assert dropped.returncode == 0, dropped.stderr
    assert not (running.data_dir / "tables/old").exists()
    assert running.sql("select count(*) as n from evt_a", "old") == [{"n": 1}]

    assert running.reload(CONFIG + table.replace("int64", "string")).returncode == 0
    assert running.write("old", [{"n": "new"}], key="load").json["replaced"] == 0
    assert numbers(running, "old") == ["new"]
    assert verify(running.data_dir).problems == []


@pytest.fixture
def on_small_disk(serve):
    server = serve(CONFIG, start=False)
    server.data_dir.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", server.data_dir]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("this user may not mount a tmpfs")
    try:
        yield server.start()
    finally:
        server.close()
        subprocess.run(["umount", "--lazy", server.data_dir], check=True)


def test_a_full_disk_gives_503_keeps_reads_working_and_recovers(on_small_disk):
    server, ballast = on_small_disk, on_small_disk.data_dir / "ballast"
    assert server.write("plain", [{"n": 0}]).status == 200
    server.writer.pause()  # so that events with a 200 meet the full disk
    events = [{"event": "a", "attrs": {"n": n, "text": os.urandom(4000).hex()}} for n in range(3)]
    assert server.send_events("app", events, visible=False).status == 200
    with suppress(OSError):
        ballast.write_bytes(bytes(8 << 20))
    server.writer.resume()

    eventually(lambda: not server.ready())
    assert "disk" in server.get("/v1/status").json["writer"]["problem"]
    for refused in (
        server.write("plain", [{"n": 1}], key="later"),
        server.send_events("app", events, visible=False),
    ):
        assert refused.status == 503 and int(refused.headers["Retry-After"]) >= 1
        assert "disk" in refused.json["message"]
    assert numbers(server, "plain") == [0]

    ballast.unlink()
    server.wait_ready(must_live=server.processes)
    assert server.write("plain", [{"n": 1}], key="later").json["written"] == 1
    assert (numbers(server, "plain"), numbers(server, "app.evt_a")) == ([0, 1], [0, 1, 2])
    assert verify(server.data_dir).problems == []


def test_a_disk_filled_by_rows_shows_them_all_and_drop_frees_it(on_small_disk):
    server, acknowledged = on_small_disk, 0
    rows = [{"n": n, "text": os.urandom(500).hex()} for n in range(200)]
    assert server.reload(CONFIG.replace("20ms", "2s")).returncode == 0  # so that a backlog builds
    while (reply := server.write("plain", rows, visible=False)).status == 200:
        acknowledged += len(rows)
    assert reply.status == 503 and "disk" in reply.json["message"]
    eventually(lambda: server.get("/v1/tables/plain").json["rows"] == acknowledged, timeout_s=15)

    assert server.reload(CONFIG.replace("tables.plain", "tables.other")).returncode == 0
    assert server.run("drop", "plain").returncode == 0
    eventually(lambda: server.write("other", rows).status == 200)
