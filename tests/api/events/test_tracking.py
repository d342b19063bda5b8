import pytest

from api.events import decode_events
from tests.event_space import SEED, Space, body

OWN = {"event": "a", "properties": {"ip": "mine"}, "refs": {"country": 33}}
BOTH = {"track_ip": True, "track_country": True}


@pytest.mark.parametrize(
    ("peer", "ip", "country"),
    [
        ("8.8.8.8", "8.8.8.8", "US"),
        ("::ffff:193.0.6.139", "193.0.6.139", "NL"),
        ("2001:67C:2E8::1", "2001:67c:2e8::1", "NL"),
        ("127.0.0.1", "127.0.0.1", None),
        ("unknown", None, None),
        (None, None, None),
    ],
)
def test_tracking_adds_its_columns_even_when_nothing_is_known(peer, ip, country):
    space = Space()
    space.send([{"event": "a"}], ip=peer, **BOTH)
    assert space.columns("evt_a") == {"ip": "string", "country": "string"}
    assert (space.values("evt_a", "ip"), space.values("evt_a", "country")) == ([ip], [country])


def test_an_events_own_field_makes_way_only_in_requests_that_track_it():
    forged = {"event": "a", "properties": {"ip__sent": "x"}}
    bodies = [body([OWN, forged], ip="8.8.8.8", **BOTH), body([OWN], ip="8.8.8.8", track_ip=True)]
    space = Space()
    space.stage(*decode_events(SEED, [*bodies, body([OWN], ip="8.8.8.8")]))
    assert [{x: row[x] for x in list(row)[3:]} for row in space.rows("evt_a")] == [
        {"ip__sent": "mine", "country__sent": 33, "ip": "8.8.8.8", "country": "US"},
        {"ip__sent": "mine", "ip": "8.8.8.8", "country__int": 33},
        {"ip": "mine", "country__int": 33},
    ]
    assert len(space.errors()) == 1


def mmdb(value):
    """Encode a small map, list, string or integer in the MaxMind DB format."""
    if isinstance(value, dict):
        return bytes([0xE0 | len(value)]) + b"".join(mmdb(k) + mmdb(v) for k, v in value.items())
    if isinstance(value, str):
        return bytes([0x40 | len(value)]) + value.encode()
    return bytes([0, 4]) if value == [] else bytes([0xA1, value])


def write_database(path, record):
    """Write a database of one node, in which 0.0.0.0/1 has the record."""
    metadata = {"node_count": 1, "record_size": 24, "ip_version": 4, "database_type": "Test"}
    metadata |= {"binary_format_major_version": 2, "binary_format_minor_version": 0}
    metadata |= {"build_epoch": 1, "languages": [], "description": {}}
    tree = (17).to_bytes(3) + (1).to_bytes(3) + bytes(16)
    path.write_bytes(tree + mmdb(record) + b"\xab\xcd\xefMaxMind.com" + mmdb(metadata))
    return str(path)


@pytest.mark.parametrize("record", [{"country": {"iso_code": "IS"}}, {"country_code": "IS"}])
def test_the_operators_database_takes_the_place_of_the_default(tmp_path, record):
    database = write_database(tmp_path / "countries.mmdb", record)
    space = Space()
    for ip in ("8.8.8.8", "193.0.6.139", "2001:67c:2e8::1"):
        space.send([{"event": "a"}], ip=ip, track_country=True, country_database=database)
    assert space.values("evt_a", "country") == ["IS", None, None]


@pytest.mark.parametrize("content", [None, b"", b"not a database"])
def test_an_unreadable_database_refuses_only_the_requests_that_need_it(tmp_path, content):
    path = tmp_path / "countries.mmdb"
    if content is not None:
        path.write_bytes(content)
    options = {"ip": "8.8.8.8", "country_database": str(path)}
    bodies = [body([OWN], track_country=track, **options) for track in (True, False)]
    _, (refusal, count) = decode_events(SEED, bodies)
    assert (refusal.status, count) == (503, 1)
