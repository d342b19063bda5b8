"""The 128-bit hashes by which the writer knows a key, and knows that a row has not changed.

What is hashed, with seeded xxh3-128, is a list of parts with the byte 0xFF between them:

1. 16 bytes that stand for the set of columns that are not null in this row;
2. each of those columns' values, in the order of their names.

Given the set, the list can be read in one way only: a string is UTF-8, which never holds 0xFF, and
every other type has a fixed width. A null leaves no trace, so adding an optional column changes no
hash. -0.0 counts as 0.0, as it does in SQL. A key of one column is hashed as its value alone.
Hashes are never stored, so all this may change.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_128_digest

from store.schema import Schema

HASH = pa.binary(16)

_Encode = Callable[[pa.RecordBatch, tuple[str, ...], int], pa.Array]
_BINARY = pa.binary()
_STEP_ROWS = 1 << 14  # keeps the encoded rows in the processor's cache
_STEP_BYTES_MAX = 1 << 28  # well below the 2 GiB that one Arrow array can hold
_JOIN = pc.get_function("binary_join_element_wise")
_SKIP_NULLS = pc.JoinOptions("skip")
_NEGATIVE_ZERO = np.uint64(1 << 63)


def key_hashes(rows: pa.Table, schema: Schema, seed: int) -> pa.Array:
    encode = _encode if len(schema.key) > 1 else _encode_lone_key
    return _hashes(rows, tuple(sorted(schema.key)), seed, encode)


def row_hashes(rows: pa.Table, schema: Schema, seed: int) -> pa.Array:
    return _hashes(rows, _sorted_names(schema), seed, _encode)


@lru_cache(maxsize=4096)
def _sorted_names(schema: Schema) -> tuple[str, ...]:
    return tuple(sorted(column.name for column in schema.columns))


def _hashes(rows: pa.Table, names: tuple[str, ...], seed: int, encode: _Encode) -> pa.Array:
    digests = [
        b"".join(map(xxh3_128_digest, encode(step, names, seed).to_pylist(), repeat(seed)))
        for batch in rows.select(names).to_batches(_STEP_ROWS)
        for step in _steps(batch)
    ]
    return pa.Array.from_buffers(HASH, rows.num_rows, [None, pa.py_buffer(b"".join(digests))])


def _steps(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    half = batch.num_rows // 2
    if half and batch.get_total_buffer_size() > _STEP_BYTES_MAX and batch.nbytes > _STEP_BYTES_MAX:
        yield from _steps(batch.slice(0, half))
        yield from _steps(batch.slice(half))
    elif batch.num_rows:
        yield batch


def _encode(batch: pa.RecordBatch, names: tuple[str, ...], seed: int) -> pa.Array:
    columns = batch.columns
    parts = [_present(columns, names, seed), *map(_as_bytes, columns), _SEPARATOR]
    return _JOIN.call(parts, _SKIP_NULLS)


def _encode_lone_key(batch: pa.RecordBatch, _names: tuple[str, ...], _seed: int) -> pa.Array:
    """A key of one column is never null and never grows, so its bytes are all there is to hash."""
    return _as_bytes(batch.column(0))


def _present(columns: list[pa.Array], names: tuple[str, ...], seed: int) -> pa.Array | pa.Scalar:
    """Stand for each row's set of non-null columns by the sum of their names' seeded hashes."""
    tags, everything = _tags(names, seed)
    gapped = [number for number, column in enumerate(columns) if column.null_count]
    if not gapped:
        return everything
    count = len(columns[0])
    sums = np.repeat(tags.sum(axis=0)[:, None], count, axis=1)
    for number in gapped:
        sums -= tags[number][:, None] * (1 - _bits(columns[number], 0))
    return _fixed(sums.T.tobytes(), 16, count)


@lru_cache(maxsize=4096)
def _tags(names: tuple[str, ...], seed: int) -> tuple[np.ndarray, pa.Scalar]:
    digests = b"".join(xxh3_128_digest(name.encode(), seed) for name in names)
    tags = np.frombuffer(digests, np.uint64).reshape(-1, 2)
    return tags, _fixed(tags.sum(axis=0).tobytes(), 16, 1)[0]


def _as_bytes(column: pa.Array) -> pa.Array:
    kind = column.type
    if kind.id == pa.lib.Type_STRING:
        return column.view(_BINARY)
    count, start = len(column), column.offset
    validity, data = column.buffers()
    if kind.id == pa.lib.Type_BOOL:
        width, data = 1, _bits(column, 1)
    elif kind.id == pa.lib.Type_DOUBLE:
        words = np.frombuffer(data, np.uint64, count, 8 * start)
        width, data = 8, np.where(words == _NEGATIVE_ZERO, 0, words)
    else:
        width = kind.byte_width
        if start:
            data = data.slice(start * width)
    if start and column.null_count:
        validity = pa.py_buffer(np.packbits(_bits(column, 0), bitorder="little"))
    return _fixed(data, width, count, validity if column.null_count else None)


def _bits(column: pa.Array, buffer: int) -> np.ndarray:
    skipped, start = divmod(column.offset, 8)
    packed = np.frombuffer(column.buffers()[buffer], np.uint8, offset=skipped)
    return np.unpackbits(packed, count=start + len(column), bitorder="little")[start:]


def _fixed(data: object, width: int, count: int, validity: pa.Buffer | None = None) -> pa.Array:
    return pa.Array.from_buffers(_BINARY, count, [validity, _offsets(width), pa.py_buffer(data)])


@lru_cache
def _offsets(width: int) -> pa.Buffer:
    return pa.py_buffer(np.arange(_STEP_ROWS + 1, dtype=np.int32) * width)


_SEPARATOR = _fixed(b"\xff", 1, 1)[0]
