"""How requests are checked, and how values are spelled."""

import json
import math
import random
import struct
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

from api.query.messages import ARROW, JSON, NDJSON
from api.rows import RowsBody, decode_rows
from store.schema import Column, Schema, arrow_schema


def test_a_preview_can_be_posted_back_and_sql_spells_the_same(store):
    pick = random.Random(3)

    def double():
        value = struct.unpack("d", pick.randbytes(8))[0]
        return pick.choice([value if math.isfinite(value) else -0.0, pick.random() * 2**64, 1.0])

    def decimal(digits, scale):
        bound = 10 ** pick.randint(0, digits) - 1
        return Decimal(f"{pick.randint(-bound, bound)}e-{scale}")

    def instant():
        fraction = timedelta(microseconds=pick.choice([0, 1, 500_000]))
        return datetime(1, 1, 1, tzinfo=UTC) + timedelta(0, pick.randrange(3155 * 10**8)) + fraction

    makers = {
        "string": lambda: "".join(pick.choices('a"\\\n\0\x1f\x7fé\u2028🦆', k=pick.randrange(5))),
        "bool": lambda: pick.random() < 0.5,
        "int32": lambda: pick.randrange(-(2**31), 2**31),
        "int64": lambda: pick.choice([-(2**63), 2**63 - 1, 2**53 + 1]),
        "float64": double,
        "decimal(38,38)": lambda: decimal(38, 38),
        "decimal(12,2)": lambda: decimal(12, 2),
        "decimal(20,0)": lambda: decimal(20, 0),
        "date": lambda: date.fromordinal(pick.choice([1, 3_652_059, pick.randrange(1, 10**6)])),
        "timestamp": instant,
    }
    schema = Schema(tuple(Column(f"c{number}", kind) for number, kind in enumerate(makers)))
    values = [
        [make() if pick.random() < 0.9 else None for _ in range(700)] for make in makers.values()
    ]
    rows = pa.table(values, schema=arrow_schema(schema))
    store.add("tables/t", schema.columns, rows)
    newest = json.loads(store.preview("t", 700))["rows"]
    posted, verdicts = decode_rows(
        schema, 0, "write", [RowsBody(JSON, json.dumps(newest).encode(), 700)]
    )
    assert verdicts == [700]
    assert repr(posted[::-1].to_pylist()) == repr(rows.to_pylist())
    assert repr(store.json("from t")["rows"]) == repr(newest[::-1])


SPELLINGS = {
    "64.5::decimal(12,2)": "64.50",
    "-0.00000001::decimal(18,10)": "-0.0000000100",
    "'2027-01-04 09:30+01'::timestamptz": "2027-01-04T08:30:00Z",
    "'1969-12-31 23:59:59.25'::timestamp": "1969-12-31T23:59:59.250000Z",
    "['infinity'::date, '2027-01-04', null]": ["infinity", "2027-01-04", None],
    "'-infinity'::timestamp_ns": "-infinity",
    "['nan'::double, 'inf', '-inf', null, 0.1]": ["NaN", "Infinity", "-Infinity", None, 0.1],
    "sum(9223372036854775807) * 4": (2**63 - 1) * 4,
    "340282366920938463463374607431768211455::uhugeint": 2**128 - 1,
    "[{'a\"': [1.5, null]}, null, {'a\"': []}]": [{'a"': ["1.5", None]}, None, {'a"': []}],
    "[map {1: true}, null, map {}]": [{"1": True}, None, {}],
    "[[1, 2]::int[2], null, [3, 4]]": [[1, 2], None, [3, 4]],
    "[('{\"a\":' || chr(10) || '1}')::json, 'NaN', null]": [{"a": 1}, "NaN", None],
    "interval 26 hours": "26:00:00",
    "'a'::enum('a', 'b')": "a",
    "union_value(n := 2)": {"n": 2},
    "{'a': 1}::variant": {"a": 1},
    "null": None,
}


@pytest.mark.parametrize(("expression", "expected"), SPELLINGS.items())
def test_values_are_spelled_without_loss(store, expression, expected):
    assert store.rows(f"select {expression}") == [(expected,)]


def test_every_type_has_valid_json_in_every_batch(store):
    sql = "select * exclude (large_enum) from test_all_types(), range(2750) order by range, bool"
    rows = store.json(sql)["rows"]
    assert [row | {"range": 0} for row in rows[-3:]] == rows[:3]
    assert set(rows[2].values()) == {None, 0}


def test_the_three_formats_agree_and_keep_repeated_names_apart(store):
    sql = "select range a, 'x' || chr(10) a, true a_1 from range(10000)"
    expected = [{"a": number, "a_2": "x\n", "a_1": True} for number in range(10000)]
    reply = store.json(sql, accept="text/html")
    assert reply["rows"] == expected
    assert reply["columns"][1] == {"name": "a_2", "type": "VARCHAR"}
    media_type, lines = store.reply(sql, accept=f"{JSON};q=0.5, {NDJSON.upper()}")
    assert (media_type, list(map(json.loads, lines.splitlines()))) == (NDJSON, expected)
    media_type, stream = store.reply(sql, accept=ARROW)
    assert (media_type, pa.ipc.open_stream(stream).read_all().to_pylist()) == (ARROW, expected)
    empty = pa.ipc.open_stream(store.reply("select 1 n where false", accept=ARROW)[1]).schema
    assert (empty.names, empty.metadata) == (["n"], {b"rowgate.epoch": b"1"})


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        pytest.param(b"select 1", 400, "malformed", id="bare SQL"),
        pytest.param(b"{}", 400, "`sql`", id="no sql"),
        pytest.param(b'{"sql": "select 1", "spaces": "a"}', 400, "`spaces`", id="unknown field"),
        pytest.param(b'{"sql": "select 1", "params": 1}', 400, "params", id="scalar params"),
        pytest.param(b'{"sql": "select \xff"}', 400, "UTF-8", id="not UTF-8"),
        pytest.param(b'{"sql": "select 1\\u0000; x"}', 400, "NUL", id="NUL"),
        pytest.param(b'{"sql":"","params":' + b"[" * 17 + b"]" * 17 + b"}", 400, "16", id="deep"),
        pytest.param(b'{"sql":"","params":' + b"[" * 99_999, 400, "16", id="very deep"),
        pytest.param(
            b'{"sql":"select ' + b"(" * 2000 + b"1" + b")" * 2000 + b'"}', 400, "", id="deep SQL"
        ),
        pytest.param(b" " * (1 << 21), 413, "1048576", id="large"),
    ],
)
def test_a_wrong_request_is_told_why(store, body, status, words):
    refusal = store.refusal(body)
    assert refusal.status == status
    assert words in refusal.message


def test_a_body_may_be_saved_with_a_byte_order_mark(store):
    assert store.rows(b'\xef\xbb\xbf{"sql": "select 1"}\r\n') == [(1,)]


@pytest.mark.parametrize("shape", ["%s", "[%s]", "{'a': %s}", "map {1: %s}", "array_value(%s)"])
def test_an_interval_that_would_overflow_is_refused(store, shape):
    def query(hours):
        return f"select n, {shape % 'to_hours(n)'} as n from unnest([1, {hours}]) t(n) order by 1"

    assert "cast it to VARCHAR" in store.refusal(query(-3_000_000)).message
    (_, first), (hours, second) = store.rows(query(999_999))
    assert ("01:00:00" in str(first), hours, "999999:00:00" in str(second)) == (True, 999_999, True)
