import subprocess
import sys
from threading import Barrier

import pytest

from store.bucket import open_storage
from tests.s3_server import BUCKET, s3_server

LARGE = bytes(range(256)) * (44 << 10)  # two parts


@pytest.fixture(scope="module")
def proxy():
    with s3_server() as proxy:
        yield proxy


@pytest.fixture
def disk(proxy, tmp_path, monkeypatch):
    proxy.mend()
    for name, value in proxy.environment().items():
        monkeypatch.setenv(name, value)
    return open_storage(tmp_path, f"s3://{BUCKET}/{tmp_path.name}/")


def test_without_a_bucket_files_are_in_the_data_directory(tmp_path):
    open_storage(tmp_path, None).put("a/b", [b"text"])
    assert (tmp_path / "a/b").read_bytes() == b"text"


def test_a_write_makes_one_object_and_no_directory(disk, proxy, tmp_path):
    disk.put("a/b/small.gz", [b"one ", memoryview(b"two")])
    disk.create("a/large", [LARGE])
    disk.create("ab/empty", [])
    assert len(proxy.objects(tmp_path.name)) == 3
    assert disk.walk("a") == {"a/b/small.gz": 7, "a/large": len(LARGE)}
    assert disk.read("a/b/small.gz") == b"one two"
    assert disk.read("a/large") == LARGE
    assert disk.read("ab/empty") == b""
    assert disk.location("a") == f"s3://{BUCKET}/{tmp_path.name}/a"


def test_files_move_and_go_as_on_a_local_disk(disk, proxy, tmp_path):
    for name in ("job/1/new", "table/old", "table/other"):
        disk.put(name, [name.encode()])
    disk.move("job/1/new", "table/old")
    for _ in range(2):
        disk.remove("table/other")
        disk.erase("job/1")
    assert disk.walk("table") == {"table/old": len("job/1/new")}
    assert disk.walk("job") == disk.walk("nothing") == {}
    assert proxy.objects(f"{tmp_path.name}/job/1") == {}
    for fail in (disk.read, disk.open, lambda path: disk.move(path, "table/old")):
        with pytest.raises(FileNotFoundError):
            fail("table/other")


def test_a_file_removed_while_it_is_read_is_not_found(disk, proxy):
    disk.put("manifest", [b"old"])
    proxy.cuts = lambda sent: sent.startswith(b"GET") and disk.remove("manifest")
    with pytest.raises(FileNotFoundError):
        disk.read("manifest")


@pytest.mark.parametrize(
    ("content", "lost"),
    [(b"small", b"small"), (LARGE, b"?uploads"), (LARGE, b"partNumber=2")],
    ids=["its body", "its start", "its last part"],
)
def test_an_upload_that_loses_a_piece_leaves_the_old_object(disk, proxy, content, lost):
    disk.put("file", [b"old"])
    proxy.cuts = lambda sent: lost in sent
    with pytest.raises(OSError):
        disk.put("file", [content])
    proxy.mend()
    assert disk.read("file") == b"old"


def test_a_store_that_is_away_does_not_look_empty(disk, proxy):
    proxy.go_away()
    for fail in (disk.walk, disk.read, disk.remove):
        with pytest.raises(OSError) as caught:
            fail("file")
        assert not isinstance(caught.value, FileNotFoundError)


def test_parent_and_child_both_work_after_a_fork(disk):
    script = """if True:
        import os, sys
        from store.bucket import open_storage
        def write(name):
            open_storage(None, sys.argv[1]).put(name, [b"x"])
        write("forks/before")
        if os.fork() == 0:
            write("forks/child")
            os._exit(0)
        os.wait()
        write("forks/after")
    """
    subprocess.run([sys.executable, "-c", script, disk.location("")], check=True, timeout=60)
    assert set(disk.walk("forks")) == {"forks/before", "forks/child", "forks/after"}


def test_tables_are_uploaded_side_by_side_and_a_failure_waits_for_the_rest(disk):
    together = Barrier(3, timeout=30)

    def upload(path):
        together.wait()
        if path == "a":
            raise OSError("refused")
        disk.create(f"tables/{path}", [b"x"])

    with pytest.raises(OSError, match="refused"):
        disk.for_each(upload, "abc")
    assert disk.walk("tables") == {"tables/b": 1, "tables/c": 1}
