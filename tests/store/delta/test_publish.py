import json
import random
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from deltalake.exceptions import DeltaError
from msgspec.structs import replace
from pyroaring import BitMap64

from store.delta import named_files, prepare
from store.disk import LocalDisk
from store.errors import Damaged
from store.manifest import Table
from store.schema import ARRIVED, ROW_ID, Column, Schema, arrow_schema
from store.segment import read_segment, write_segment
from tests.delta_readers import assert_engines_read

PATH = "tables/things"
RETAIN_S = 120
NUMBERS = Schema((Column("n", "int64", required=True),))
EXTREMES = {
    "string": ["", "żółć \u2028 🙂"],
    "bool": [False, True],
    "int32": [-(2**31), 2**31 - 1],
    "int64": [-(2**63), 2**63 - 1],
    "float64": [5e-324, 1.7976931348623157e308],
    "date": [date.min, date.max],
    "timestamp": [datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)],
    "decimal(4,2)": [Decimal("-99.99"), Decimal("0.01")],
    "decimal(18,0)": [Decimal("9" * 18), Decimal(0)],
    "decimal(38,9)": [Decimal("-" + "9" * 29 + "." + "9" * 9), Decimal("1.000000001")],
}


class Published:
    """A table, changed and published as the writer would."""

    def __init__(self, root):
        self.disk = LocalDisk(root)
        self.location = self.disk.location(PATH)
        self.table = Table(NUMBERS)
        self.epoch = 0

    def append(self, rows, ids=None, tier=0, schema=None):
        table = self.table
        ids = ids or list(range(table.next_row_id, table.next_row_id + len(rows)))
        group = pa.Table.from_pylist(rows, arrow_schema(schema or table.schema))
        group = group.append_column(ROW_ID, [ids]).append_column(ARRIVED, [ids])
        segment = write_segment(
            self.disk, PATH, [group], widenings=table.schema.widenings, tier=tier, prefix="s"
        )
        self.table = replace(table, segments=(*table.segments, segment), next_row_id=ids[-1] + 1)

    def count_up(self, count):
        start = self.table.next_row_id
        self.append([{"n": n} for n in range(start, start + count)])

    def delete(self, ids):
        segments = []
        for segment in self.table.segments:
            own = (n for n in ids if segment.first_row_id <= n <= segment.last_row_id)
            dead = segment.deleted_ids() | BitMap64(own)
            segments.append(replace(segment, deleted=dead.serialize(), deleted_count=len(dead)))
        self.change(segments=tuple(segment for segment in segments if segment.live_count))

    def change(self, **fields):
        self.table = replace(self.table, **fields)

    def rows(self):
        wanted = arrow_schema(self.table.schema)
        segments = (read_segment(self.disk, PATH, each, wanted) for each in self.table.segments)
        return [row for groups in segments for group in groups for row in group.to_pylist()]

    def prepare(self):
        self.epoch += 1
        return prepare(self.disk, PATH, self.table, self.epoch, self.epoch * 10**7, RETAIN_S, "job")

    def publish(self, moves_before_crash=None):
        publication = self.prepare()
        for source, target in publication.moves[:moves_before_crash]:
            self.disk.move(source, target)
        if moves_before_crash is None:
            for file in publication.removals:
                self.disk.remove(file)
            assert named_files(self.disk, PATH) == publication.files
        return publication

    def check(self):
        self.publish()
        assert_engines_read(self.location, self.rows())


@pytest.fixture
def things(tmp_path):
    return Published(tmp_path)


@pytest.mark.parametrize("tier", [0, 1])
def test_every_type_reads_back_with_and_without_deletions(things, tier):
    columns = tuple(Column(f"c{number}", kind) for number, kind in enumerate(EXTREMES))
    rows = [{each.name: [*EXTREMES[each.type], None][n] for each in columns} for n in range(3)]
    things.change(schema=Schema(columns))
    things.append(rows * 2, tier=tier)
    things.publish()
    assert_engines_read(things.location, rows * 2)
    things.delete([0, 2, 4])
    things.publish()
    assert_engines_read(things.location, rows)


def test_a_reader_feature_is_needed_only_from_the_first_deletion(things):
    things.count_up(3)
    things.check()
    protocol = DeltaTable(things.location).protocol()
    assert (protocol.min_reader_version, protocol.reader_features) == (1, None)
    things.delete([1])
    things.check()
    things.delete([0, 2])
    things.check()
    assert DeltaTable(things.location).protocol().reader_features == ["deletionVectors"]


def test_deletions_find_their_rows_among_the_gaps_of_a_merged_segment(things):
    ids = list(range(5, 450_000, 3))  # more than one row group
    things.append([{"n": n} for n in ids], ids, tier=1)
    things.count_up(4)
    things.delete([*ids[1:70_000], *ids[70_001:-1], ids[-1] + 2])
    things.publish()
    alive = [5, ids[70_000], ids[-1], ids[-1] + 1, ids[-1] + 3, ids[-1] + 4]
    assert_engines_read(things.location, [{"n": n} for n in alive])
    assert pl.scan_delta(things.location).select(pl.len()).collect().item() == len(alive)


def test_columns_that_a_segment_lacks_are_null(things):
    things.count_up(2)
    things.publish()
    things.change(schema=Schema((*NUMBERS.columns, Column("a", "string"), Column("b", "date"))))
    things.check()
    things.append([{"b": date.max, "n": 7}], schema=Schema((Column("b", "date"), *NUMBERS.columns)))
    things.delete([0])
    things.publish()
    expected = [{"n": 1, "a": None, "b": None}, {"n": 7, "a": None, "b": date.max}]
    assert_engines_read(things.location, expected)


def test_a_widened_column_waits_until_its_segments_are_rewritten(things):
    things.count_up(2)
    things.publish()
    things.change(schema=Schema((Column("n", "float64"),), widenings=1))
    things.append([{"n": 0.5}])
    assert things.prepare() is None
    rows = things.rows()
    things.change(segments=())
    things.append(rows, tier=1)
    things.publish()
    assert_engines_read(things.location, [{"n": 0.0}, {"n": 1.0}, {"n": 0.5}])


def test_an_empty_table_can_take_a_wholly_new_schema(things):
    assert named_files(things.disk, PATH) == frozenset()
    things.check()
    things.count_up(2)
    things.check()
    things.change(segments=(), schema=Schema((Column("n", "string"), Column("x", "bool"))))
    things.check()
    assert pl.read_delta(things.location).schema == {"n": pl.String, "x": pl.Boolean}
    things.append([{"n": "one", "x": True}])
    things.check()


def test_preparing_changes_nothing_and_a_current_log_needs_no_move(things):
    things.count_up(3)
    things.delete([1])
    before = things.disk.walk("tables")
    things.prepare()
    assert things.disk.walk("tables") == before
    files = things.publish().files
    assert files == {file for file in things.disk.walk(PATH) if "_delta_log" not in file}
    again = things.publish()
    assert (again.moves, again.files) == ([], files)
    assert [commit["rowgateEpoch"] for commit in DeltaTable(things.location).history()] == [2]


def test_the_log_stays_bounded_and_recent_versions_stay_readable(things):
    history = []
    for n in range(65):
        things.count_up(2)
        things.delete([n])
        things.publish()
        history.append([{"n": alive} for alive in range(n + 1, 2 * n + 2)])
        assert len(things.disk.walk(f"{PATH}/_delta_log")) <= RETAIN_S // 10 + 15
    for version in (64 - RETAIN_S // 10, 60, 64):
        assert_engines_read(things.location, history[version], version=version)


def test_a_crash_after_any_move_leaves_a_log_that_can_be_read_and_continued(things, tmp_path):
    chance = random.Random(9)
    stops = set()
    things.count_up(200)
    things.publish()
    pointer = tmp_path / PATH / "_delta_log/_last_checkpoint"
    for n in range(70):
        things.delete([n])
        stop = chance.choice([0, 1, 2, 3, 3, None])
        stops.add((len(things.publish(stop).moves), stop))
        if pointer.exists():
            version = json.loads(pointer.read_text())["version"]
            assert pointer.with_name(f"{version:020}.checkpoint.parquet").exists()
        if stop not in (0, 1):
            assert_engines_read(things.location, things.rows())
    assert stops >= {(4, 1), (4, 2), (4, 3), (4, None)}
    things.check()


def test_another_engine_refuses_to_write(things):
    things.count_up(1)
    things.publish()
    with pytest.raises(DeltaError, match="rowgateManaged"):
        write_deltalake(things.location, pa.table({"n": [1]}), mode="append")
    things.check()


@pytest.mark.parametrize("damage", [lambda file: file.write_text("{"), lambda file: file.unlink()])
def test_a_damaged_log_is_named_and_can_be_written_anew(things, tmp_path, damage):
    for _ in range(2):
        things.count_up(1)
        things.publish()
    damage(tmp_path / PATH / f"_delta_log/{0:020}.json")
    with pytest.raises(Damaged, match=r"0\.json .* remove the whole _delta_log"):
        things.prepare()
    things.disk.erase(f"{PATH}/_delta_log")
    things.check()
