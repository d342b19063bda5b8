"""Arrow bodies: what real libraries emit, and what a hostile sender could."""

import io
import json
import random
import struct
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from api.refusal import Refusal
from api.rows import RowsBody, decode_rows
from api.rows.arrow_body import read_streams
from api.rows.body import ARROW, JSON
from api.rows.layout import layout_for
from store.schema import Column, Schema

TYPES = {
    "s": "string",
    "b": "bool",
    "i": "int32",
    "f": "float64",
    "m": "decimal(12,2)",
    "d": "date",
    "t": "timestamp",
    "n": "string",
}
EVERYTHING = Schema(tuple(Column(*pair) for pair in TYPES.items()), key=("s",))
LONG = "a string too long to lie inside its view: é"
MOMENT = datetime(2027, 1, 4, 8, 30, tzinfo=UTC)
FIRST = [LONG, True, 7, 1.5, Decimal("64.50"), date(2027, 1, 4), MOMENT, None]
ROWS = [dict(zip(TYPES, FIRST, strict=True)), {**dict.fromkeys(TYPES), "s": "b"}]


def stream(table, rows_per_batch=None, **options):
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows_per_batch)
    return sink.getvalue()


def decode(data, schema=EVERYTHING, media_type=ARROW, rows_max=10**6, bytes_max=1 << 20):
    body = RowsBody(media_type, data, rows_max, bytes_max)
    rows, (verdict,) = decode_rows(schema, 7, "replace", [body])
    return rows, verdict


def decode_column(kind, values, key=(), **options):
    schema = Schema((Column("v", kind),), key)
    return decode(stream(pa.table({"v": values}), **options), schema)


def from_pandas():
    frame = pd.DataFrame(ROWS).astype({"s": "category", "i": "Int8", "f": "float32", "n": float})
    frame["t"] = frame["t"].dt.tz_convert("Asia/Tokyo").dt.as_unit("ns")
    return [stream(pa.Table.from_pandas(f)) for f in (frame, frame.astype({"s": "str"}))]


def from_polars():
    frame = pl.DataFrame(ROWS).select(reversed(TYPES))
    frames = [frame, *(frame.cast({"s": k}) for k in (pl.Categorical, pl.Enum(["b", LONG])))]
    return [
        each.write_ipc_stream(None, compression=compression).getvalue()
        for each in frames
        for compression in ("uncompressed", "lz4", "zstd")
    ]


def from_duckdb():
    query = f"""select s::enum('b', '{LONG}') s, b, i::ubigint i, f::float f, m, d, t, null n from (
        values ('{LONG}', true, 7, 1.5, 64.500, date '2027-01-04', timestamptz '{MOMENT}'),
               ('b', null, null, null, null, null, null)) v(s, b, i, f, m, d, t)"""
    with duckdb.connect() as connection:
        plain = connection.sql(query).to_arrow_table()
        connection.sql("set arrow_output_version = '1.5'; set produce_arrow_string_view = true")
        newest = connection.sql(f"select * replace (s::text as s) from ({query})").to_arrow_table()
    return [stream(plain), stream(plain, 1), stream(newest)]


@pytest.mark.parametrize("emit", [from_pandas, from_polars, from_duckdb])
def test_real_libraries_give_the_same_rows_and_hashes_as_json(emit):
    expected, _ = decode(json.dumps(ROWS, default=str).encode(), media_type=JSON)
    assert expected.select(list(TYPES)).to_pylist() == ROWS
    for data in emit():
        rows, verdict = decode(data)
        assert verdict == 2, verdict.details
        assert rows == expected


@pytest.mark.parametrize(
    ("kind", "values", "expected"),
    [
        ("int64", pa.array([2**63 - 1], pa.uint64()), [2**63 - 1]),
        ("float64", pa.array([2**60, None]), [2.0**60, None]),
        ("decimal(5,2)", pa.array([-999], pa.int16()), [-999]),
        ("decimal(5,2)", pa.array([Decimal("1.5")], pa.decimal256(76, 70)), [Decimal("1.5")]),
        ("decimal(5,2)", pa.array([Decimal("1.5")], pa.decimal256(70, 30)), [Decimal("1.5")]),
        ("decimal(5,2)", pa.array([Decimal(100), None], pa.decimal128(3, -2)), [100, None]),
        ("decimal(38,20)", pa.array([Decimal(999999999)], pa.decimal32(9, 0)), [999999999]),
        ("date", pa.array([date.max], pa.date64()), [date.max]),
        ("timestamp", pa.array([MOMENT], pa.timestamp("s", "+02:00")), [MOMENT]),
        (
            "timestamp",
            pa.array([-1], pa.timestamp("ns", "UTC")),
            [datetime(1969, 12, 31, 23, 59, 59, 999999, UTC)],
        ),
        ("string", pa.RunEndEncodedArray.from_arrays([2, 3], ["a", None]), ["a", "a", None]),
        ("string", pa.array(["", None]).dictionary_encode(), ["", None]),
        ("string", pa.array([None], pa.string()).dictionary_encode(), [None]),
        ("string", pa.array([None], pa.string_view()).dictionary_encode(), [None]),
        ("string", pa.array([None], pa.dictionary(pa.int8(), pa.float64())), [None]),
        ("int32", pa.array([2**40, 1], mask=np.array([True, False])), [None, 1]),
    ],
)
def test_values_that_fit_are_taken(kind, values, expected):
    assert decode_column(kind, values)[0]["v"].to_pylist() == expected


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("int32", pa.array([0, 2**31])),
        ("int64", pa.array([0, 2**63], pa.uint64())),
        ("float64", pa.array([0, float("nan")])),
        ("float64", pa.array([0, 2**63 - 1])),
        ("decimal(38,9)", pa.array([0, 4 * 10**29], pa.decimal128(38, 0))),
        ("decimal(5,2)", pa.array([0, Decimal("0.001")], pa.decimal128(9, 3))),
        ("decimal(5,2)", pa.array([0, 1000])),
        ("date", pa.array([0, 2_932_897], pa.date32())),
        ("timestamp", pa.array([0, 2**62], pa.timestamp("s", "UTC"))),
        ("timestamp", pa.array([0, 1], pa.timestamp("ns", "UTC"))),
        ("string", pa.array([b"a", b"\xff"]).view(pa.string())),
        ("string", pa.array(["a", None])),
        ("string", pa.DictionaryArray.from_arrays([0, 1], ["a", None])),
    ],
)
def test_a_value_that_does_not_fit_is_named_by_its_row(kind, values):
    _, verdict = decode_column(kind, values, key=("v",), rows_per_batch=1)
    assert [(p["row"], p["column"]) for p in verdict.details["problems"]] == [(1, "v")]


def test_wrong_columns_are_listed_once_and_bad_values_by_row():
    columns = [[1.0, 2.0], [MOMENT.replace(tzinfo=None)] * 2, [1, 2], [1, 2], [0.0, np.inf]]
    table = pa.table([*columns, pa.array([10**10] * 2)], ["i", "t", "S", "i", "f", "m"])
    found = decode(stream(table))[1].details["problems"]
    assert [(p["row"], p["column"]) for p in found] == [
        *[(None, name) for name in "itSis"],
        *[(0, "m"), (1, "f"), (1, "m")],
    ]
    assert "time zone" in found[1]["message"]


def test_the_list_stops_but_the_count_does_not():
    details = decode_column("float64", np.full(30_000, np.nan))[1].details
    assert (details["problem_count"], len(details["problems"])) == (30_000, 10_000)


def test_a_stream_cut_anywhere_is_refused():
    data = stream(pa.table({"s": ["a", "b", "c"]}), 1)
    assert decode(data)[1] == 3
    assert {decode(data[:size])[1].status for size in range(1, len(data))} == {400}
    assert decode(data + data)[1].status == 400


def test_a_stream_without_rows_empties_and_a_file_is_explained():
    assert decode(stream(pa.table({"s": pa.array([], pa.string())})))[1] == 0
    _, verdict = decode(pl.DataFrame(ROWS).write_ipc(None).getvalue())
    assert "stream format" in verdict.details["problems"][0]["message"]


def repeated_view(text, count):
    view = struct.pack("<i4sii", len(text), text[:4], 0, 0)
    buffers = [None, pa.py_buffer(view * count), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.string_view(), count, buffers)


@pytest.mark.parametrize(
    "make",
    [
        lambda: pa.array(["x" * 2_000_000]),
        lambda: pa.DictionaryArray.from_arrays(np.zeros(10**5, np.int8), ["x" * 10**5]),
        lambda: pa.RunEndEncodedArray.from_arrays([10**5], ["x" * 10**5]),
        lambda: repeated_view(b"x" * 400_000, 30_000),
        lambda: pa.DictionaryArray.from_arrays([0], repeated_view(b"x" * 400_000, 30_000)),
        lambda: pa.nulls(900_000),
        lambda: pa.Array.from_buffers(pa.null(), 2**31 - 1, [None]),
    ],
    ids=["compressed", "dictionary", "runs", "views", "dictionary of views", "nulls", "rows"],
)
def test_a_small_stream_cannot_unpack_past_the_limit(make):
    assert decode_column("string", make(), compression="zstd")[1].status == 413


def test_dictionary_deltas_are_taken_but_cannot_multiply_a_dictionary():
    def growing(first):
        words = [[first, *map(str, range(n))] for n in range(30)]
        return pa.chunked_array([pa.DictionaryArray.from_arrays([len(w) - 1], w) for w in words])

    rows, _ = decode_column("string", growing("x"), emit_dictionary_deltas=True)
    assert rows["v"].to_pylist() == ["x", *map(str, range(29))]
    _, verdict = decode_column("string", growing("x" * 10**5), emit_dictionary_deltas=True)
    assert verdict.status == 413


@pytest.mark.parametrize("seed", range(3))
def test_damaged_streams_are_refused_or_give_valid_rows(seed):
    chance = random.Random(seed)
    runs = pa.table({"s": pa.RunEndEncodedArray.from_arrays([2, 3], ["a", "b"]), "x": [[1]] * 3})
    samples = [*from_pandas(), *from_polars(), *from_duckdb(), stream(runs)]
    taken = 0
    for _ in range(1200):
        data = bytearray(chance.choice(samples))
        for _ in range(chance.randrange(1, 4)):
            at = chance.randrange(len(data) - 4)
            if chance.random() < 0.3:
                at -= at % 4
                data[at : at + 4] = struct.pack("<i", chance.choice([-1, 0, 2**31 - 1, -(2**31)]))
            else:
                data[at] = chance.choice([chance.randrange(256), chance.randrange(28)])
        rows, verdict = decode(bytes(data))
        if isinstance(verdict, Refusal):
            json.dumps(verdict.details, ensure_ascii=False).encode()
        else:
            rows.validate(full=True)
            assert len(rows.to_pylist()) == verdict
            taken += 1
    assert 50 < taken < 1000


@pytest.mark.parametrize("emit", [from_pandas, from_polars, from_duckdb])
def test_company_changes_no_streams_verdict_and_no_row(emit):
    def outcome(bodies):
        rows, verdicts = decode_rows(EVERYTHING, 7, "write", bodies)
        return rows.to_pylist(), [getattr(verdict, "details", verdict) for verdict in verdicts]

    good = [RowsBody(ARROW, data, 100) for data in emit()]
    sent = pa.ipc.open_stream(good[0].data).read_all()
    others = [
        RowsBody(ARROW, good[0].data.replace("é".encode(), b"\xff\xff"), 100),
        RowsBody(ARROW, good[0].data[:-8], 100),
        RowsBody(ARROW, good[0].data, 1),
        RowsBody(ARROW, good[0].data, 100, 50),
        *(RowsBody(ARROW, stream(rows), 100) for rows in (sent[:0], sent[1:], sent[:1])),
    ]
    for other in [*good, *others]:
        bodies = [good[0], other, good[0]]
        alone = [outcome([body]) for body in bodies]
        expected = [row for rows, _ in alone for row in rows], [each for _, (each,) in alone]
        assert outcome(bodies) == expected
    assert read_streams(layout_for(EVERYTHING, False), [good[0], others[-1]])[1] == [2, 1]
