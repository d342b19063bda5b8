import json
import random
import tracemalloc
from datetime import UTC, datetime

import pytest
from xxhash import xxh3_128_digest

from api.events import decode_events, novelties, only_deletions
from store.schema import IDENTITY
from tests.event_model import random_lines
from tests.event_space import RECEIVED_US, SEED, Space, body

GOOD = '{"event":"a","properties":{"n":1}}'


def decode(data, **options):
    return decode_events(SEED, [body(data, **options)])[0]


def with_member(text):
    return '{"event":"a",' + text + "}"


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ('{"event":"a"', "malformed JSON"),
        (GOOD + GOOD, "one JSON object on each line (with curl, use --data-binary"),
        ("\ufeff" + GOOD, "byte order mark"),
        (GOOD + "\r" + GOOD, "lone carriage return"),
        (GOOD.encode("utf-16-le").decode(), "UTF-16"),
        ("[1,2]", "not an object"),
        ("null", "not an object"),
        ("{}", 'no "event"'),
        ('{"event":7}', '"event" must be a string'),
        ('{"event":"PageView"}', 'invalid event name "PageView"'),
        ('{"event":"a\\n"}', "invalid event name"),
        ('{"event":"' + "a" * 129 + '"}', "up to 128"),
        (with_member('"user":"ada"'), 'unknown top-level field "user"'),
        (with_member('"attrs":[]'), '"attrs" must be an object'),
        (with_member('"refs":{"cart":{"id":1}}'), '"cart" is an object'),
        (with_member('"attrs":{"tags":[]}'), '"tags" is an array'),
        (with_member('"attrs":{"x":' + "[" * 5000 + "]" * 5000 + "}"), "nested too deeply"),
        (with_member('"attrs":{"a__int":1}'), 'invalid field name "a__int"'),
        (with_member('"attrs":{"":null}'), 'invalid field name ""'),
        (with_member('"attrs":{"n":1,"n":2}'), '"n" occurs twice'),
        (with_member('"attrs":{"n":"\\"\\\\","\\u006e" :null}'), '"n" occurs twice'),
        (with_member('"attrs":{"n":[],"n":1}'), "occurs twice"),
        (with_member('"attrs":{"n":1},"refs":{"n":1}'), '"n" occurs twice'),
        (with_member('"attrs":{"n":1},"properties":{"n":1}'), '"n" occurs twice'),
        (with_member('"attrs":{},"attrs":{}'), '"attrs" occurs twice'),
        (with_member('"event":"a"'), '"event" occurs twice'),
        (with_member('"attrs":{"n":9223372036854775808}'), '"n" does not fit'),
        (with_member('"attrs":{"n":-9223372036854775809}'), '"n" does not fit'),
        (with_member('"attrs":{"n":' + "9" * 5000 + "}"), '"n" does not fit'),
        (with_member('"attrs":{"n":1e999}'), '"n" does not fit'),
        (with_member('"attrs":{"n":NaN}'), "no NaN or Infinity"),
        (with_member('"attrs":{"n":"NaN}{",}'), "trailing comma"),
        (with_member('"attrs":{"s":"\\ud800 and more"}'), "surrogate"),
        (with_member('"attrs":{"s":"\\ud83d"}'), "surrogate"),
        (with_member('"attrs":{"s":"\\ude00"}'), "surrogate"),
        (with_member('"time":true'), '"time" must be'),
        (with_member('"time":1700000000000'), "not milliseconds"),
        (with_member('"time":' + "9" * 400), '"time" must be'),
        (with_member('"nonce":1.5'), '"nonce" must be'),
        (with_member('"nonce":true'), '"nonce" must be'),
        (with_member('"nonce":18446744073709551616'), '"nonce" must be'),
        (with_member('"nonce":1,"deleted":1'), "true or false"),
        (with_member('"deleted":true'), 'needs the "nonce"'),
        (with_member('"nonce":1,"deleted":true'), '"delete" operation'),
    ],
    ids=lambda text: text[:40],
)
def test_a_bad_line_is_kept_with_advice_and_its_neighbours_land(line, advice):
    space = Space()
    assert space.send(f"{GOOD}\n{line}\n{GOOD}", may_delete=False).garbage == 1
    [error] = space.rows("all_errors")
    assert error["raw"] == line
    assert advice in error["error"]
    assert space.values("evt_a", "n") == [1, 1]
    assert space.columns("evt_a") == {"n": "int64"}


def test_bytes_that_are_not_utf8_are_spelled_out():
    [row] = decode(b'{"event":"caf\xe9"}').to_pylist()
    assert (row["raw"], row["_line_bytes"]) == ('{"event":"caf\\xe9"}', 16)
    assert "encode events as UTF-8" in row["error"]


def test_null_members_are_absent():
    space = Space()
    space.send([{"event": "a"} | dict.fromkeys(["attrs", "refs", "time", "nonce", "deleted"])])
    [row] = space.rows("evt_a")
    assert row["time"] == row["_received_at"] == datetime.fromtimestamp(RECEIVED_US / 1e6, UTC)


TWO = [{"event": "a", "attrs": {"n": 1}}, {"event": "a", "attrs": {"n": 2}}]


@pytest.mark.parametrize(
    ("data", "values", "garbage"),
    [
        (json.dumps(TWO), [1, 2], 0),
        ("\ufeff" + json.dumps(TWO, indent=2).replace("\n", "\r\n"), [1, 2], 0),
        (json.dumps(TWO[1], indent=2) + "\n", [2], 0),
        (json.dumps([TWO[0], 5, {"event": "B"}, TWO[1]]), [1, 2], 2),
        (f"{json.dumps(TWO)}\n{GOOD}", [1], 1),
        (f'{{"event":\n"a"}}\n{GOOD}', [1], 2),
    ],
)
def test_a_whole_body_may_be_one_event_or_one_array(data, values, garbage):
    space = Space()
    assert space.send(data).garbage == garbage
    assert space.values("evt_a", "n") == values


def test_a_body_over_its_line_limit_is_refused_alone():
    commas = [{"event": "a", "attrs": {"s": '\\",],[,\\', "t": 1}}] * 2
    bodies = [f"{GOOD}\n\n\n{GOOD}", f"{GOOD}\n" * 3, json.dumps(commas), json.dumps(TWO + TWO[:1])]
    rows, verdicts = decode_events(SEED, [body(data, rows_max=2) for data in bodies])
    assert [getattr(verdict, "status", verdict) for verdict in verdicts] == [2, 413, 2, 413]
    assert rows.num_rows == 4


@pytest.mark.parametrize("data", [b"ab\n" * 2_000_000, b"[{}" + b",1" * 3_000_000 + b"]"], ids=len)
def test_refusing_millions_of_tiny_lines_takes_little_memory(data):
    tracemalloc.start()
    try:
        [verdict] = decode_events(SEED, [body(data, rows_max=1000)])[1]
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert verdict.status == 413
    assert peak_bytes < 8 * len(data)


TIMES = [
    (0, "1970-01-01T00:00:00"),
    (-0.25, "1969-12-31T23:59:59.750000"),
    (1700000000.123456, "2023-11-14T22:13:20.123456"),
    (253402300799, "9999-12-31T23:59:59"),
    (-62135596800, "0001-01-01T00:00:00"),
    ("2027-01-04T09:30:00+01:00", "2027-01-04T08:30:00"),
    ("2027-01-04 09:30:00.5", "2027-01-04T09:30:00.500000"),
    ("2027-01-04t09:30:00.123456789z", "2027-01-04T09:30:00.123456"),
    ("20270104T0930-0230", "2027-01-04T12:00:00"),
    ("2027-01-04", "2027-01-04T00:00:00"),
    *[(bad, None) for bad in (253402300800, -62135596801, 1e300, "", "1701011212345")],
    *[(bad, None) for bad in ("2027-02-30", "2027-01-04T09.5", "2027-01-04T09:30:00+01:99")],
    *[(bad, None) for bad in ("0001-01-01T00:00:00+01:00", "0000-12-31T23:00:00-02:00")],
]


def read_times(times):
    rows = decode([{"event": "a", "time": time} for time in times]).to_pylist()
    return [None if row["error"] else row["time"].isoformat()[:-6] for row in rows]


def test_times_are_read_to_the_microsecond_alone_or_together():
    times, expected = map(list, zip(*TIMES, strict=True))
    assert read_times(times) == expected
    assert [read_times([time])[0] for time in times] == expected


def test_both_readers_of_times_agree():
    chance = random.Random(0)
    times = []
    for _ in range(1500):
        clock = chance.choice(
            ["", "T09", " 23:59", "T23:59:59", "T00:00:50.12", "T12:30:00.123456"]
        )
        text = list("2024-02-29" + clock + chance.choice(["", "Z", "+01", "-0930", "+23:50"]))
        for _ in range(chance.randrange(3)):
            text[chance.randrange(len(text))] = chance.choice([*"0123469TZ:.,+- ", ""])
        times.append("".join(text))
    assert [read_times([time])[0] for time in times] == read_times(times)


def test_the_stored_identity_never_changes():
    events = [{"event": "a", "nonce": 1}, {"event": "a", "nonce": "é:", "time": -1.5}]
    assert decode(events)[IDENTITY].to_pylist() == [
        xxh3_128_digest(b"::1", SEED),
        xxh3_128_digest(":-1500000:é:".encode(), SEED),
    ]
    assert decode(events, public_name="ab")[IDENTITY][0].as_py() == xxh3_128_digest(
        b"6162::1", SEED
    )


def test_only_deletions_means_that_nothing_can_be_stored():
    deletion = '{"event":"a","nonce":1,"deleted":true}\n'
    assert only_deletions(decode(deletion * 2))
    assert not only_deletions(decode(deletion + GOOD))
    assert not only_deletions(decode(deletion + "garbage"))
    assert not only_deletions(decode(deletion, may_delete=False))


def test_novelties_are_the_names_and_strings_that_one_request_would_store():
    events = [
        {"event": "a", "nonce": "x", "attrs": {"s": "v", "n": 1, "no": None}, "refs": {"r": ""}},
        {"event": "b", "attrs": {"s": "v"}},
        {"event": "c", "attrs": {"s": "w", "Bad": 1}},
        {"event": "d", "nonce": 1, "deleted": True, "attrs": {"s": "w"}},
    ]
    bodies = [body(GOOD.replace("n", "m")), body(events, ip="8.8.8.8", track_ip=True), body(GOOD)]
    rows = decode_events(SEED, bodies)[0]
    assert novelties(rows.slice(1, 4)) == set(b"a a.s a.s=v a.n a.r a.r= b b.s b.s=v".split())
    assert novelties(rows.slice(3, 2)) == novelties(rows.slice(0, 0)) == set()


SPLINTERS = [
    *(bytes([byte]) for byte in b'{}[]",:\\ \t\r\x00\xff\xc3-.e0n'),
    *(b"null", b"1e999", b"9" * 30, b"\\ud800", b'\\"', b'"n":1,', b'"time":0,', b'"refs":{},'),
]


def damaged(chance, text):
    text = bytearray(text)
    for _ in range(chance.choice([0, 1, 1, 2, 5])):
        at = chance.choice([chance.randrange(len(text) + 1), text.rfind(b"{") + 1])
        text[at : at + chance.choice([0, 0, 1, 4])] = chance.choice(SPLINTERS)
    return bytes(text).rstrip(b"\r")


def without_repeats(pairs):
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


@pytest.mark.parametrize("seed", range(10))
def test_damaged_lines_never_raise_and_never_affect_each_other(seed):
    chance = random.Random(seed)
    texts = [damaged(chance, line.text) for line in random_lines(chance, 400)]
    texts = [text for text in texts if text.strip()]
    together = decode(b"\n".join(texts))
    together.validate(full=True)
    rows = together.to_pylist()
    for text, row in zip(texts, rows, strict=True):
        assert row["raw"] == text.decode(errors="backslashreplace")
        if not row["error"]:
            event = json.loads(text.decode(), object_pairs_hook=without_repeats)
            groups = [event.get(key) or {} for key in ("properties", "attrs", "references", "refs")]
            sent = [name for group in groups for name, value in group.items() if value is not None]
            assert [field["name"] for field in row["fields"]] == sent * (not event.get("deleted"))
    for number in chance.sample(range(len(texts)), 60):
        assert decode(texts[number] + b"\n" + GOOD.encode()).to_pylist()[0] == rows[number]
    assert Space().stage(together, [len(rows)])[0].garbage == sum(bool(x["error"]) for x in rows)


def test_damaged_whole_bodies_never_raise():
    chance = random.Random(0)
    forms = [json.dumps(form, indent=1).encode() for form in (TWO, TWO[0], [])]
    for _ in range(30):
        bodies = [body(damaged(chance, chance.choice(forms)), rows_max=3) for _ in range(30)]
        rows, verdicts = decode_events(SEED, bodies)
        rows.validate(full=True)
        Space().stage(rows, [verdict for verdict in verdicts if isinstance(verdict, int)])
        assert rows.num_rows == sum(verdict for verdict in verdicts if isinstance(verdict, int))
