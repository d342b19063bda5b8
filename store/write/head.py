"""The writer's picture of a table: as it stands after everything decided, visible or not."""

from msgspec import Struct, field

from store.schema import Schema
from store.write.key_index import KeyIndex


class Head(Struct):
    """Staging keeps `index` current. The other fields change only when a Change is applied."""

    schema: Schema
    next_row_id: int = 0
    live_count: int = 0
    usage_bytes: int = 0
    index: KeyIndex = field(default_factory=KeyIndex)


Heads = dict[str, Head]  # by path
