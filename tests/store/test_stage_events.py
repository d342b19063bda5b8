import random

import pyarrow as pa
import pytest

from api.events import decode, decode_events
from store.events import sparse, stage, view_columns
from store.ipc import pack_rows
from tests.event_model import ModelSpace, comparable, random_body, random_cuts, random_lines
from tests.event_space import SEED, Space, body


def events(name, *values, event="a"):
    return [{"event": event, "properties": {name: value}} for value in values]


def wide(numbers, event="a"):
    return {"event": event, "properties": {f"c{number}": number for number in numbers}}


def stage_with_strangers(space, chance, bodies):
    """Stage bodies as the writer does after cutting refused and replayed requests out."""
    stranger = body([{"event": "stranger", "properties": {"stranger": 1}, "nonce": 1}])
    pieces, counts = [], []
    for together in random_cuts(chance, bodies):
        mixed = [
            each for wanted in together for each in [stranger] * chance.randrange(2) + [wanted]
        ]
        rows, verdicts = decode_events(SEED, mixed)
        for each, count in zip(mixed, verdicts, strict=True):
            if each is not stranger:
                pieces.append(rows.slice(0, count))
                counts.append(count)
            rows = rows.slice(count)
    return space.stage(pa.concat_tables(pieces), counts)


@pytest.mark.parametrize("seed", range(60))
def test_any_split_of_any_lines_gives_what_one_line_at_a_time_would(seed, monkeypatch):
    chance = random.Random(seed)
    model = ModelSpace(*chance.choice([(1000, 1000), (2, 2), (5, 1), (9, 3)]))
    monkeypatch.setattr(view_columns, "COLUMNS_MAX", model.columns_max)
    monkeypatch.setattr(stage, "COLUMNS_MAX", model.columns_max)
    monkeypatch.setattr(stage, "VIEWS_MAX", model.views_max)
    monkeypatch.setattr(sparse, "CELLS_MAX", chance.choice([100, 1 << 22]))
    monkeypatch.setattr(decode, "BLOCK_LINES", chance.choice([7, 1 << 14]))
    space = Space()
    for parcel in random_cuts(chance, random_cuts(chance, random_lines(chance, 80))):
        bodies, expected = [], []
        for lines in parcel:
            public_name = chance.choice([None, None, None, "shop", "blog"])
            bodies.append(body(random_body(chance, lines), public_name=public_name))
            garbage_before, columns_before = len(model.garbage), dict(model.columns)
            for line in lines:
                model.take(line, public_name)
            expected.append((len(model.garbage) - garbage_before, model.columns != columns_before))
        counts = stage_with_strangers(space, chance, bodies)
        assert [(each.garbage, each.reshaped) for each in counts] == expected

    assert space.views() == {f"evt_{event}" for event in model.columns}
    assert space.values("all_errors", "raw") == model.raw_garbage()
    assert all(space.errors())
    assert sum(head.usage_bytes for head in space.heads.values()) == model.usage_bytes()
    for event in model.columns:
        columns = space.schema(f"evt_{event}").columns[4:]
        assert [(x.name, x.type, x.reference) for x in columns] == model.described(event)
        assert comparable(space.rows(f"evt_{event}")) == comparable(model.expected_rows(event))


@pytest.mark.parametrize(
    ("values", "columns", "widenings"),
    [
        ([42, "hello", True], {"n": "int64", "n__string": "string", "n__bool": "bool"}, 0),
        ([10, 9.99], {"n": "float64"}, 1),
        ([9.99, 10, 2**53], {"n": "float64"}, 0),
        ([0.5, 2**53 + 1], {"n": "float64", "n__int": "int64"}, 0),
        ([-(2**53) - 1, 0.5], {"n": "int64", "n__float": "float64"}, 0),
        (["x", 1, 0.5], {"n": "string", "n__int": "float64"}, 1),
        (["x", 1, 0.5, 2**60], {"n": "string", "n__int": "float64", "n__int__int": "int64"}, 1),
        ([None], {}, 0),
    ],
)
def test_each_type_gets_a_column_and_numbers_share_one(values, columns, widenings):
    space = Space()
    space.send(events("n", *values))
    assert space.columns("evt_a") == columns
    assert space.schema("evt_a").widenings == widenings


def test_fields_named_like_common_columns_are_suffixed():
    space = Space()
    space.send([{"event": "a", "properties": {"event": "x", "time": 5}}])
    assert space.columns("evt_a") == {"event__string": "string", "time__int": "int64"}
    assert [column.field for column in space.schema("evt_a").columns[4:]] == ["event", "time"]


def test_a_known_shape_changes_no_schema():
    space = Space()
    assert space.send(events("n", 0.5, "x")).reshaped
    assert not space.send(events("n", 1, "y", None)).reshaped
    assert [change.schema for change in space.changes] == [None]


def test_a_view_takes_1000_columns_and_a_refused_line_leaves_none_behind():
    space = Space()
    lines = [wide(range(998)), wide(range(997, 1001)), wide([2000, 2001]), wide([3000]), wide([5])]
    assert space.send([*lines, wide(range(1001), "b")]).garbage == 3
    assert list(space.columns("evt_a"))[997:] == ["c997", "c2000", "c2001"]
    assert space.views() == {"evt_a"}
    assert all("past 1,000 columns" in error for error in space.errors())
    assert space.send(events("c5", 0.5)).garbage == 0  # widening needs no room


def test_a_space_takes_1000_views_and_each_change_carries_only_its_own_rows():
    space = Space()
    assert space.send([wide(range(5), f"e{number}") for number in range(1002)]).garbage == 2
    assert space.views() == {f"evt_e{number}" for number in range(1000)}
    assert all("past 1,000 views" in error for error in space.errors())
    assert max(len(b"".join(pack_rows(change.rows))) for change in space.changes) < 2500
    assert space.send([{"event": "e7"}, {"event": "z", "nonce": 1, "deleted": True}]).garbage == 0


def test_sparse_rows_cost_their_values_and_spread_in_bounded_tables():
    space = Space()
    space.send([wide([number % 1000]) for number in range(10_000)])
    assert len(b"".join(pack_rows(space.changes[0].rows))) < 100 * 10_000
    tables = space.tables("evt_a")
    assert max(table.num_rows * table.num_columns for table in tables) <= sparse.CELLS_MAX
    assert pa.concat_tables(tables)["c999"].drop_null().to_pylist() == [999] * 10


def test_spreading_leaves_out_columns_whose_rows_are_all_gone():
    space = Space()
    space.send([{"event": "a", "nonce": 1, "properties": {"old": 1}}])
    space.send([{"event": "a", "nonce": "1", "properties": {"new": 2}}])
    [table] = space.tables("evt_a")
    assert table.schema.names[:6] == [
        "event",
        "time",
        "_received_at",
        "_nonce",
        "new",
        "_line_bytes",
    ]


def test_deleting_what_is_not_there_changes_nothing():
    space = Space()
    space.send([{"event": "a", "nonce": 1}])
    space.send([{"event": name, "nonce": 2, "deleted": True, "attrs": {"n": 1}} for name in "ab"])
    assert space.changes == []
    assert space.views() == {"evt_a"}


def test_a_public_credential_keeps_its_first_event_and_touches_nobody_elses():
    space = Space()
    for number, public_name in enumerate([None, "shop", "shop", "blog"]):
        space.send([{"event": "a", "nonce": 1, "attrs": {"n": number}}], public_name=public_name)
    assert space.send([{"event": "a", "nonce": 1, "deleted": True}], public_name="shop").garbage
    assert space.values("evt_a", "n") == [0, 1, 3]


def test_identities_survive_the_tidying_of_the_index():
    space = Space()
    space.send([{"event": "a", "nonce": number} for number in range(3000)])
    space.send([{"event": "a", "nonce": number, "deleted": True} for number in range(2, 3000)])
    space.send([{"event": "a", "nonce": number} for number in (0, 2)])
    assert space.values("evt_a", "_nonce") == ["1", "0", "2"]


def test_requests_without_lines_get_their_counts():
    bodies = [body(""), body("oops"), body("[]")]
    counts = Space().stage(*decode_events(SEED, bodies))
    assert [each.garbage for each in counts] == [0, 1, 0]
    assert Space().send("\n").garbage == 0
