"""Seeded rows and events, and the formats in which they are sent."""

import random
from datetime import UTC, datetime, timedelta

import msgspec
import numpy as np
import pyarrow as pa

from store.schema import arrow_type

NDJSON = "application/x-ndjson"
JSON = "application/json"
ARROW = "application/vnd.apache.arrow.stream"

ORDER_COLUMNS = {
    "order_id": "string",
    "customer_id": "string",
    "product_id": "string",
    "status": "string",
    "ordered_at": "timestamp",
    "quantity": "int64",
    "amount": "decimal(12,2)",
}
STATUSES = ["open", "paid", "sent", "done"]
EVENT_NAMES = ["page_view", "click", "purchase"]
_START = datetime(2027, 1, 1, tzinfo=UTC)


def order(number: int, chance: random.Random) -> dict:
    bits = chance.getrandbits
    return {
        "order_id": f"A{number:07}",
        "customer_id": f"c{bits(16)}",
        "product_id": f"p{bits(10)}",
        "status": STATUSES[bits(2)],
        "ordered_at": _START + timedelta(seconds=bits(24)),
        "quantity": 1 + bits(3),
        "amount": f"{bits(9)}.{bits(6):02}",
    }


def event(_number: int, chance: random.Random) -> dict:
    """Give one of three shapes. Each has `quantity`, by which what was stored is checked."""
    bits = chance.getrandbits
    name = chance.choice(EVENT_NAMES)
    if name == "page_view":
        fields = {"path": f"/shop/{bits(10)}", "load_ms": bits(11), "signed_in": bool(bits(1))}
    elif name == "click":
        fields = {"target": f"button-{bits(5)}", "x": bits(11), "y": bits(10)}
    else:
        fields = {"sku": f"p{bits(10)}", "price": bits(14) / 100, "currency": "EUR"}
    return {
        "event": name,
        "properties": fields | {"quantity": 1 + bits(3)},
        "references": {"user_id": f"u{bits(16)}"},
    }


def encode(rows: list[dict], media_type: str = NDJSON) -> bytes:
    if media_type == NDJSON:
        return msgspec.json.Encoder().encode_lines(rows)
    if media_type == JSON:
        return msgspec.json.encode(rows)
    schema = pa.schema({name: arrow_type(ORDER_COLUMNS[name]) for name in rows[0]})
    return arrow_stream(pa.Table.from_pylist(rows).cast(schema))


def orders(first: int, count: int) -> list[dict]:
    chance = random.Random(first)
    return [order(number, chance) for number in range(first, first + count)]


def bulk_orders(first: int, count: int, seed: int = 0) -> pa.Table:
    """Make orders fast enough to fill a table with tens of millions."""
    draw = np.random.default_rng([first, seed]).integers
    seconds = int(_START.timestamp()) + draw(1 << 24, size=count)
    columns = [
        np.arange(first, first + count),
        draw(1 << 16, size=count),
        draw(1 << 10, size=count),
        pa.array(STATUSES).take(draw(4, size=count)),
        seconds * 1_000_000,
        draw(1, 9, size=count),
        draw(1 << 15, size=count) / 100,
    ]
    schema = pa.schema({name: arrow_type(kind) for name, kind in ORDER_COLUMNS.items()})
    return pa.table(columns, names=schema.names).cast(schema)


def arrow_stream(rows: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_table(rows)
    return sink.getvalue().to_pybytes()
