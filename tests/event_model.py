"""Random lines whose fate is known, and a space that takes them one at a time in plain Python."""

import json
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
VALUES = [
    *("", "plain", 'say "hi": \\', "\\", "ü\u2028😀\0", "42", "2027-01-04", True, False, None),
    *(0, -7, 2**53, -(2**53), 2**53 + 1, 2**63 - 1, -(2**63), 0.5, 1.0, -1e300, 5e-324),
]
TIMES = {
    1700000000: 1700000000_000000,
    1700000000.25: 1700000000_250000,
    "2023-11-14T23:13:20+01:00": 1700000000_000000,
    "1969-12-31 23:59:59.5": -500000,
}
BAD_LINES = [
    b"{",
    b"17",
    b'{"event":"a"} {"event":"a"}',
    b'{"properties":{"n":1}}',
    b'{"event":"Bad"}',
    b'{"event":"ghost","extra":1}',
    b'{"event":"ghost","properties":{"ghost":1,"n":[1]}}',
    b'{"event":"a","properties":{"ghost":1,"ghost":2}}',
    b'{"event":"a","attrs":{"ghost":"\\""},"refs":{"ghost":2}}',
    b'{"event":"a","properties":{"ghost":9223372036854775808}}',
    b'{"event":"a","properties":{"ghost":1,"n__int":1}}',
    b'{"event":"a","properties":{"ghost":"\xff"}}',
    b'{"event":"a","time":"yesterday","nonce":1}',
    b'{"event":"ghost","deleted":true}',
]


@dataclass
class Line:
    text: bytes
    event: str | None = None  # None for garbage
    fields: list = field(default_factory=list)  # name, value, whether a reference
    time_us: int | None = None
    nonce: str | None = None
    deleted: bool = False


def random_lines(chance, count, events="abc", names=("n", "m", "k", "event", "time")):
    values = chance.sample(VALUES, chance.randint(2, len(VALUES)))
    return [_random_line(chance, events, names, values) for _ in range(count)]


def _random_line(chance, events, names, values):
    if chance.random() < 0.15:
        return Line(chance.choice(BAD_LINES))
    line = Line(b"", chance.choice(events))
    sent = {"event": line.event}
    unused = chance.sample(names, len(names))
    for group in ("properties", "attrs", "references", "refs"):
        if chance.random() < 0.4:
            taken = [unused.pop() for _ in range(min(chance.randint(0, 3), len(unused)))]
            sent[group] = {name: chance.choice(values) for name in taken}
            line.fields += [(*pair, group.startswith("ref")) for pair in sent[group].items()]
    if chance.random() < 0.3:
        sent["time"], line.time_us = chance.choice(list(TIMES.items()))
    if chance.random() < 0.4:
        sent["nonce"] = chance.choice([1, "1", 2, "x"])
        line.nonce = str(sent["nonce"])
        if chance.random() < 0.4:
            sent["deleted"] = line.deleted = chance.random() < 0.6
    elif chance.random() < 0.1:
        sent["nonce"] = None
    members = dict(chance.sample(list(sent.items()), len(sent)))
    separators = chance.choice([(",", ":"), (" , ", " : ")])
    text = json.dumps(members, separators=separators, ensure_ascii=chance.random() < 0.5)
    line.text = f"{chance.choice(['', ' '])}{text}".encode()
    return line


def random_cuts(chance, items):
    """Cut a list into consecutive, non-empty pieces."""
    longest = chance.choice([1, 3, 10, len(items)])
    pieces = []
    while items:
        size = chance.randint(1, longest)
        pieces.append(items[:size])
        items = items[size:]
    return pieces


def random_body(chance, lines):
    ending = chance.choice([b"\n", b"\r\n", b"\n \n"])
    start = chance.choice([b"", b"\xef\xbb\xbf", b"\n"])
    return start + ending.join(line.text for line in lines) + chance.choice([b"", ending])


class ModelSpace:
    def __init__(self, columns_max=1000, views_max=1000):
        self.columns_max, self.views_max = columns_max, views_max
        self.columns = {}  # by event: a dict for each automatic column
        self.rows = {}  # by event, then identity: the line, and its values by column name
        self.garbage = []

    def take(self, line, public_name=None):
        if line.event is None or (line.deleted and public_name):
            return self.garbage.append(line.text)
        identity = object() if line.nonce is None else (public_name, line.time_us, line.nonce)
        if line.deleted:
            return self.rows.get(line.event, {}).pop(identity, None)
        columns = [dict(column) for column in self.columns.get(line.event, [])]
        values = {
            _place(columns, name, value, reference): value
            for name, value, reference in line.fields
            if value is not None
        }
        if len(columns) > self.columns_max or len({*self.columns, line.event}) > self.views_max:
            return self.garbage.append(line.text)
        self.columns[line.event] = columns
        rows = self.rows.setdefault(line.event, {})
        if not (public_name and identity in rows):
            rows.pop(identity, None)
            rows[identity] = (line, values)
        return None

    def described(self, event):
        return [(each["name"], each["type"], each["reference"]) for each in self.columns[event]]

    def raw_garbage(self):
        return [text.decode(errors="backslashreplace") for text in self.garbage]

    def usage_bytes(self):
        held = [line.text for rows in self.rows.values() for line, _ in rows.values()]
        return sum(map(len, held + self.garbage))

    def expected_rows(self, event):
        """Give a view's rows in order, without nulls. `time` is there only if it was sent."""
        floats = {column["name"] for column in self.columns[event] if column["type"] == "float64"}
        return [
            {"event": event}
            | ({} if line.nonce is None else {"_nonce": line.nonce})
            | ({} if line.time_us is None else {"time": EPOCH + timedelta(0, 0, line.time_us)})
            | {name: _exact_float(x) if name in floats else x for name, x in values.items()}
            for line, values in self.rows[event].values()
        ]


def comparable(rows):
    """Drop nulls and default times, and spell values so that 1, 1.0 and True differ."""
    return [
        {
            name: value.isoformat() if name == "time" else repr(value)
            for name, value in row.items()
            if value is not None
            and name != "_received_at"
            and not (name == "time" and value == row.get("_received_at"))
        }
        for row in rows
    ]


def _exact_float(number):
    assert float(number) == number
    return float(number)


def _place(columns, name, value, reference):
    type_ = {str: "string", bool: "bool", int: "int64", float: "float64"}[type(value)]
    long = type_ == "int64" and abs(value) > 2**53
    for column in columns:
        if column["field"] != name:
            continue
        if (column["type"], type_) == ("int64", "float64") and not column["long"]:
            column["type"] = "float64"
        if column["type"] == type_ or (column["type"], type_, long) == ("float64", "int64", False):
            break
    else:
        column = {"field": name, "name": name, "type": type_, "long": False, "reference": False}
        while column["name"] in ["event", "time", *(other["name"] for other in columns)]:
            column["name"] += "__" + type_.removesuffix("64")
        columns.append(column)
    column["long"] |= long
    column["reference"] |= reference
    return column["name"]
