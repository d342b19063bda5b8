"""JSON and NDJSON bodies: their forms, their limits, and how problems are listed."""

import json
import subprocess
import sys
import tracemalloc
from codecs import BOM_UTF8

import pytest

from api.rows import RowsBody, decode_rows
from api.rows.body import JSON, NDJSON
from store.parcel import KEY_HASH, ROW_HASH
from store.schema import Column, Schema, arrow_schema
from tests.api.rows.items import GOOD, ITEMS, decode, problems


def test_a_zero_byte_does_not_part_rows():
    assert problems(b"\n".join([GOOD + b"\0" + GOOD] * 300))


@pytest.mark.parametrize("copies", [1, 500])
def test_a_key_may_not_lose_digits_of_its_timestamp(copies):
    schema = Schema((Column("at", "timestamp", True),), key=("at",))
    row = b'{"at":"2027-01-04T09:30:00.12345600%dZ"}\n'
    assert decode(row % 0 * copies, schema=schema)[1] == copies
    assert len(problems(row % 1 * copies, schema=schema)) == copies


def test_every_problem_is_listed_with_its_place():
    body = b'{"id":"1","status":"a"}\n\n{"id":2,"Status":"a"}\r\n{"id":3,"id":3,"status":null}\n7'
    assert [tuple(problem.values()) for problem in problems(body)] == [
        (0, 1, "id", 'expected int64, got the string "1"'),
        (1, 3, "Status", 'unknown column; did you mean "status"?'),
        (1, 3, "status", "missing required column"),
        (2, 4, "id", "repeated column"),
        (2, 4, "status", "required, but got null"),
        (3, 5, None, "expected an object, got the number 7"),
    ]
    assert problems(b'[%s,{"id":1}]' % GOOD, JSON) == [
        {"row": 1, "column": "status", "message": "missing required column"}
    ]


def test_the_list_stops_but_the_count_does_not():
    _, verdict = decode(b'{"x":1}\n' * 20_000)
    assert verdict.message == "60000 problems; nothing was written"
    assert verdict.details["problem_count"] == 60_000
    assert len(verdict.details["problems"]) == 10_000


def test_a_problem_deep_in_a_large_body_has_the_right_row_and_line():
    rows = [GOOD] * 100_000 + [b'{"id":1}'] + [GOOD] * 3000
    (in_lines,) = problems(b"\n" + b"\n\n".join(rows))
    assert (in_lines["row"], in_lines["line"]) == (100_000, 200_002)
    assert [p["row"] for p in problems(b"[%s]" % b",".join(rows), JSON)] == [100_000]


@pytest.mark.parametrize("copies", [1, 1000])
def test_files_as_people_save_them_give_the_same_rows(copies):
    clean = decode(b"\n".join([GOOD] * copies))[0]
    assert clean.schema.names == [*arrow_schema(ITEMS).names, KEY_HASH, ROW_HASH]
    assert decode(BOM_UTF8 + b"\r\n" + (GOOD + b" \r\n\t\r\n") * copies)[0] == clean
    indented = json.dumps([json.loads(GOOD)] * copies, indent=2).replace("\n", "\r\n")
    assert decode(BOM_UTF8 + indented.encode() + b"\r\n", JSON)[0] == clean
    assert decode(b'{"\\u0069d":1,"status":"open"}\n' * copies)[0] == clean
    assert "UTF-16" in problems(indented.encode("utf-16"), JSON)[0]["message"]


@pytest.mark.parametrize("copies", [1, 1000])
@pytest.mark.parametrize(
    ("media_type", "pattern"),
    [
        (JSON, p)
        for p in (b"[%s", b"[%s,", b"[%s,]", b"[,%s]", b"[%s]]", b"[%s][]", b"%s", b"[[%s]]")
    ]
    + [
        (NDJSON, p)
        for p in (b"%s" + GOOD, b"%s,", b"[%s]", b"%s\n{", b'%s\n{"id":1,\n"status":"a"}')
    ],
)
def test_malformed_bodies_are_refused(media_type, pattern, copies):
    between = b"," if media_type == JSON else b"\n"
    assert problems(pattern % between.join([GOOD] * copies), media_type)


def test_missing_and_wrong_line_ends_are_named():
    assert "--data-binary" in problems(GOOD + GOOD, NDJSON)[0]["message"]
    assert "lone carriage return" in problems(GOOD + b"\r" + GOOD, NDJSON)[0]["message"]


def test_only_a_deliberately_empty_body_empties_a_table():
    for media_type, data in [(JSON, b""), (NDJSON, b""), (JSON, b" [ ]\n")]:
        assert decode(data, media_type, action="replace")[1] == 0
    for media_type in (JSON, NDJSON):
        for blank in (b"\n", BOM_UTF8):
            assert decode(blank, media_type)[1] == 0
            assert "white space" in problems(blank, media_type, action="replace")[0]["message"]


def test_a_delete_takes_the_key_and_nothing_else():
    assert decode(b'{"id":1}', action="delete")[0] == decode(GOOD)[0].select([KEY_HASH])
    assert "not a key column" in problems(GOOD, action="delete")[0]["message"]


@pytest.mark.parametrize("count", [3, 3000])
def test_one_row_over_the_limit_is_413(count):
    body = (GOOD + b"\n") * count
    assert decode(body, rows_max=count)[1] == count
    bodies = [RowsBody(NDJSON, body, count - 1), RowsBody(NDJSON, body, count)]
    rows, (refused, taken) = decode_rows(ITEMS, 7, "write", bodies)
    assert (refused.status, taken, rows.num_rows) == (413, count, count)


def test_empty_rows_cannot_fill_memory_through_a_wide_table():
    wide = Schema(tuple(Column(f"c{n}", "decimal(38,0)") for n in range(500)))
    body = RowsBody(NDJSON, b"{}\n" * 2200, 10**6, bytes_max=1 << 16)
    assert decode_rows(wide, 7, "write", [body])[1][0].status == 413


@pytest.mark.parametrize("media_type", [JSON, NDJSON])
def test_rows_may_be_longer_than_a_piece(media_type):
    rows = [{"id": n, "status": "},{" * 800_000 * (n % 2), "note": None} for n in range(4)]
    text = json.dumps(rows) if media_type == JSON else "\n".join(map(json.dumps, rows))
    assert decode(text.encode(), media_type)[0].select([0, 1, 2]).to_pylist() == rows


@pytest.mark.parametrize(
    "row",
    [
        b'{"v":' + b"[" * 10**6,
        b'{"v":' + b"[" * 10**5 + b"]" * 10**5 + b"}",
        b'{"v":[' + b"1," * 500_000 + b"1]}",
        b'{"v":' + b"9" * 10**6 + b"}",
        b'{"' + b"v" * 10**6 + b'":1}',
    ],
    ids=["unclosed", "deep", "long array", "long number", "long name"],
)
def test_hostile_rows_get_a_short_answer_in_little_memory(row):
    schema = Schema((Column("v", "decimal(9,2)"),))
    tracemalloc.start()
    try:
        found = problems(row, schema=schema) + problems(b"[%s]" % row, JSON, schema)
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()
    assert len(json.dumps(found)) < 1000


def test_one_body_cannot_complete_another():
    filler = b",".join([GOOD] * 300)
    halves = [b'[%s,{"id":1]' % filler, b'["status":"open"},%s]' % filler]
    bodies = [RowsBody(JSON, half, 1000) for half in halves]
    rows, verdicts = decode_rows(ITEMS, 7, "write", bodies)
    assert (rows.num_rows, [verdict.status for verdict in verdicts]) == (0, [400, 400])


def test_decoding_does_not_import_pandas():
    script = """if True:
        import sys
        from api.rows import RowsBody, decode_rows
        from store.ipc import pack_rows
        from store.schema import Column, Schema
        kinds = dict(k="string", t="timestamp", d="decimal(9,2)", f="float64", b="bool")
        schema = Schema(tuple(Column(*pair) for pair in kinds.items()), ("k",))
        row = b'{"k":"a","t":"2027-01-04T09:30:00.123456789Z","d":"1","f":null,"b":true}\\n'
        for data in (row, row * 500, row * 500 + b'{"k":"b"}'):
            rows, _ = decode_rows(schema, 1, "write", [RowsBody("application/x-ndjson", data, 999)])
        data = b"".join(pack_rows(rows.select(list(kinds))))
        body = RowsBody("application/vnd.apache.arrow.stream", data, 999)
        assert decode_rows(schema, 1, "write", [body])[1] == [501]
        assert "pandas" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], check=True)
