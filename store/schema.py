"""The shape of a stored table. A view of a space is a table whose schema grows.

A column is known by its name for life: a table that holds data only ever gains columns.
Names that start with an underscore are rowgate's own, so no declared name can clash with them.
"""

from functools import lru_cache

import pyarrow as pa
from msgspec import Struct

ROW_ID = "_row_id"  # int64, in every segment: increasing, and kept through compaction
ARRIVED = "_arrived"  # int64, in every segment: the writer's clock in microseconds
LINE_BYTES = "_line_bytes"  # int32, in spaces: what the row counts towards the storage limit
IDENTITY = "_identity"  # 16 bytes, in event views: what a nonce makes unique; null without one

ERRORS_VIEW = "all_errors"
EVENT_VIEW_PREFIX = "evt_"

TIMESTAMP = pa.timestamp("us", "UTC")
PLAIN_TYPES = {
    "string": pa.string(),
    "bool": pa.bool_(),
    "int32": pa.int32(),
    "int64": pa.int64(),
    "float64": pa.float64(),
    "date": pa.date32(),
    "timestamp": TIMESTAMP,
}


class Column(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    name: str
    type: str  # a key of PLAIN_TYPES, or "decimal(p,s)" without spaces
    required: bool = False
    # The rest describes the automatic columns of a view.
    field: str | None = None  # the name under which events send it
    reference: bool = False
    beyond_float: bool = False  # has held an integer that float64 cannot, so it never widens


class Schema(Struct, frozen=True, cache_hash=True):
    columns: tuple[Column, ...]
    key: tuple[str, ...] = ()
    widenings: int = 0  # how many columns have gone from int64 to float64

    def accepts(self, earlier: "Schema") -> bool:
        """Tell whether all rows that fit `earlier` also fit this schema, as they are."""
        unmatched = {column.name: column for column in self.columns}
        for old in earlier.columns:
            new = unmatched.pop(old.name, None)
            if new is None or new.type != old.type or new.required > old.required:
                return False
        return self.key == earlier.key and not any(new.required for new in unmatched.values())


# Every event view starts with these columns; automatic ones are appended and never move.
EVENT_SCHEMA = Schema(
    (
        Column("event", "string", required=True),
        Column("time", "timestamp", required=True),
        Column("_received_at", "timestamp", required=True),
        Column("_nonce", "string"),
    )
)
ERRORS_SCHEMA = Schema(
    (
        Column("received_at", "timestamp", required=True),
        Column("raw", "string", required=True),
        Column("error", "string", required=True),
    )
)


def arrow_type(name: str) -> pa.DataType:
    """Give the Arrow type in which values of a column type are carried and stored."""
    if name.startswith("decimal("):
        return pa.decimal128(*map(int, name[len("decimal(") : -1].split(",")))
    return PLAIN_TYPES[name]


@lru_cache(maxsize=4096)
def arrow_schema(schema: Schema) -> pa.Schema:
    """Give the columns that users see. All are nullable, so making one optional changes no file."""
    return pa.schema([(column.name, arrow_type(column.type)) for column in schema.columns])


def conform(rows: pa.Table, wanted: pa.Schema) -> pa.Table:
    """Bring rows of an earlier schema to `wanted`: fill added columns with null, and widen."""
    if rows.schema == wanted:
        return rows
    present = set(rows.schema.names)
    columns = [
        rows[field.name].cast(field.type)
        if field.name in present
        else pa.nulls(rows.num_rows, field.type)
        for field in wanted
    ]
    return pa.table(columns, schema=wanted)


def table_path(name: str) -> str:
    """Give a table's directory in the store, which is also its name inside rowgate."""
    return f"tables/{name}"


def space_path(space: str) -> str:
    return f"spaces/{space}"


def view_path(space: str, view: str) -> str:
    return f"spaces/{space}/{view}"


def owner_path(path: str) -> str:
    """Give the table or space that a stored table, view or file belongs to."""
    return "/".join(path.split("/", 2)[:2])
