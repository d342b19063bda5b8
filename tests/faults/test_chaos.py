"""A short chaos run, and proof that its oracle can fail."""

import pytest

from tests.faults import chaos
from tests.faults.clients import rows_of
from tests.faults.faults import KINDS
from tests.faults.oracle import CONFIG, Cell, Oracle


def test_nothing_is_lost_or_doubled_under_each_kind_of_fault(tmp_path):
    kinds = [kind for kind in KINDS if kind != "silence_redis_links"]  # it waits out long timeouts
    totals = chaos.run(tmp_path, len(kinds), seed=1, kinds=kinds)
    assert totals.faults.keys() == set(kinds)
    assert {outcome.partition(":")[0] for outcome in totals.outcomes} >= {
        "200",
        "refused",
        "unknown",
    }
    assert totals.rows > 0


@pytest.fixture(scope="module")
def server(serve_module):
    return serve_module('epoch_interval = "10ms"' + CONFIG, workers=0)


@pytest.mark.parametrize(
    ("number", "told", "parts"),
    [
        pytest.param(1, "200", [], id="lost"),
        pytest.param(2, "200", [0, 1, 0, 1], id="doubled"),
        pytest.param(3, "503", [0, 1], id="refused"),
        pytest.param(4, "504", [0], id="half"),
        pytest.param(5, "deleted", [0, 1], id="back"),
    ],
)
def test_the_oracle_objects(server, number, told, parts):
    oracle = Oracle()
    cell = Cell("append", number, size=2)
    server.write("appends", [rows_of(cell, 7)[part] for part in parts])
    if told in ("200", "deleted"):
        oracle.acknowledged(cell, 7)
    if told == "deleted":
        oracle.acknowledged(cell, None)
    if told == "504":
        oracle.unknown(cell, 7)
    oracle.finish(cell)
    with pytest.raises(AssertionError, match="distinct rows"):
        oracle.judge(server)
