"""Reading an Arrow IPC stream, of which nothing is believed until it is checked."""

from collections.abc import Iterator
from heapq import merge
from itertools import islice
from operator import itemgetter

import numpy as np
import pyarrow as pa

from api.rows.arrays import flags
from api.rows.arrow_columns import Faults, convert, converter_for
from api.rows.arrow_frames import BadStream, check_stream
from api.rows.arrow_unpack import Unpacker, plain_type
from api.rows.body import RowsBody
from api.rows.layout import Field, Layout
from api.rows.problems import LISTED_MAX, MISSING, NULL, REPEATED, Problems
from api.rows.values import mismatch, shortened

_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)


def read_arrow(layout: Layout, body: RowsBody) -> pa.Table:
    """Read one body, or raise its Refusal."""
    try:
        check_stream(layout, body)
        sent = pa.ipc.open_stream(pa.py_buffer(body.data), options=_OPTIONS).read_all()
        return _read_table(layout, sent, Unpacker(body))
    except (BadStream, pa.ArrowException, OSError, UnicodeDecodeError) as error:
        reason = shortened(str(error), 200)
        raise Problems(layout).refuse_body(f"not a valid Arrow IPC stream: {reason}") from None


def _read_table(layout: Layout, sent: pa.Table, unpacker: Unpacker) -> pa.Table:
    problems = Problems(layout)
    columns: dict[int, pa.Array | None] = {}
    faults: list[tuple[Field, Faults]] = []
    for place, name in enumerate(sent.schema.names):
        number = layout.numbers.get(name)
        if number is None:
            problems.add_unknown(None, name)
        elif number in columns:
            problems.add(None, name, REPEATED)
        else:
            field = layout.fields[number]
            columns[number], found = _read_column(field, sent.column(place), unpacker, problems)
            for each in found:
                problems.count += len(each.rows)
                faults.append((field, Faults(each.rows[:LISTED_MAX].copy(), each.explain)))
    # A data frame made from no rows often has no columns either.
    if sent.num_rows or sent.num_columns:
        for number in sorted(layout.required - columns.keys()):
            problems.add(None, layout.fields[number].name, MISSING)
    if problems.count:
        by_row = merge(*(_listing(*each) for each in faults), key=itemgetter(0))
        for row, field, each in islice(by_row, problems.room):
            problems.count -= 1  # it was counted with its column
            problems.add(row, field.name, each.explain(row))
        raise problems.refusal()
    arrays = [
        columns[number] if number in columns else pa.nulls(sent.num_rows, field.arrow)
        for number, field in enumerate(layout.fields)
    ]
    return pa.Table.from_arrays(arrays, schema=layout.arrow)


def _read_column(
    field: Field, sent: pa.ChunkedArray, unpacker: Unpacker, problems: Problems
) -> tuple[pa.Array | None, list[Faults]]:
    kind = plain_type(sent.type)
    faults: list[Faults]
    values = unpacker.unpack(sent, field.arrow)
    if values is not None and values.null_count == len(values):
        column, faults = pa.nulls(len(values), field.arrow), []  # whatever its type
    elif values is not None and (converter := converter_for(field, kind)):
        column, faults = convert(converter, field, values)
    else:
        naive = pa.types.is_timestamp(kind) and not kind.tz and field.type == "timestamp"
        got = f"a column of Arrow type {shortened(str(kind))}"
        problems.add(None, field.name, mismatch(field.type, got, "give it a time zone" * naive))
        return None, []
    if field.required and values.null_count:
        faults.append(Faults(np.flatnonzero(flags(values.is_null())), lambda row: NULL))
    return column, faults


def _listing(field: Field, faults: Faults) -> Iterator[tuple[int, Field, Faults]]:
    return ((int(row), field, faults) for row in faults.rows)
