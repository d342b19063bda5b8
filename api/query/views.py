"""Turn stored tables into DuckDB views of their live rows and visible columns."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from api.query.messages import MAIN, Relation
from store.manifest import Segment, Table
from store.schema import EVENT_SCHEMA, EVENT_VIEW_PREFIX, ROW_ID, Column
from store.segment import as_array

_SQL_TYPES = {"float64": "double", "timestamp": "timestamptz"}  # DuckDB knows the other names
_ALL_EVENTS_COLUMNS = (*EVENT_SCHEMA.columns, Column("properties", "json"))
_MASK_BITS_MAX = (1 << 31) - 8  # get_bit takes a 32-bit position
_MASK_BITS_PER_ID = 512  # about what one id costs in a hash table


def create_view(connection: duckdb.DuckDBPyConnection, relation: Relation) -> None:
    if relation.spans_events:
        columns = _ALL_EVENTS_COLUMNS
        selects = [
            select
            for path, table in relation.tables.items()
            for select in _selects(connection, path, table, _event_outputs(path, table))
        ]
    else:
        ((path, table),) = relation.tables.items()
        columns = table.schema.columns
        selects = _selects(connection, path, table, [_name(column.name) for column in columns])
    nulls = ", ".join(f"null::{_type(column)}" for column in columns)
    # Were an outline ever read, it must not pass for an empty table.
    condition = "error('this table cannot be read in this way')" if relation.outline else "false"
    body = " union all ".join(selects) or f"select {nulls} where {condition}"
    names = ", ".join(_name(column.name) for column in columns)
    schema = f"memory.{_name(relation.schema)}"
    if relation.schema != MAIN:
        connection.execute(f"create schema if not exists {schema}")
    connection.execute(f"create view {schema}.{_name(relation.name)} ({names}) as {body}")


def text_list(texts: Iterable[str]) -> str:
    return f"[{', '.join(map(_text, texts))}]"


def _selects(
    connection: duckdb.DuckDBPyConnection, path: str, table: Table, outputs: list[str]
) -> list[str]:
    """Read whole segments in one scan, and those with deleted rows in another."""
    select = f"select {', '.join(outputs)} from"
    selects = []
    if whole := [segment for segment in table.segments if not segment.deleted_count]:
        selects.append(f"{select} {_scan(path, whole, table.schema.columns)}")
    if holed := [segment for segment in table.segments if segment.deleted_count]:
        scan = _scan(path, holed, (*table.schema.columns, Column(ROW_ID, "int64")))
        selects.append(f"{select} {scan} where {_is_live(connection, path, holed)}")
    return selects


def _scan(path: str, segments: list[Segment], columns: Sequence[Column]) -> str:
    """Given a schema, DuckDB itself fills absent columns with null and widens integers."""
    files = text_list(f"{path}/{segment.name}" for segment in segments)
    schema = ", ".join(
        f"{_text(column.name)}: "
        f"{{name: {_text(column.name)}, type: {_text(_type(column))}, default_value: null}}"
        for column in columns
    )
    return f"read_parquet({files}, schema = map {{{schema}}}, hive_partitioning = false)"


def _is_live(connection: duckdb.DuckDBPyConnection, path: str, segments: list[Segment]) -> str:
    """Give a test of the row id: a look-up in a bit mask, unless that would be mostly gaps."""
    deleted = np.concatenate([as_array(segment.deleted_ids()) for segment in segments])
    first = segments[0].first_row_id
    span = segments[-1].last_row_id - first + 1
    variable = f"getvariable({_text(path)})"
    if span <= min(_MASK_BITS_MAX, max(1 << 27, len(deleted) * _MASK_BITS_PER_ID)):
        positions = deleted - first
        mask = np.zeros((span + 7) // 8, np.uint8)
        np.add.at(mask, positions >> 3, (128 >> (positions & 7)).astype(np.uint8))
        connection.execute(f"set variable {_name(path)} = ?::bit", [mask.tobytes()])
        return f"get_bit({variable}, ({ROW_ID} - {first})::int32) = 0"
    ids = pa.ListArray.from_arrays([0, len(deleted)], pa.array(deleted).cast(pa.string()))
    connection.execute(f"set variable {_name(path)} = ?", [pc.binary_join(ids, ",")[0].as_py()])
    listed = f"select unnest(string_split({variable}, ','))::int64 as id"
    return f"not exists (from ({listed}) where id = {ROW_ID})"


def _event_outputs(path: str, table: Table) -> list[str]:
    """Give a view's part of `all_events`. A constant `event` lets a filter skip the whole view."""
    event = path.rpartition("/")[2].removeprefix(EVENT_VIEW_PREFIX)
    common = [_name(column.name) for column in EVENT_SCHEMA.columns[1:]]
    fields = defaultdict(list)  # a row has a value in at most one of a field's columns
    for column in table.schema.columns[len(EVENT_SCHEMA.columns) :]:
        fields[column.field or column.name].append(f"to_json({_name(column.name)})")
    pairs = ", ".join(
        f"{_text(field)}, coalesce({', '.join(values)})" for field, values in fields.items()
    )
    return [_text(event), *common, f"json_strip_nulls(json_object({pairs}))"]


def _type(column: Column) -> str:
    return _SQL_TYPES.get(column.type, column.type)


def _name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
