"""A view's rows between staging and a segment: sparse in the log, dense in Parquet.

In the log, a row's automatic columns are one list with an item for each value. An item names its
column by position and keeps the kind that was sent. Columns never move and only widen, so such a
row is valid under every later schema of its view.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from store.events.rows import FLOAT, VALUE, owners, unwrap_lists, wrap
from store.schema import EVENT_SCHEMA, IDENTITY, LINE_BYTES, Column, Schema, arrow_schema

FIELDS = "_fields"
PLACED_FIELDS = pa.list_(pa.struct([("column", pa.int16()), *VALUE]))
SPARSE_ROWS = pa.schema(
    [
        *arrow_schema(EVENT_SCHEMA),
        (LINE_BYTES, pa.int32()),
        (IDENTITY, pa.binary(16)),
        (FIELDS, PLACED_FIELDS),
    ]
)
CELLS_MAX = 1 << 22


def spread(chunks: list[pa.Table], schema: Schema) -> Iterator[pa.Table]:
    """Yield a view's staged rows as dense tables of one Arrow schema and of bounded size.

    An automatic column that none of the rows uses is left out.
    """
    if not chunks:
        return
    rows = pa.concat_tables(chunks)
    if rows.num_rows == 0:
        return
    if FIELDS not in rows.schema.names:
        yield rows
        return
    fields = rows[FIELDS].combine_chunks()
    used = np.bincount(unwrap_lists(fields)[1].field("column").to_numpy()) > 0
    slots = used.cumsum() - 1
    columns = [schema.columns[position] for position in used.nonzero()[0].tolist()]
    rows = rows.drop_columns(FIELDS)
    common = len(EVENT_SCHEMA.columns)
    names = rows.schema.names
    names[common:common] = [column.name for column in columns]
    step = CELLS_MAX // len(names)
    for start in range(0, rows.num_rows, step):
        arrays = rows.slice(start, step).columns
        arrays[common:common] = _dense(fields.slice(start, step), columns, slots)
        yield pa.Table.from_arrays(arrays, names)


def _dense(fields: pa.Array, columns: list[Column], slots: np.ndarray) -> list[pa.Array]:
    lengths, items = unwrap_lists(fields)
    height = len(lengths)
    cells = np.full(len(columns) * height, -1, np.int32)  # column after column: which item is here
    cells[(slots * height).take(items.field("column").to_numpy()) + owners(lengths)] = np.arange(
        len(items), dtype=np.int32
    )
    picks = wrap(cells, pa.int32(), cells >= 0)
    values = {type_: _values(items, type_) for type_ in {column.type for column in columns}}
    return [
        values[column.type].take(picks.slice(slot * height, height))
        for slot, column in enumerate(columns)
    ]


def _values(items: pa.Array, type_: str) -> pa.Array:
    """Read every item as one type. Only the items of columns of that type come out meaningful."""
    if type_ == "string":
        return items.field("text")
    if type_ == "int64":
        return items.field("bits")
    bits = items.field("bits").to_numpy()
    if type_ == "bool":
        return pa.array(bits != 0)
    is_fraction = items.field("kind").to_numpy() == FLOAT
    return wrap(np.where(is_fraction, bits.view(np.float64), bits), pa.float64())
