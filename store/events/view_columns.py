"""Which column of a view takes a value, and how the view changes when none does.

- A field has at most one column for strings, one for bools and two for numbers.
- Numbers share the first of theirs, which widens for a fraction. A second is added only when
  fractions meet integers beyond 2^53, and takes whichever of the two came later.
- So once a use has a column, it has that column for good.
"""

from functools import lru_cache

from msgspec.structs import replace

from store.events.rows import BOOL, FLOAT, INT, LONG, STRING
from store.schema import EVENT_SCHEMA, Column, Schema

COLUMNS_MAX = 1000  # automatic ones, in one view
UNSETTLED = -1

Use = tuple[str, int, bool]  # a field, the kind of its value, and whether it came as a reference

_NEW_COLUMNS = {
    STRING: ("string", "__string"),
    BOOL: ("bool", "__bool"),
    INT: ("int64", "__int"),
    LONG: ("int64", "__int"),
    FLOAT: ("float64", "__float"),
}


class ViewColumns:
    """A view's schema while one parcel is staged."""

    def __init__(self, schema: Schema) -> None:
        self._before = schema
        self._columns: tuple[Column, ...] | list[Column] = schema.columns
        self._positions = _positions_by_field(schema)
        self._names: set[str] = set()
        self._widenings = schema.widenings

    @property
    def room(self) -> int:
        return COLUMNS_MAX + len(EVENT_SCHEMA.columns) - len(self._columns)

    def schema(self) -> Schema:
        """Give the schema as it now stands: the very one it started from, if nothing changed."""
        if self._columns is self._before.columns:
            return self._before
        return Schema(tuple(self._columns), widenings=self._widenings)

    def position(self, use: Use) -> int:
        """Give the column that takes a use as it stands, or UNSETTLED if `admit` has work to do."""
        field, kind, reference = use
        position = self._candidate(field, kind)
        if position is None:
            return UNSETTLED
        column = self._columns[position]
        return position if _fitted(column, kind, reference) is column else UNSETTLED

    def needs_column(self, use: Use) -> bool:
        return self._candidate(use[0], use[1]) is None

    def admit(self, use: Use) -> bool:
        """Add or adapt a column for a use, and tell whether that changed the schema."""
        if self.position(use) != UNSETTLED:
            return False
        field, kind, reference = use
        columns = self._own_columns()
        position = self._candidate(field, kind)
        if position is None:
            type_, suffix = _NEW_COLUMNS[kind]
            name, position = field, len(columns)
            while name in self._names:
                name += suffix
            self._names.add(name)
            self._positions[field] = (*self._positions.get(field, ()), position)
            columns.append(Column(name, type_, field=field))
        fitted = _fitted(columns[position], kind, reference)
        self._widenings += fitted.type != columns[position].type
        columns[position] = fitted
        return True

    def _candidate(self, field: str, kind: int) -> int | None:
        for position in self._positions.get(field, ()):
            column = self._columns[position]
            if column.type == _NEW_COLUMNS[kind][0]:
                return position
            if kind == INT and column.type == "float64":
                return position
            if kind == FLOAT and column.type == "int64" and not column.beyond_float:
                return position
        return None

    def _own_columns(self) -> list[Column]:
        """Copy what is shared with the schema and the cache, before the first change."""
        if isinstance(self._columns, tuple):
            self._columns = list(self._columns)
            self._positions = dict(self._positions)
            self._names = {column.name for column in self._columns}
        return self._columns


def _fitted(column: Column, kind: int, reference: bool) -> Column:
    if kind == FLOAT and column.type == "int64":
        column = replace(column, type="float64")
    if kind == LONG and not column.beyond_float:
        column = replace(column, beyond_float=True)
    if reference and not column.reference:
        column = replace(column, reference=True)
    return column


@lru_cache(maxsize=4096)
def _positions_by_field(schema: Schema) -> dict[str, tuple[int, ...]]:
    positions: dict[str, tuple[int, ...]] = {}
    for position, column in enumerate(schema.columns):
        if column.field is not None:
            positions[column.field] = (*positions.get(column.field, ()), position)
    return positions
