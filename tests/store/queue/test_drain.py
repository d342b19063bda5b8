"""An idle writer is handed the next parcel, and must take no other."""

from contextlib import closing

import pytest

from store.deployment import Deployment
from store.queue.drain import Drain
from tests.store.queue.test_link import KEYS, push


@pytest.fixture
def drain(redis_url, tmp_path):
    with closing(Drain(Deployment(tmp_path, redis_url))) as drain:
        drain.claim("store", "writer")
        assert drain.turn([], {}, None).deliveries == []
        yield drain


def test_a_handed_parcel_stays_queued_until_it_is_answered(drain, redis_url):
    push(redis_url, [1, 1])
    push(redis_url, [1])
    (handed,) = drain.wait(5)
    assert (handed.indexes, handed.packed) == ([0, 1], b"parcel")
    assert drain.client.llen(KEYS.queue) == 3
    (following,) = drain.turn([(handed, [])], {}, None).deliveries
    assert following.indexes == [0]


def test_a_parcel_handed_over_before_the_last_turn_is_not_taken_again(drain, redis_url):
    push(redis_url, [1])
    (delivery,) = drain.turn([], {}, None).deliveries
    assert drain.turn([(delivery, [])], {}, None).deliveries == []
    assert drain.wait(5) == []
