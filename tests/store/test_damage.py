"""One test for each kind of damage: it is got over, or it is named."""

import shutil

import pytest
from msgspec.structs import replace

from store.disk import LocalDisk
from store.errors import Damaged, OperatorError
from store.verify import verify
from tests.rig import CONFIG, KEYED, PLAIN, Rig

ROWS = [{"k": number, "v": number} for number in range(3)]


@pytest.fixture
def log(rig, tmp_path):
    """The log file of a killed writer, and the offset at which each of three frames starts."""
    [file] = sorted(tmp_path.glob("log/*.log"))[-1:]
    offsets = []
    for row in ROWS:
        offsets.append(file.stat().st_size)
        rig.send(PLAIN, [row])
    rig.close()
    return file, offsets


@pytest.fixture
def stored(rig):
    for row in ROWS:
        rig.send(KEYED, [row], key=str(row))
        rig.send(PLAIN, [row])
        rig.tick()
    rig.open()
    rig.tick()


def flip(file, offset):
    data = bytearray(file.read_bytes())
    data[offset] ^= 0x10
    file.write_bytes(data)


def assert_named(rig, file, words=""):
    assert any(str(file) in problem for problem in verify(rig.disk.root).problems)
    with pytest.raises(Damaged, match=f"{file}.*{words}") as caught:
        rig.open()
    assert caught.value.remedy in str(caught.value)


@pytest.mark.parametrize("kept_bytes", [1, 39, 40, 41, 300])
def test_a_torn_last_frame_is_dropped(rig, log, kept_bytes):
    file, offsets = log
    file.write_bytes(file.read_bytes()[: offsets[2] + kept_bytes])
    assert verify(rig.disk.root).problems == []
    rig.open()
    assert rig.rows(PLAIN) == ROWS[:2]


@pytest.mark.parametrize("inside", [0, 8, 16, 24, 32, 100])
def test_damage_before_the_last_frame_stops_the_start(rig, log, inside):
    file, offsets = log
    flip(file, offsets[1] + inside)
    assert_named(rig, file, f"offset {offsets[1]}")


def test_damage_that_covers_the_end_of_two_frames_is_no_torn_write(rig, log):
    file, offsets = log
    data = file.read_bytes()
    file.write_bytes(data[: offsets[2] - 10].ljust(len(data), b"\0"))
    assert_named(rig, file, f"offset {offsets[1]}")


def test_the_remedy_of_cutting_the_log_works(rig, log):
    file, offsets = log
    flip(file, offsets[1] + 100)
    file.write_bytes(file.read_bytes()[: offsets[1]])
    rig.open()
    assert rig.rows(PLAIN) == ROWS[:1]


def test_a_missing_newest_log_file_is_named(rig, tmp_path):
    rig.send(PLAIN, ROWS)
    rig.writer.epochs.log.roll()
    rig.send(PLAIN, ROWS)
    (newest := max(tmp_path.glob("log/*.log"))).unlink()
    assert_named(rig, newest, "missing")


def test_a_log_shorter_than_the_manifest_has_seen_is_named(rig, tmp_path):
    rig.send(PLAIN, ROWS)
    rig.tick()
    (file := max(tmp_path.glob("log/*.log"))).write_bytes(file.read_bytes()[:-1])
    assert_named(rig, file)


@pytest.mark.parametrize(
    "pattern", ["log/*.log", "log/identity", "manifests/*", "checkpoints/*", f"{KEYED}/*.parquet"]
)
@pytest.mark.parametrize("harm", ["flipped", "emptied", "missing"])
def test_a_harmed_file_is_named(rig, stored, tmp_path, pattern, harm):
    file = max(tmp_path.glob(pattern))
    if harm == "flipped":
        flip(file, 15)
    elif harm == "emptied":
        file.write_bytes(b"")
    else:
        file.unlink()
    assert_named(rig, file.parent if (pattern, harm) == ("manifests/*", "missing") else file)


@pytest.mark.parametrize("pattern", ["log/*.log", "checkpoints/*", f"{KEYED}/*.parquet"])
def test_a_file_from_another_store_is_named(rig, stored, tmp_path, tmp_path_factory, pattern):
    other = Rig(LocalDisk(tmp_path_factory.mktemp("other")))
    other.send(KEYED, [{"k": 9, "v": 9}])
    other.tick()
    other.close()
    shutil.copy(max(other.disk.root.glob(pattern)), file := max(tmp_path.glob(pattern)))
    assert_named(rig, file)


@pytest.mark.parametrize("pattern", ["log/*.log", "log/identity", "manifests/*", "checkpoints/*"])
def test_a_newer_format_is_refused(rig, stored, tmp_path, pattern):
    flip(file := max(tmp_path.glob(pattern)), 8)
    assert_named(rig, file, "has format 17.*newer rowgate")


def test_a_damaged_segment_is_not_merged_into_a_sound_looking_one(rig, tmp_path):
    for number in range(16):
        rig.send(PLAIN, [{"k": number, "v": number}])
        rig.tick()
    flip(file := min(tmp_path.glob(f"{PLAIN}/*.parquet")), 30)
    rig.settle(10)
    assert len(rig.manifest.tables[PLAIN].segments) == 16
    assert rig.writer.totals.jobs_failed
    assert verify(tmp_path).problems == [f"{file} fails its checksum; restore it from a backup"]


def test_a_table_with_a_lost_segment_can_be_hidden_and_dropped(rig, stored, tmp_path):
    max(tmp_path.glob(f"{KEYED}/*.parquet")).unlink()
    rig.config = replace(CONFIG, tables={"plain": CONFIG.tables["plain"]})
    rig.open()
    rig.upkeep.erase(rig.writer.drop("keyed"))
    rig.settle(3)
    assert not (tmp_path / KEYED).exists()
    assert verify(tmp_path).problems == []
    assert rig.rows(PLAIN) == ROWS


def test_a_lost_log_needs_the_operators_word_and_keeps_what_was_visible(rig, stored, tmp_path):
    rig.close()
    shutil.rmtree(tmp_path / "log")
    with pytest.raises(OperatorError, match="adopt"):
        rig.open()
    (tmp_path / "adopt").touch()
    rig.disk = LocalDisk(tmp_path)
    rig.open()
    assert rig.rows(KEYED) == ROWS
    assert rig.send(KEYED, ROWS[:1], key=str(ROWS[0])).verdict == "replayed"
    assert not (tmp_path / "adopt").exists()
