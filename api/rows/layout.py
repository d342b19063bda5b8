"""The columns that a body may hold, worked out once for each schema."""

from dataclasses import dataclass
from functools import lru_cache

import pyarrow as pa

from api.rows.values import Reader, reader_for
from store.schema import Schema, arrow_type


@dataclass(frozen=True, slots=True)
class Field:
    name: str
    type: str
    arrow: pa.DataType
    required: bool
    in_key: bool
    read: Reader


@dataclass(frozen=True, slots=True, eq=False)
class Layout:
    fields: tuple[Field, ...]
    arrow: pa.Schema
    numbers: dict[str, int]  # by name
    quoted_numbers: dict[bytes, int]  # by name as JSON plainly spells it
    required: frozenset[int]
    left_out: frozenset[str]  # the table's other columns, when a body holds only the key
    row_bytes: int  # what a row takes in Arrow, apart from the text of its strings


@lru_cache(maxsize=4096)
def layout_for(schema: Schema, keys_only: bool) -> Layout:
    fields = tuple(
        Field(
            column.name,
            column.type,
            arrow_type(column.type),
            column.required or in_key,
            in_key,
            reader_for(column.type, in_key),
        )
        for column in schema.columns
        if (in_key := column.name in schema.key) or not keys_only
    )
    numbers = {field.name: number for number, field in enumerate(fields)}
    return Layout(
        fields,
        pa.schema([(field.name, field.arrow) for field in fields]),
        numbers,
        {f'"{name}"'.encode(): number for name, number in numbers.items()},
        frozenset(number for number, field in enumerate(fields) if field.required),
        frozenset(column.name for column in schema.columns if column.name not in numbers),
        sum(4 if field.type == "string" else -(-field.arrow.bit_width // 8) for field in fields),
    )
