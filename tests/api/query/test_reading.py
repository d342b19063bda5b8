"""A query sees the live rows and the visible columns of one manifest."""

import json
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from api.refusal import Refusal
from store.catalog import QueryLimits, SpaceConfig, TableConfig
from store.parquet.encode import ROW_GROUP_ROWS
from store.schema import EVENT_SCHEMA, Column, Schema

NOON = datetime(2027, 1, 4, 12, tzinfo=UTC)


def add_events(store, space, event, columns, values, **options):
    count = len(next(iter(values.values()), [0]))
    common = {"event": [event] * count, "time": [NOON] * count, "_received_at": [NOON] * count}
    path = f"spaces/{space}/evt_{event}"
    store.add(path, [*EVENT_SCHEMA.columns, *columns], common | values, **options)


@pytest.mark.parametrize("gap", [1, 7, 1 << 20])
def test_deleted_rows_are_gone_however_far_apart_their_ids_lie(store, gap):
    random, live = np.random.default_rng(gap), []
    for number, share in enumerate([0.5, 0, 0.01, 0.9]):
        values = np.arange(number * 1000, number * 1000 + 1000)
        ids, is_dead = 5 + values * gap, random.random(1000) < share
        store.add("tables/t", {"n": "int64"}, {"n": values}, ids=ids, deleted=ids[is_dead])
        live += values[~is_dead].tolist()
    assert store.rows("from t order by n") == [(n,) for n in live]
    assert store.rows("select count(*) from t") == [(len(live),)]
    newest = json.loads(store.preview("t", 1500))["rows"]
    assert newest == [{"n": n} for n in live[::-1][:1500]]


def test_old_segments_get_nulls_and_widened_numbers(store):
    store.add("tables/t", {"price": "int64"}, {"price": [10]})
    store.add("tables/t", {"price": "float64", "note": "string"}, {"note": ["a"], "price": [9.5]})
    assert store.rows("from t order by price") == [(9.5, "a"), (10.0, None)]
    assert store.rows("select price from t where price > 9.7 and note is null") == [(10.0,)]
    assert store.rows("select price from t where price < 10.4 and price > 9.6") == [(10.0,)]
    assert store.preview("t", 9).startswith(b'{"rows":[{"price":9.5,"note":"a"},{"price":10.0,')


def test_columns_may_have_the_names_of_keywords_and_of_virtual_columns(store):
    names = ["filename", "file_row_number", "file_index", "select", "id", "Mixed"]
    rows = {name: ["dead", name] for name in names}
    store.add("tables/Order", dict.fromkeys(names, "string"), rows, deleted=[0])
    assert store.json('from "order"')["rows"] == [{name: name for name in names}]


def test_a_table_with_no_files_is_empty_and_a_hidden_one_is_unknown(store):
    store.add("tables/hidden", {"n": "int64"}, {"n": [1]})
    store.tables = {"fresh": TableConfig(Schema((Column("amount", "decimal(12,2)"),)))}
    columns = [{"name": "amount", "type": "DECIMAL(12,2)"}]
    assert store.json("from fresh") == {"columns": columns, "rows": [], "epoch": 2}
    assert store.preview("fresh", 20) == b'{"rows":[],"epoch":2}'
    assert "hidden does not exist" in store.refusal("from hidden").message


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("with s as (select sum(n) total from t) from s; -- end", [(6,)]),
        ("with t as (select 7) from t", [(7,)]),
        ("with recursive r(i) as (select 1 union select 2 from r) from r", [(1,), (2,)]),
        ("select sum(n) over (order by n) from main.T order by 1", [(1,), (3,), (6,)]),
        ("select n from t, unnest([2]) u(i), range(1) where n = i", [(2,)]),
        ("select (select max(n) from memory.main.t) except select 1", [(3,)]),
        ("pivot t on k using sum(n) -- finds its own values", [(4, 2)]),
        ("pivot t on k in ('a'), n > 1 using count(*)", [(1, 1)]),
        ("pivot (select 'é, on' || k as k from t) on upper(k)", [(2, 1)]),
        ("with p as (pivot t join range(1) on true on k using max(n)) select a from p", [(3,)]),
        ("unpivot (select max(n) top from t) on top", [("top", 3)]),
        ("select column_name from (describe t)", [("k",), ("n",)]),
        ("select max from (summarize t)", [("b",), ("3",)]),
        ("show tables", [("t",)]),
        ("select count(*) from information_schema.columns, t", [(6,)]),
        ("select '2027-01-01 00:30'::timestamptz::date::varchar", [("2027-01-01",)]),
        ("select " + "+".join(["1"] * 300), [(300,)]),
    ],
)  # fmt: skip
def test_ordinary_sql_works(store, sql, expected):
    store.add("tables/t", {"k": "string", "n": "int64"}, {"k": ["a", "b", "a"], "n": [1, 2, 3]})
    assert store.rows(sql) == expected


def test_params_are_values_and_never_sql(store):
    text = "'); drop table t; --"
    assert store.rows("select ?, ?, ?", params=[text, 2**70, [1, None]]) == [
        (text, 2**70, [1, None])
    ]
    assert store.rows("select $a + $a", params={"a": 2}) == [(4,)]
    assert store.refusal("select ?", params=[]).status == 400


def test_a_mistake_gets_duckdbs_message_and_hint(store):
    store.add("tables/orders", {"n": "int64"}, {"n": [1]})
    assert 'Did you mean "orders"' in store.refusal("from order_s").message
    assert store.refusal("selec 1").message.startswith("Parser Error")
    late = store.refusal("select if(range = 99999, error('late'), 0) from range(100000)")
    assert (late.status, late.message) == (400, "Invalid Input Error: late")


def test_all_events_rebuilds_properties_under_the_names_that_were_sent(store):
    columns = [
        Column("count", "int64", field="count"),
        Column("count__string", "string", field="count"),
        Column("time__bool", "bool", field="time"),
        Column("user", "string", field="user", reference=True),
    ]
    values = {"count": [2**63 - 1, None, 0], "count__string": [None, "x", None]}
    values |= {"time__bool": [False, None, None], "user": [None, "ada", None]}
    add_events(store, "my-app", "click", columns, values, deleted=[2])
    add_events(store, "my-app", "ping", [], {})
    rows = store.json('from "my-app".all_events order by event, properties::varchar desc')["rows"]
    assert list(rows[0]) == ["event", "time", "_received_at", "_nonce", "properties"]
    assert [(row["event"], row["properties"]) for row in rows] == [
        ("click", {"count": 2**63 - 1, "time": False}),
        ("click", {"count": "x", "user": "ada"}),
        ("ping", {}),
    ]
    by_user = "select event from all_events where (properties->>'user') = 'ada'"
    assert store.rows(by_user, space="my-app") == [("click",)]


def test_all_events_copes_with_the_most_views_and_the_most_columns(store):
    columns = [Column(f"c{number}", "int64", field=f"c{number}") for number in range(996)]
    add_events(store, "s", "wide", columns, {"c995": [7]})
    add_events(store, "s", "e", columns[:1], {"c0": [1]})
    table = store.manifest.tables["spaces/s/evt_e"]
    for number in range(998):
        (store.root / f"spaces/s/evt_e{number}").symlink_to("evt_e")
    store.commit({f"spaces/s/evt_e{number}": table for number in range(998)})
    sql = "select count(distinct event), sum(properties.c0::int), max(properties.c995::int)"
    assert store.rows(f"{sql} from s.all_events") == [(1000, 999, 7)]


@pytest.mark.parametrize("space", ["my-app", "main", "system", "information_schema"])
def test_an_empty_space_has_its_two_views_whatever_its_name(store, space):
    store.spaces[space] = SpaceConfig()
    assert store.rows("show tables", space=space) == [("all_errors",), ("all_events",)]
    assert store.rows("select raw, properties from all_errors, all_events", space=space) == []


@pytest.mark.parametrize("deleted", [[], [3]])
def test_only_the_needed_columns_and_row_groups_are_read(store, deleted):
    numbers = np.arange(2 * ROW_GROUP_ROWS)
    columns, rows = {"a": "int64", "b": "int64"}, {"a": numbers, "b": numbers}
    file = store.root / store.add("tables/t", columns, rows, deleted=deleted, tier=1)
    # Column b of the second group becomes unreadable, under a checksum that fits.
    chunk = pq.read_metadata(file).row_group(1).column(1)
    data, start = bytearray(file.read_bytes()), chunk.data_page_offset
    data[start : start + chunk.total_compressed_size] = b"\xff" * chunk.total_compressed_size
    file.write_bytes(data)
    table = store.manifest.tables["tables/t"]
    segment = replace(table.segments[0], checksum=xxh3_64_intdigest(data))
    store.commit({"tables/t": replace(table, segments=(segment,))})
    assert store.rows("select sum(a) from t") == [(numbers.sum() - sum(deleted),)]
    assert store.rows("select sum(b) from t where a < ?", params=[3]) == [(3,)]
    assert store.root.name not in store.refusal("select sum(a * b) from t").message


@pytest.mark.parametrize("damage", ["flip", "empty", "remove", "swap"])
def test_a_damaged_segment_is_named_even_after_it_was_read_intact(store, damage):
    other = store.root / store.add("tables/t", {"n": "int64"}, {"n": [0x1111]})
    name = store.add("tables/t", {"n": "int64"}, {"n": [0x2222]})
    file, intact = store.root / name, (store.root / name).read_bytes()
    assert store.rows("select sum(n) from t") == [(0x3333,)]
    contents = {"flip": intact.replace(b"\x22\x22", b"\x23\x22"), "swap": other.read_bytes()}
    file.unlink() if damage == "remove" else file.write_bytes(contents.get(damage, b""))
    with pytest.raises(Refusal) as previewed:
        store.preview("t", 5)
    for refusal in (store.refusal("select sum(n) from t"), previewed.value):
        assert (refusal.status, refusal.code) == (503, "storage_damaged")
        assert refusal.message.startswith(name)
    file.write_bytes(intact)
    assert store.rows("select sum(n) from t") == [(0x3333,)]


def test_a_preview_reads_only_the_newest_segments_and_is_bounded_in_bytes(store):
    (store.root / store.add("tables/t", {"s": "string"}, {"s": ["old"]})).unlink()
    store.add("tables/t", {"s": "string"}, {"s": pa.array(["x" * 9000, "y" * 1000, "new"])})
    assert len(json.loads(store.preview("t", 3))["rows"]) == 3
    store.limits = QueryLimits(result_bytes=500)
    assert json.loads(store.preview("t", 1))["rows"] == [{"s": "new"}]
    for limit in (2, 3):
        with pytest.raises(Refusal, match="over 500 bytes"):
            store.preview("t", limit)
