"""A request's body, and the limits on what it may grow into."""

from msgspec import Struct

from api.refusal import Refusal
from api.rows.layout import Layout

JSON = "application/json"
NDJSON = "application/x-ndjson"
ARROW = "application/vnd.apache.arrow.stream"
MEDIA_TYPES = (JSON, NDJSON, ARROW)

# A column that a row leaves out takes room all the same, so a few bytes can ask for many.
_GROWTH_MAX = 4
_GROWTH_FREE_BYTES = 16 << 20


class RowsBody(Struct, frozen=True, gc=False):
    media_type: str  # one of MEDIA_TYPES
    data: bytes  # whole and uncompressed
    rows_max: int
    bytes_max: int = 64 << 20


def held_to_its_size(body: RowsBody) -> RowsBody:
    """Lower a body's limits to about what JSON of its size could hold."""
    rows_max = min(body.rows_max, len(body.data) // len(b"{},"))
    bytes_max = min(body.bytes_max, _GROWTH_MAX * len(body.data))
    return RowsBody(body.media_type, body.data, rows_max, bytes_max)


def check_row_count(body: RowsBody, layout: Layout, row_count: int) -> None:
    """Raise a 413 if the body may not hold this many rows."""
    fitting = max(_GROWTH_MAX * body.bytes_max, _GROWTH_FREE_BYTES) // layout.row_bytes
    if row_count > min(body.rows_max, fitting):
        limit = (
            f"{body.rows_max:,} rows (batch_rows)"
            if body.rows_max <= fitting
            else f"{fitting:,} rows, which is all that the body limit allows of so wide a table"
        )
        raise Refusal(413, "too_many_rows", f"the batch has over {limit}; send smaller batches")


def check_unpacked_size(body: RowsBody, size_bytes: int) -> None:
    """Raise a 413 if the body may not unpack to this size."""
    if size_bytes > body.bytes_max:
        message = f"the Arrow stream unpacks to over {body.bytes_max:,} bytes; send smaller batches"
        raise Refusal(413, "body_too_large", message)
