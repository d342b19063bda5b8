"""A decided change to one table: what the log holds, and what an epoch is made from."""

import pyarrow as pa
from msgspec import Struct
from pyroaring import BitMap64

from store.schema import Schema


class Change(Struct, frozen=True):
    path: str
    schema: Schema | None = None  # only if the table is new or its schema changes
    rows: pa.Table | None = None  # they get the table's next row ids, in order
    deleted: BitMap64 | None = None  # ids of rows that were live before this change
    usage_bytes: int = 0  # added to what the view holds; negative when freed
    dropped: bool = False
