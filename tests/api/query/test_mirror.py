"""Segments that are not on a local disk are read through bounded local copies."""

import tempfile

import pytest

from api.query import Queries, mirror
from store.disk import LocalDisk


class Remote:
    """A store that, like a bucket, has no path that DuckDB could open."""

    def __init__(self, root):
        self._local = LocalDisk(root)

    def __getattr__(self, name):
        return getattr(self._local, name)


@pytest.fixture
def copies(store, tmp_path, monkeypatch):
    directory = tmp_path / "copies"
    directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    monkeypatch.setattr("api.snapshot.open_storage", lambda root, storage: Remote(root))
    store.queries = Queries()
    yield directory
    store.loop.run(store.queries.close())
    assert list(directory.iterdir()) == []


def test_copies_are_reused_checked_bounded_and_cleared_away(store, copies, monkeypatch):
    (copies / "rowgate-segments-of-a-killed-front-end").mkdir()
    (copies / "rowgate-segments-of-a-killed-front-end/in-use").touch()
    first, second = (store.add(f"tables/{name}", {"n": "int64"}, {"n": [1]}) for name in "ab")
    assert store.rows("from a, b") == [(1, 1)]

    intact = (store.root / first).read_bytes()
    (store.root / first).write_bytes(b"damaged")
    assert store.rows("from a") == [(1,)]
    next(copies.glob(f"*/{first}")).write_bytes(b"damaged")
    for _ in ("the copy", "the original"):
        assert store.refusal("from a").message.startswith(f"{first} fails its checksum")
    (store.root / first).write_bytes(intact)

    monkeypatch.setattr(mirror, "KEPT_BYTES_MAX", len(intact) * 3 // 2)
    assert store.rows("from a, b") == [(1, 1)]
    assert store.rows("from b") == [(1,)]
    assert list(copies.rglob("*.parquet")) == list(copies.glob(f"*/{second}"))
