"""The JSON readers: which values each type takes, and that all three agree."""

import json
import random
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
from store.schema import Column, Schema
from tests.api.rows.items import ITEMS, decode, problems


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


@pytest.mark.parametrize("kind", TAKEN)
def test_every_reader_gives_each_value_exactly(kind):
    schema = Schema((Column("v", kind),))
    for token, value in {**TAKEN[kind], "null": None}.items():
        row = encoded(f'{{"v":{token}}}')
        assert decode(row, schema=schema)[0].to_pylist() == [{"v": value}]
        for read in (read_varied, read_uniform):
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


@pytest.mark.parametrize(
    ("first", "second"),
    [('"x"', '"x"y"'), ('"x"', '"x","y"'), ('"x"', '"x\\"'), ("null", '\n"x"'), ("null", ' "x"\n')],
)
def test_a_stray_quote_or_line_feed_between_two_joints_is_no_value(first, second):
    layout = layout_for(Schema((Column("v", "string"),)), False)
    with pytest.raises(Unfit):
        read_uniform(layout, [f'{{"v":{first}}}\n{{"v":{second}}}'.encode()], True)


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
