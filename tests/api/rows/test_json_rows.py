"""JSON and NDJSON bodies: what is taken, what is refused, and that all readers agree."""

import json
import random
import subprocess
import sys
import tracemalloc
from codecs import BOM_UTF8
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from api.refusal import Refusal
from api.rows import RowsBody, decode_rows, json_body
from api.rows.body import JSON, NDJSON
from api.rows.json_uniform import read_uniform
from api.rows.json_varied import read_varied
from api.rows.layout import layout_for
from api.rows.values import Unfit
from store.parcel import KEY_HASH, ROW_HASH
from store.schema import Column, Schema, arrow_schema

ITEMS = Schema(
    (Column("id", "int64", True), Column("status", "string", True), Column("note", "string")),
    key=("id",),
)
GOOD = b'{"id":1,"status":"open"}'


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


TAKEN = {
    "string": {
        '""': "",
        '"null"': "null",
        '" é\u2028\x7f"': " é\u2028\x7f",
        r'"\ud83d\ude00\u0000\n"': "😀\0\n",
        r'"\\"': "\\",
        r'"\\\"},{\""': '\\"},{"',
        '"},{"': "},{",
    },
    "bool": {"true": True, "false": False},
    "int32": {"-0": 0, "10": 10, "2147483647": 2**31 - 1, "-2147483648": -(2**31)},
    "int64": {"0": 0, "9223372036854775807": 2**63 - 1, "-9223372036854775808": -(2**63)},
    "float64": {
        "1": 1.0,
        "-0.1": -0.1,
        "1E+2": 100.0,
        "5e-324": 5e-324,
        "9007199254740992": 2.0**53,
        "9007199254740993.0": 2.0**53,
        str(2**100): 2.0**100,
    },
    "decimal(5,2)": {
        '"999.99"': Decimal("999.99"),
        "-0.1": Decimal("-0.1"),
        '"+007.5000"': Decimal("7.5"),
        '"01"': 1,
        "12e1": 120,
        '"1E-2"': Decimal("0.01"),
        "0e99999999999999999999": 0,
    },
    "decimal(38,9)": {"9" * 29 + ".999999999": Decimal("9" * 29 + ".999999999"), '"1"': 1},
    "decimal(2,2)": {"0.99": Decimal("0.99")},
    "date": {'"0001-01-01"': date.min, '"9999-12-31"': date.max, '"2028-02-29"': date(2028, 2, 29)},
    "timestamp": {
        '"2027-01-04T09:30:00+01:00"': utc(2027, 1, 4, 8, 30),
        '"2027-01-04t09:30:00z"': utc(2027, 1, 4, 9, 30),
        '"2027-01-04 09:30:00.5-00:30"': utc(2027, 1, 4, 10, 0, 0, 500000),
        '"1969-12-31T23:59:59.999999999Z"': utc(1969, 12, 31, 23, 59, 59, 999999),
        '"0001-01-01T00:00:00Z"': utc(1, 1, 1),
        '"9999-12-31T23:59:59.999999Z"': utc(9999, 12, 31, 23, 59, 59, 999999),
    },
}
REFUSED = {
    "string": ["1", "true", "[]", '{"a":"b"}', r'"\ud800"', r'"\udc00"', r'"\x"', '"\udcff"'],
    "bool": ["1", '"true"', "True", "TRUE"],
    "int32": ["2147483648", "-2147483649", "9999999999"],
    "int64": ['"1"', "1.0", "1e2", "true", "01", "-01", "+1", "0x1", "-", str(2**63), "9" * 5000],
    "float64": [
        "NaN",
        "-Infinity",
        "1e999",
        "9007199254740993",
        '"1"',
        "1.",
        ".5",
        "00.1",
        "9" * 5000,
    ],
    "decimal(5,2)": [
        "1000",
        "0.001",
        '"NaN"',
        '""',
        '"null"',
        '" 1"',
        '"1_0"',
        '"٣"',
        "01",
        "true",
    ],
    "decimal(38,9)": ["4e29", '"4e29"', "4" + "0" * 29, "1e" + "9" * 5000, "1e-" + "9" * 5000],
    "decimal(2,2)": ["1"],
    "date": ['"2027-02-29"', '"0000-01-01"', '"20270104"', '"2027-1-4"', '"2027-01-04\\n"', "1"],
    "timestamp": [
        '"2027-01-04T09:30:00"',
        '"2027-01-04"',
        '"2027-01-04T09:30Z"',
        '"2027-01-04T09:30:00+0100"',
        '"2027-01-04T09:30:00+24:00"',
        '"2027-01-04T09:30:00+01:60"',
        '"2027-01-04T24:00:00Z"',
        '"2016-12-31T23:59:60Z"',
        '"2027-02-30T00:00:00Z"',
        '"0000-12-31T23:59:00-23:59"',
        '"0001-01-01T00:00:00+00:01"',
        '"9999-12-31T23:59:59-00:01"',
        r'"2027-01-04T09:30:00\\u005a"',
        "1798761600",
    ],
}


def encoded(text):
    return text.encode(errors="surrogateescape")


def decode(data, media_type=NDJSON, schema=ITEMS, action="write", rows_max=10**6):
    rows, (verdict,) = decode_rows(schema, 7, action, [RowsBody(media_type, data, rows_max)])
    return rows, verdict


def problems(*arguments, **options):
    rows, verdict = decode(*arguments, **options)
    assert (rows.num_rows, verdict.status, verdict.code) == (0, 400, "invalid_rows")
    return verdict.details["problems"]


@pytest.mark.parametrize("kind", TAKEN)
def test_every_reader_gives_each_value_exactly(kind):
    schema = Schema((Column("v", kind),))
    for token, value in {**TAKEN[kind], "null": None}.items():
        row = encoded(f'{{"v":{token}}}')
        assert decode(row, schema=schema)[0].to_pylist() == [{"v": value}]
        for read in [read_varied] if '\\"' in token else [read_varied, read_uniform]:
            rows, _ = read(layout_for(schema, False), [row, row], True)
            assert rows.to_pylist() == [{"v": value}] * 2


@pytest.mark.parametrize("kind", REFUSED)
def test_every_reader_refuses_what_would_have_to_be_converted(kind):
    schema = Schema((Column("v", kind),))
    for token in REFUSED[kind]:
        row = encoded(f'{{"v":{token}}}')
        (problem,) = problems(row, schema=schema)
        assert problem["message"].startswith(f"expected {kind}, got ")
        assert len(problem["message"]) < 200
        for read in (read_uniform, read_varied):
            with pytest.raises(Unfit):
                read(layout_for(schema, False), [row, row], True)


@pytest.mark.parametrize("options", [{}, {"indent": 2}, {"separators": (" , ", " : ")}])
def test_rows_with_gaps_and_in_any_order_are_read_by_column(options):
    rows = [
        {"id": 1, "status": 'a "b": {c},\\', "note": None},
        {"note": "null", "status": "", "id": -2},
        {"status": "\0", "id": 3},
    ]
    text = json.dumps(rows, **options)[1:-1].strip().encode()
    table, counts = read_varied(layout_for(ITEMS, False), [text, text], False)
    assert counts == [3, 3]
    assert table.select([0, 1, 2]).to_pylist() == [{"note": None} | row for row in rows] * 2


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
        from store.parcel import pack_rows
        from store.schema import Column, Schema
        kinds = dict(k="string", t="timestamp", d="decimal(9,2)", f="float64", b="bool")
        schema = Schema(tuple(Column(*pair) for pair in kinds.items()), ("k",))
        row = b'{"k":"a","t":"2027-01-04T09:30:00.123456789Z","d":"1","f":null,"b":true}\\n'
        for data in (row, row * 500, row * 500 + b'{"k":"b"}'):
            rows, _ = decode_rows(schema, 1, "write", [RowsBody("application/x-ndjson", data, 999)])
        data = bytes(pack_rows(rows.select(list(kinds))))
        body = RowsBody("application/vnd.apache.arrow.stream", data, 999)
        assert decode_rows(schema, 1, "write", [body])[1] == [501]
        assert "pandas" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def random_body(chance, schema, media_type, spelling):
    """Give rows that are mostly alike and mostly right, and sometimes damage the bytes."""
    colon, comma, strays = spelling
    count = chance.randrange(1, 7)
    rows = []
    for _ in range(count):
        members = []
        for column in schema.columns:
            tokens = list(TAKEN[column.type])
            if chance.random() < strays:
                tokens = chance.choice([REFUSED[column.type], ["null"], ["null"]])
            members.append(f'"{column.name}"{colon}{chance.choice(tokens)}')
        if chance.random() < strays:
            members = chance.choices(members, k=chance.randrange(len(members) + 2))
        if chance.random() < 3 * strays:
            chance.shuffle(members)
        rows.append(encoded("{" + comma.join(members) + "}"))
    data = bytearray(
        b"[%s]" % encoded(comma).join(rows) if media_type == JSON else b"\n".join(rows)
    )
    while chance.random() < 0.25:
        at = chance.randrange(len(data) + 1)
        data[at : at + chance.randrange(2)] = chance.choice(
            [b"", bytes([chance.choice(b'"\\{}[],: \n\r\t\x0b\x00\xff\xc30159.-eZ')])]
        )
    return RowsBody(media_type, bytes(data), chance.choice([5, 100, 100]))


def outcome(schema, bodies):
    rows, verdicts = decode_rows(schema, 7, "write", bodies)
    rows.validate(full=True)
    verdicts = [(v.status, v.details) if isinstance(v, Refusal) else v for v in verdicts]
    json.dumps(verdicts, ensure_ascii=False).encode()
    return rows.to_pylist(), verdicts


@pytest.mark.parametrize("seed", range(4))
def test_fast_readers_and_company_change_no_verdict_and_no_row(seed, monkeypatch):
    chance = random.Random(seed)
    taken = 0
    for _ in range(300):
        kinds = chance.choices(list(TAKEN), k=chance.randrange(1, 4))
        columns = tuple(Column(f"c{n}", k, chance.random() < 0.5) for n, k in enumerate(kinds))
        schema = Schema(columns, ("c0",) if chance.random() < 0.3 else ())
        media_type = chance.choice([JSON, NDJSON])
        marks = chance.choice([(":", ","), (": ", ", "), (" :\t", "  , ")])
        spelling = (*marks, chance.choice([0, 0, 0.1]))
        bodies = [random_body(chance, schema, media_type, spelling) for _ in range(3)]

        monkeypatch.setattr(json_body, "BULK_BYTES_MIN", 1 << 30)
        alone = [outcome(schema, [body]) for body in bodies]
        expected = [r for rows, _ in alone for r in rows], [verdict for _, (verdict,) in alone]
        monkeypatch.setattr(json_body, "BULK_BYTES_MIN", 0)
        monkeypatch.setattr(json_body, "PIECE_BYTES", chance.choice([60, 1 << 20, 1 << 20]))
        monkeypatch.setattr(json_body, "SUSPECT_PIECE_BYTES", chance.choice([20, 1 << 20]))
        assert outcome(schema, bodies) == expected, bodies

        for body, (rows, _) in zip(bodies, alone, strict=True):
            if rows:  # another parser sees as many rows
                lines = [line for line in body.data.split(b"\n") if line.strip()]
                parsed = json.loads(body.data) if media_type == JSON else map(json.loads, lines)
                assert len(list(parsed)) == len(rows)
                taken += 1
    assert 200 < taken < 700
