import gzip
import random

import pyarrow as pa
import pytest

from api.body import SMALL_BYTES, Budget, Hold, expand
from api.refusal import Refusal

MIB = 1 << 20
PACKERS = {"gzip": gzip.compress, "zstd": lambda data: pa.compress(data, "zstd", asbytes=True)}
each_codec = pytest.mark.parametrize(("codec", "pack"), PACKERS.items())


@each_codec
def test_every_member_of_a_stream_is_read(codec, pack):
    parts = [b"first\n", b"", random.Random(1).randbytes(3 * MIB), b"last"]
    assert expand(b"".join(map(pack, parts)), codec, 4 * MIB) == b"".join(parts)
    assert expand(pack(b""), codec, 10) == b""


@each_codec
def test_a_stream_cut_anywhere_inside_a_member_is_refused(codec, pack):
    first = pack(b'{"a": 1}\n' * 50)
    stream = first + pack(random.Random(2).randbytes(200))
    for length in set(range(len(stream))) - {len(first)}:
        with pytest.raises(Refusal, match="not complete"):
            expand(stream[:length], codec, MIB)


@each_codec
@pytest.mark.parametrize("tail", [b"x", b"trailing text"])
def test_bytes_after_the_stream_are_refused(codec, pack, tail):
    with pytest.raises(Refusal):
        expand(pack(b"rows") + tail, codec, MIB)


@each_codec
def test_expansion_stops_at_the_limit(codec, pack):
    assert expand(pack(bytes(1000)), codec, 1000) == bytes(1000)
    assert expand(pack(bytes(1001)), codec, 1000) is None
    # The damage at the end would be a refusal, had it read that far.
    assert expand(pack(bytes(MIB)) * 10_000 + b"damage", codec, MIB) is None


def test_large_bodies_cannot_take_the_room_of_small_ones():
    budget = Budget(8 * MIB)
    large = Hold(budget)
    large.resize(8 * MIB)
    with pytest.raises(Refusal, match="Too many bodies"):
        Hold(budget).resize(SMALL_BYTES + 1)
    Hold(budget).resize(SMALL_BYTES)
    large.resize(0)
    Hold(budget).resize(20 * MIB)  # a body over the whole budget passes while it is nearly alone
    assert budget.used_bytes == 20 * MIB + SMALL_BYTES
