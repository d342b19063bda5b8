"""Reading an Arrow IPC stream, of which nothing is believed until it is checked."""

from collections.abc import Iterator
from contextlib import suppress
from heapq import merge
from itertools import islice
from operator import itemgetter

import numpy as np
import pyarrow as pa

from api.refusal import Refusal
from api.rows.arrays import flags
from api.rows.arrow_columns import Faults, convert, converter_for
from api.rows.arrow_frames import BadStream, check_stream
from api.rows.arrow_unpack import Unpacker, plain_type
from api.rows.body import RowsBody
from api.rows.layout import Field, Layout
from api.rows.problems import LISTED_MAX, MISSING, NULL, REPEATED, Problems
from api.rows.values import mismatch, shortened

_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)
_UNREADABLE = (BadStream, pa.ArrowException, OSError, UnicodeDecodeError)

_Stream = tuple[pa.Table, Unpacker]


def read_arrow(layout: Layout, body: RowsBody) -> pa.Table:
    """Read one body, or raise its Refusal."""
    try:
        return _read_table(layout, [_open(layout, body)])
    except _UNREADABLE as error:
        reason = shortened(str(error), 200)
        raise Problems(layout).refuse_body(f"not a valid Arrow IPC stream: {reason}") from None


def read_streams(layout: Layout, bodies: list[RowsBody]) -> tuple[pa.Table, list[int]] | None:
    """Read bodies of one Arrow schema in one go. Give None if they differ, or any is wrong."""
    with suppress(Refusal, *_UNREADABLE):
        streams = [_open(layout, body) for body in bodies]
        schema = streams[0][0].schema
        if all(sent.num_rows and sent.schema == schema for sent, _ in streams):
            return _read_table(layout, streams), [sent.num_rows for sent, _ in streams]
    return None


def _open(layout: Layout, body: RowsBody) -> _Stream:
    check_stream(layout, body)
    return pa.ipc.open_stream(pa.py_buffer(body.data), options=_OPTIONS).read_all(), Unpacker(body)


def _read_table(layout: Layout, streams: list[_Stream]) -> pa.Table:
    schema, row_count = streams[0][0].schema, sum(sent.num_rows for sent, _ in streams)
    problems = Problems(layout)
    columns: dict[int, pa.Array | None] = {}
    faults: list[tuple[Field, Faults]] = []
    for place, name in enumerate(schema.names):
        number = layout.numbers.get(name)
        if number is None:
            problems.add_unknown(None, name)
        elif number in columns:
            problems.add(None, name, REPEATED)
        else:
            field = layout.fields[number]
            parts = [each.unpack(sent.column(place), field.arrow) for sent, each in streams]
            values = parts[0] if len(parts) == 1 or parts[0] is None else pa.concat_arrays(parts)
            kind = plain_type(schema.field(place).type)
            columns[number], found = _read_column(field, kind, values, problems)
            for each in found:
                problems.count += len(each.rows)
                faults.append((field, Faults(each.rows[:LISTED_MAX].copy(), each.explain)))
    # A data frame made from no rows often has no columns either.
    if row_count or schema.names:
        for number in sorted(layout.required - columns.keys()):
            problems.add(None, layout.fields[number].name, MISSING)
    if problems.count:
        by_row = merge(*(_listing(*each) for each in faults), key=itemgetter(0))
        for row, field, each in islice(by_row, problems.room):
            problems.count -= 1  # it was counted with its column
            problems.add(row, field.name, each.explain(row))
        raise problems.refusal()
    arrays = [
        columns[number] if number in columns else pa.nulls(row_count, field.arrow)
        for number, field in enumerate(layout.fields)
    ]
    return pa.Table.from_arrays(arrays, schema=layout.arrow)


def _read_column(
    field: Field, kind: pa.DataType, values: pa.Array | None, problems: Problems
) -> tuple[pa.Array | None, list[Faults]]:
    faults: list[Faults]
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
