import os
import shutil
import time

import pytest

from store.queue import spool as spooling
from store.queue.spool import Spool

LARGE = [b"a" * 50_000, memoryview(b"b" * 50_000)]
WHOLE = b"".join(LARGE)


@pytest.fixture
def spool(tmp_path):
    return Spool(tmp_path)


def files(tmp_path):
    return list((tmp_path / "spool").iterdir())


def test_a_large_parcel_becomes_a_note_and_a_small_one_stays_itself(spool, tmp_path):
    note = spool.put(spool.open(), LARGE)
    assert len(note) < 100
    assert Spool(tmp_path).get(note) == WHOLE
    assert spool.get(spool.put(spool.open(), [b"small"])) == b"small"


def test_a_copy_of_the_directory_or_another_boot_is_not_the_writers_place(spool, tmp_path):
    place = spool.open()
    shutil.copytree(tmp_path / "spool", tmp_path / "copy" / "spool")
    assert Spool(tmp_path / "copy").put(place, LARGE) == WHOLE
    assert Spool(tmp_path / "nowhere").put(place, LARGE) == WHOLE
    assert spool.put(f"0{place}", LARGE) == WHOLE
    assert spool.put(None, LARGE) == WHOLE


def test_a_disk_with_little_room_is_left_to_the_writer(spool, monkeypatch):
    monkeypatch.setattr(spooling, "QUEUE_BYTES", 1 << 60)
    assert spool.put(spool.open(), LARGE) == WHOLE


@pytest.mark.parametrize("left", [None, b"", WHOLE[:-1], bytes(len(WHOLE))], ids=range(4))
def test_a_lost_or_garbled_file_gives_nothing(spool, tmp_path, left):
    note = spool.put(spool.open(), LARGE)
    (file,) = files(tmp_path)
    file.unlink() if left is None else file.write_bytes(left)
    assert spool.get(note) == b""


def test_a_file_is_used_again_only_once_the_writer_is_done_with_it(spool, tmp_path):
    place = spool.open()
    spool.release(unknown := spool.put(place, LARGE), still_needed=True)
    spool.release(answered := spool.put(place, LARGE))
    shorter = spool.put(place, LARGE[1:])
    assert len(files(tmp_path)) == 2
    assert list(map(spool.get, (unknown, answered, shorter))) == [WHOLE, b"", LARGE[1]]
    spool.release(shorter)
    spool.close()
    assert len(files(tmp_path)) == 1


def test_old_files_are_not_used_again_and_are_swept_up(spool, tmp_path, monkeypatch):
    place = spool.open()
    monkeypatch.setattr(spooling, "REUSED_FOR_S", 0)
    spool.release(spool.put(place, LARGE))
    assert files(tmp_path) == []
    spool.put(place, LARGE)
    os.utime(*files(tmp_path), (0, time.time() - 61))
    fresh = spool.put(place, LARGE)
    spool.sweep()
    assert len(files(tmp_path)) == 1
    assert spool.get(fresh) == WHOLE
