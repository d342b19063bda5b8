"""Equal rows hash equal, however they are held; different rows do not."""

from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import product

import numpy as np
import pyarrow as pa

from store.hashing import key_hashes, row_hashes
from store.schema import Column, Schema, arrow_schema, conform

VALUES = {
    Column("a", "string"): ["", "a", "aa", "\0", None],
    Column("b", "string"): ["", "a", None],
    Column("c", "bool"): [False, True, None],
    Column("d", "int32"): [0, -1, None],
    Column("e", "date"): [date(1970, 1, 1), date(1969, 12, 31), None],
    Column("f", "float64"): [0.0, 1.0, None],
    Column("g", "decimal(9,2)"): [Decimal(0), Decimal("-0.01"), None],
    Column("h", "timestamp"): [datetime(1970, 1, 1, tzinfo=UTC), None],
    Column("i", "int64"): [0, -1, None],
}
SCHEMA = Schema(tuple(VALUES), key=("b", "a"))
ROWS = pa.table(list(zip(*product(*VALUES.values()), strict=True)), schema=arrow_schema(SCHEMA))
HASHES = row_hashes(ROWS, SCHEMA, 1)


def test_different_rows_and_keys_hash_differently():
    assert len(HASHES.unique()) == ROWS.num_rows
    assert len(key_hashes(ROWS, SCHEMA, 1).unique()) == 15


def test_the_seed_changes_every_hash():
    assert not set(HASHES.to_pylist()) & set(row_hashes(ROWS, SCHEMA, 2**64 - 1).to_pylist())


def test_a_row_hashes_the_same_in_any_slice_or_chunk():
    for start, count in [(0, 0), (0, 1), (3, 1), (1001, 77), (5, 20_000)]:
        assert row_hashes(ROWS.slice(start, count), SCHEMA, 1) == HASHES.slice(start, count)
    assert row_hashes(pa.concat_tables([ROWS[:13], ROWS[:0], ROWS[13:]]), SCHEMA, 1) == HASHES


def test_adding_and_reordering_columns_changes_no_hash():
    added = (Column("aa", "int64"), Column("z", "string"))
    later = Schema((*added, *reversed(SCHEMA.columns)), SCHEMA.key)
    rows = conform(ROWS, arrow_schema(later))
    assert row_hashes(rows, later, 1) == HASHES
    assert key_hashes(rows, later, 1) == key_hashes(ROWS, SCHEMA, 1)


def test_neither_the_sign_of_zero_nor_bytes_under_a_null_matter():
    schema = Schema((Column("f", "float64"),))
    floats = pa.array(np.array([0.0, -0.0, 1.0, 2.0]), mask=np.array([False, False, True, True]))
    zero, negative_zero, null, other_null = row_hashes(pa.table({"f": floats}), schema, 1)
    assert zero == negative_zero != null == other_null
