"""Files become the same rows wherever the blocks happen to end."""

import gzip
import json
import random

import pytest

from rowgate.loader import read
from rowgate.loader.chunks import Unreadable


@pytest.fixture
def rows_of(tmp_path, monkeypatch):
    def rows_of(content, block_bytes=32):
        monkeypatch.setattr(read, "CHUNK_BYTES", block_bytes)
        (tmp_path / "file").write_bytes(content)
        chunks = read.read_chunks(str(tmp_path / "file"), False, lambda share: None)
        return [pair for chunk in chunks for pair in zip(chunk.lines, chunk.rows, strict=True)]

    return rows_of


@pytest.mark.parametrize("seed", range(20))
def test_every_layout_gives_the_same_rows(rows_of, seed):
    rng = random.Random(seed)
    texts = ["".join(rng.choices('\\",[]{}\n é\u2028', k=rng.randrange(9))) for _ in range(12)]
    rows = [{"a": text, "b": [{text: 1}, 2]} for text in texts]
    for text in (
        json.dumps(rows),
        json.dumps(rows, indent=2, ensure_ascii=False) + "\n",
        "\n".join(json.dumps(row, indent=1) for row in rows),
        "\n\n".join(json.dumps(row, ensure_ascii=False) for row in rows),
    ):
        windows = text.replace("\n", "\r\n").encode("utf-8-sig")
        for content in (text.encode(), windows, gzip.compress(windows)):
            found = rows_of(content, rng.randrange(16, 200))
            assert [json.loads(row) for _, row in found] == rows


def test_digits_and_line_numbers_are_kept(rows_of):
    first, second = b'{"a": 0.10000000000000000000001}', b'{"a": 1E400, "a": 1.0}'
    assert rows_of(b"\n[\n%s,\n\n  %s]" % (first, second)) == [(3, first), (5, second)]
    assert rows_of(b"\n\n%s\n \n%s" % (first, second)) == [(3, first), (5, second)]


@pytest.mark.parametrize("content", [b"", b"\n", b"[]", b" [\n] \n"])
def test_an_empty_file_has_no_rows(rows_of, content):
    assert rows_of(content) == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'[{"a": 1},\n{"a"', "line 2: the JSON is cut short"),
        (b'[{"a": 1},', "cut short"),
        (b'[{"a": 1},\n]', "line 2: a comma too many"),
        (b'[{"a": 1}]\n[{"a": 2}]', "line 2: more text after"),
        (b'[{"a": 1},\n{"a": "x},\n{"a": 1}]', "line 2: a string is not closed"),
        (b'[{"a": 1}}]', "line 1: a bracket closes"),
        ('{"a": 1}'.encode("utf-16"), "UTF-16"),
        (gzip.compress(b'{"a": 1}', mtime=0)[:-5], "ended before"),
        (b"PAR1 and no more", "Parquet"),
    ],
)
def test_a_broken_file_is_named_with_its_place(rows_of, content, message):
    with pytest.raises(Unreadable, match=message):
        rows_of(content)
