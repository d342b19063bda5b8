"""Rows as a Parquet file: quickly if it is to live for seconds, and otherwise small."""

from collections.abc import Iterator
from itertools import chain
from math import isqrt

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from store.disk import Bytes
from store.envelope import FORMAT
from store.ipc import Pieces
from store.schema import ARRIVED, ROW_ID

ROW_GROUP_ROWS = 1 << 19
QUICK_GROUP_ROWS = 1 << 16
SAMPLED_ROWS_MAX = 1 << 16
SAMPLED_BYTES_MAX = 64 << 20  # picking rows copies all that they are picked from
ENTRY_WORTH_BYTES = 56  # what the repeats of a value must come to, for its place in a dictionary
PIECE_BYTES = 1 << 20
_COUNTERS = [ROW_ID, ARRIVED]


def encode(groups: Iterator[pa.Table], *, compress: bool) -> Iterator[Bytes]:
    """Yield a file of these tables as it is made. The last piece holds the whole footer."""
    step, made = ROW_GROUP_ROWS if compress else QUICK_GROUP_ROWS, Pieces()
    sink = pa.BufferedOutputStream(pa.PythonFile(made, "w"), PIECE_BYTES)
    first = next(groups)
    writer = pq.ParquetWriter(
        sink,
        first.schema,
        compression="zstd" if compress else "none",
        use_dictionary=_repetitive(first) if compress else False,
        column_encoding=dict.fromkeys(_COUNTERS, "DELTA_BINARY_PACKED"),
        write_statistics=True if compress else _COUNTERS,
        write_page_checksum=True,
        store_decimal_as_integer=True,
        store_schema=False,
    )
    groups = chain([first], groups)
    del first
    with sink, writer:
        for group in groups:
            for start in range(0, group.num_rows, step):
                writer.write_table(group.slice(start, step), row_group_size=step)
                yield from made
                made.clear()
        writer.add_key_value_metadata({"rowgate.format": str(FORMAT)})
    yield b"".join(made)


def _repetitive(rows: pa.Table) -> list[str]:
    """Name the columns whose values repeat enough for a dictionary. For others it is only slow.

    If each value comes m times among n rows, 4√n rows picked by chance hold about 8(m - 1) repeats.
    """
    fitting = 1 + rows.num_rows * SAMPLED_BYTES_MAX // rows.nbytes
    head = rows.drop_columns(_COUNTERS).slice(0, min(fitting, SAMPLED_ROWS_MAX))
    count = min(4 * isqrt(min(rows.num_rows, ROW_GROUP_ROWS)), head.num_rows)
    sample = head.take(np.random.default_rng(0).choice(head.num_rows, count, replace=False))
    names = []
    for name, column in zip(sample.column_names, sample.columns, strict=True):
        saved_bytes = 0.0
        if len(values := column.drop_null()):
            repeats = (len(values) - len(values.unique())) * count / len(values)
            saved_bytes = repeats / 8 * values.nbytes / len(values)
        if saved_bytes >= ENTRY_WORTH_BYTES:
            names.append(name)
    return names
