"""The changes that are logged and wait for the next epoch."""

import pyarrow as pa
from msgspec import Struct, field
from pyroaring import BitMap64

from store.schema import Schema


class Pending(Struct):
    """One table as the epoch will leave it. The chunks hold the rows just below `next_row_id`."""

    schema: Schema
    next_row_id: int
    usage_bytes: int = 0
    chunks: list[pa.Table] = []
    arrivals_us: list[int] = []  # one for each chunk
    deleted: BitMap64 = field(default_factory=BitMap64)


class Backlog(Struct):
    tables: dict[str, Pending] = {}
    dropped: list[str] = []
    row_count: int = 0
    size_bytes: int = 0

    def __bool__(self) -> bool:
        return bool(self.tables or self.dropped)
