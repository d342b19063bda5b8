"""The fast reader must be invisible: the same rows and reasons as the reader for any lines."""

import random

import pytest

from api.events import decode, decode_events, read_alike
from api.events.body import split_lines
from api.events.lines import TidyLines
from store.events.outline import whole_lines
from store.events.rows import GARBAGE, STRING
from store.ipc import pack_rows, unpack_rows
from tests.event_space import SEED, body

PLAIN = [
    *(b'"text"', b'""', b'"a b"', b'"12"', '"\u00fc\U0001f600"'.encode(), b"true", b"false"),
    *(b"null", b"0", b"-0", b"7", b"-12", b"9007199254740993", b"0.5", b"-0.0", b"1e5", b"2.5E-7"),
]
UNUSUAL = [
    *(b'"a,b"', b'"a}"', b'"{"', b'","', b'"a\\"b"', b'"\\\\"', b'"\\u0041"', b'"\\ud800"'),
    *(b'"a\tb"', b'"\0"', b'"\xff"', b'"\xc3"', b'"', b'"open', b'shut"', b'"a""b"', b'":"'),
    *(b"01", b"-01", b"00.5", b"+1", b"1.", b".5", b"-", b"1e", b"1e999", b"1 ", b" 1", b"1 2"),
    *(b"9223372036854775807", b"9223372036854775808", b"0." + b"1" * 40, b"1e-400", b"NaN"),
    *(b"True", b"nul", b"", b"\0", b"[]", b"[1]", b"{}", b'{"a":1}', b'1,"extra":2', b"1}"),
]
USUAL = {
    b"event": [b'"a"', b'"b"', b'"page_view"', b'"Bad"'],
    b"time": [b"1700000000", b"1700000000.25", b'"2027-01-04T09:30:00Z"', b'"soon"', b"null"],
    b"nonce": [b"1", b'"1"', b'"x"', b"null"],
    b"deleted": [b"true", b"false"],
}
GROUPS = [b"properties", b"attrs", b"references", b"refs"]
NAMES = [b"n", b"m", b"k", b"path", b"ip", b"event", b"time", b"user_id"]
STRAY = b'"{}[],: \\\0\t1a'


def random_shape(chance):
    """Give a function that writes lines with the same names and spacing."""
    comma, colon = chance.choice([(b",", b":"), (b", ", b": "), (b",", b": ")])
    members = {b"event": None} | {name: None for name in USUAL if chance.random() < 0.2}
    names = chance.sample(NAMES, len(NAMES))
    if chance.random() < 0.15:
        names.insert(chance.randint(5, 8), chance.choice([b"Bad", b"\\u006e", b"", *names]))
    for group in chance.sample(GROUPS, chance.randint(0, 2)):
        members[group] = [names.pop() for _ in range(chance.randint(0, 4))]
    order = chance.sample(list(members), len(members))
    oddness = chance.choice([0, 0.01, 0.05])

    def value(usual):
        return chance.choice(PLAIN + UNUSUAL if chance.random() < oddness else usual)

    def spell(pairs):
        return b"{%b}" % comma.join(b'"%b"%b%b' % (name, colon, text) for name, text in pairs)

    def member(name):
        if members[name] is None:
            return value(USUAL[name])
        return spell((field, value(PLAIN)) for field in members[name])

    return lambda: spell((name, member(name)) for name in order)


def damage(chance, line):
    at = chance.randrange(len(line))
    return line[:at] + chance.choice([b"", bytes([chance.choice(STRAY)])]) + line[at + at % 2 :]


def meaning(bodies):
    """Give the rows as the writer gets them, with whole lines and without unused members."""
    packed, verdicts = decode_events(SEED, bodies)
    rows = []
    for batch in unpack_rows(b"".join(pack_rows(packed))).to_batches():
        batch.validate(full=True)
        lines = whole_lines(batch["raw"], batch["outline"]).to_pylist()
        for row, line in zip(batch.to_pylist(), lines, strict=True):
            if row["action"] == GARBAGE:
                rows.append((row["raw"], row["error"], row["_line_bytes"]))
                continue
            for field in row["fields"]:
                del field["bits" if field["kind"] == STRING else "text"]
            rows.append(row | {"raw": line, "outline": None})
    return rows, verdicts


@pytest.fixture
def compare(monkeypatch):
    """Check both readers on some bodies, and give how many lines the fast one took."""

    def run(bodies):
        taken = []

        def counted(lines):
            found = read_alike.read_alike(lines)
            taken.append(int(found[1].sum()) if found else 0)
            return found

        monkeypatch.setattr(decode, "read_alike", lambda _: None)
        expected = meaning(bodies)
        monkeypatch.setattr(decode, "read_alike", counted)
        assert meaning(bodies) == expected
        return sum(taken)

    monkeypatch.setattr(read_alike, "LINES_MIN", 1)
    return run


def test_the_readers_agree_on_random_lines(compare):
    line_count = fast_count = 0
    for seed in range(300):
        chance = random.Random(seed)
        shapes = [random_shape(chance) for _ in range(chance.randint(1, 3))]
        lines = [chance.choice(shapes)() for _ in range(40)]
        lines = [damage(chance, line) if chance.random() < 0.05 else line for line in lines]
        lines += chance.sample(lines, 8)  # so that damaged outlines are common enough to plan
        tracked = {"track_ip": True, "ip": "127.0.0.1"} if seed % 3 == 0 else {}
        bodies = [body(b"\n".join(lines[:25]), **tracked), body(b"\r\n".join(lines[25:]))]
        line_count, fast_count = line_count + len(lines), fast_count + compare(bodies)
    assert fast_count > line_count / 2


@pytest.mark.parametrize("member", [b"event", b"time", b"nonce", b"field"])
def test_the_readers_agree_on_each_spelling_in_each_place(compare, member):
    line = b'{"event":%(event)b,"time":%(time)b,"attrs":{"n":%(field)b},"nonce":%(nonce)b}'
    usual = {b"event": b'"a"', b"time": b"5", b"nonce": b"6", b"field": b"7"}
    for value in PLAIN + UNUSUAL:
        lines = [line % usual] * 6 + [line % (usual | {member: value})] * 2
        taken = compare([body(b"\n".join(lines))])
        assert taken >= 6 or not value.isascii(), value


@pytest.mark.parametrize("line", [b"{}", b"17", b'"', b'{"event":}', b'{"event":\0}', b'":}'])
def test_lines_without_a_value_to_cut_are_garbage(compare, line):
    assert compare([body(b"\n".join([line] * 8))]) == 0


def test_the_readers_agree_on_an_indented_array(compare):
    event = b'  {\n    "event": "a",\n    "attrs": {"n": 1, "m": "x"}\n  }'
    compare([body(b"[\n%b\n]" % b",\n".join([event] * 8))])
    assert compare([body(b"[%b]" % b",".join([b'{"event":"a"}'] * 8))]) == 8


@pytest.mark.parametrize("ending", [b"", b"\n"])
@pytest.mark.parametrize("odd", [b"{broken", b'{"event":"Bad"}', b"{", b"", b" {}", b"17"])
def test_a_large_body_reads_the_same_whether_it_is_tidy_or_not(monkeypatch, odd, ending):
    monkeypatch.setattr(decode, "BLOCK_LINES", 1000)
    lines = [b'{"event":"a","attrs":{"n":%d}}' % number for number in range(2500)]
    lines[::700] = [odd] * 4
    tidy, untidy = (body(gap.join(lines) + ending) for gap in (b"\n", b"\r\n"))
    assert isinstance(split_lines(tidy), TidyLines) == odd.startswith(b"{")
    assert meaning([tidy]) == meaning([untidy])
    assert decode_events(SEED, [body(tidy.data, rows_max=2400)])[1][0].status == 413
