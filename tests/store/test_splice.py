"""Rows that come in large numbers are encoded once, and then only copied."""

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from store.parquet import thrift
from store.parquet.encode import encode
from store.parquet.splice import splice
from store.schema import ARRIVED, ROW_ID
from tests.delta_readers import assert_engines_read
from tests.rig import KEYED, PLAIN, SPACE

LASTING = 20


def table(first, count, extra_columns=0):
    ids = np.arange(first, first + count)
    columns = {
        "name": [f"n{number}" if number % 5 else None for number in ids],
        "kind": [f"k{number % 3}" for number in ids],
        "flag": ids % 2 == 0,
        "share": ids / 7,
        "at": pa.array(ids, pa.timestamp("us", "UTC")),
        "price": pa.array(ids.astype(np.int32)).cast(pa.decimal128(12, 2)),
        "huge": pa.array(-ids).cast(pa.decimal128(38, 9)),
    } | {f"c{number}": ids * number for number in range(extra_columns)}
    return pa.table(columns | {ROW_ID: ids, ARRIVED: ids // 10})


def encoded(rows):
    return encode(iter([rows]), compress=True)


def footer_of(data):
    return data[-8 - int.from_bytes(data[-8:-4], "little") : -8]


@pytest.mark.parametrize("extra_columns", [0, 20])
def test_a_footer_is_encoded_as_it_was_found(extra_columns):
    footer = footer_of(b"".join(encoded(table(0, 1000, extra_columns))))
    assert thrift.encode(thrift.decode(footer)) == footer


def test_three_engines_read_files_that_were_spliced_twice(tmp_path):
    parts = [table(first, 1000 - first // 100) for first in range(0, 18_000, 1000)]
    halves = [splice(map(encoded, half)) for half in (parts[:2], parts[2:])]
    path = tmp_path / "spliced.parquet"
    path.write_bytes(b"".join(splice([b"".join(half)] for half in halves)))

    whole = pa.concat_tables(parts)
    assert pq.read_table(path, page_checksum_verification=True) == whole
    assert pq.read_metadata(path).metadata[b"rowgate.format"] == b"1"
    assert pl.read_parquet(path).equals(pl.from_arrow(whole))
    found = duckdb.execute("select count(*), max(kind) from read_parquet(?)", [str(path)])
    assert found.fetchall() == [(whole.num_rows, "k2")]
    found = duckdb.execute("select share from read_parquet(?) where name = 'n17507'", [str(path)])
    assert found.fetchall() == [(2501.0,)]


def test_files_with_other_columns_are_not_spliced():
    with pytest.raises(ValueError, match="different columns"):
        list(splice([encoded(table(0, 5)), encoded(table(5, 5, extra_columns=1))]))


def test_only_columns_whose_values_repeat_get_a_dictionary():
    rows = table(0, 50_000)
    rows = rows.append_column("cycle", [np.arange(50_000) % 2000])
    for name, width in (("short", 1), ("long", 100)):
        rows = rows.append_column(name, [[f"{n // 3:0{width}}" for n in range(50_000)]])
    rows = rows.append_column("absent", pa.nulls(50_000, pa.string()))
    group = pq.read_metadata(pa.BufferReader(b"".join(encoded(rows)))).row_group(0)
    chunks = map(group.column, range(group.num_columns))
    with_one = {chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page}
    assert with_one == {"kind", "cycle", "long"}


@pytest.fixture
def rig(rig, monkeypatch):
    for module in ("store.segment", "store.write.commit", "store.upkeep.merge"):
        monkeypatch.setattr(f"{module}.LASTING_ROWS_MIN", LASTING)
    return rig


def write_epochs(rig, path, counts):
    sent = []
    for count in counts:
        rows = [{"k": number, "v": number % 7} for number in range(len(sent), len(sent) + count)]
        sent += rows
        rig.send(path, [{"event": "a", "attrs": row} for row in rows] if path == SPACE else rows)
        rig.tick(0.3)
    return sent


def group_sizes(rig, path):
    (segment,) = rig.manifest.tables[path].segments
    metadata = pq.read_metadata(rig.disk.location(f"{path}/{segment.name}"))
    return [metadata.row_group(number).num_rows for number in range(metadata.num_row_groups)]


@pytest.mark.parametrize("path", [PLAIN, KEYED, SPACE])
def test_a_merge_copies_large_epochs_and_joins_the_small_ones_between_them(rig, path):
    sent = write_epochs(rig, path, [1, 2, *[30] * 6, 4, 5, *[25] * 5, 41])
    rig.settle(12)
    stored = f"{SPACE}/evt_a" if path == SPACE else path
    assert group_sizes(rig, stored) == [3, *[30] * 6, 9, *[25] * 5, 20, 21]
    assert [{"k": row["k"], "v": row["v"]} for row in rig.rows(stored)] == sent
    (segment,) = rig.manifest.tables[stored].segments
    assert (segment.first_row_id, segment.last_row_id) == (0, len(sent) - 1)
    assert segment.newest_us - segment.oldest_us == 15 * 300_000


def test_a_file_that_has_lost_a_row_is_not_copied(rig):
    sent = write_epochs(rig, KEYED, [30] * 11)
    rig.send(KEYED, [{"k": 35}], "delete")
    rig.tick()
    later = [{"k": -number, "v": 0} for number in range(1, 31)]
    rig.send(KEYED, later)
    rig.settle(12)
    assert group_sizes(rig, KEYED) == [30, 29, *[30] * 10]
    assert_engines_read(rig.disk.location(KEYED), sent[:35] + sent[36:] + later)


def test_an_epoch_compresses_unless_its_rows_are_few_or_replace_others(rig):
    write_epochs(rig, PLAIN, [LASTING - 1, LASTING])
    write_epochs(rig, KEYED, [100])
    rig.send(KEYED, [{"k": number, "v": -1} for number in range(50)])
    rig.tick()
    tables = rig.manifest.tables
    assert [segment.tier for segment in tables[PLAIN].segments] == [0, 1]
    assert [segment.tier for segment in tables[KEYED].segments] == [1, 0]
