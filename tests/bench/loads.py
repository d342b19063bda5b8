"""A load: the requests that wrk sends in turn, and what they must leave behind."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import pyarrow as pa

from tests.bench.bodies import EVENT_NAMES, NDJSON, ORDER_COLUMNS, encode, order

SPACE = "shop"
OPEN = "open_to_localhost = true\n"
POOL_ROWS = 200_000  # more than a row group, so that repeats do not flatter compression
POOL_BYTES_MAX = 48 << 20


def table_config(name="orders", columns=ORDER_COLUMNS, key=()):
    lines = [f"[tables.{name}]", f"key = {json.dumps(key)}" if key else ""]
    lines += [f"[tables.{name}.columns]", *(f'{each} = "{columns[each]}"' for each in columns)]
    return "\n".join(lines) + "\n"


@dataclass(frozen=True)
class Load:
    rows: int  # in each request
    connections: int
    make_row: Callable[[int, random.Random], dict] = order
    media_type: str = NDJSON
    compression: str | None = None
    columns: dict[str, str] = field(default_factory=ORDER_COLUMNS.copy)
    key: tuple[str, ...] = ()  # any key makes every request replace stored rows
    table_count: int = 1
    events: bool = False
    fire_and_forget: bool = False
    views: tuple[str, ...] = tuple(EVENT_NAMES)  # those that hold a `quantity`
    token: str | None = None
    bodies_max: int = 5000  # distinct ones

    @property
    def tables(self):
        return ["orders", *(f"orders_{number}" for number in range(1, self.table_count))]

    def config(self):
        if self.events:
            return f"[spaces.{SPACE}]\n"
        marker = table_config("marker", {"done": "bool"})
        return marker + "".join(table_config(name, self.columns, self.key) for name in self.tables)

    @cached_property
    def pool(self) -> list[tuple[bytes, int]]:
        """Give each body with the sum of its quantities."""
        if self.key:
            # Two versions of each key, too far apart for one to overtake the other.
            count = max(self.connections * 5 // 2, POOL_ROWS // 2 // self.rows)
            return [self._body(number, version) for version in (0, 1) for number in range(count)]
        fitting = POOL_BYTES_MAX // len(self._body(0)[0])
        count = max(2, self.table_count, min(POOL_ROWS // self.rows, self.bodies_max, fitting))
        return [self._body(number) for number in range(count)]

    @property
    def headers(self):
        headers = {
            "Content-Type": "text/plain" if self.events else self.media_type,
            "Content-Encoding": self.compression,
            "Authorization": self.token and f"Bearer {self.token}",
        }
        return {name: value for name, value in headers.items() if value}

    def path(self, number):
        if self.events:
            early = json.dumps(self.fire_and_forget)
            return f"/v1/Spaces/AppendRecords?spaceName={SPACE}&fireAndForget={early}"
        return f"/v1/tables/{self.tables[number % self.table_count]}/rows"

    def expected(self, sent: int) -> tuple[int, int]:
        """Give the rows and the sum of quantities after the first `sent` requests have landed."""
        numbers = range(sent)[-len(self.pool) // 2 :] if self.key else range(sent)
        return len(numbers) * self.rows, sum(self.pool[n % len(self.pool)][1] for n in numbers)

    def _body(self, number, version=0):
        chance = random.Random(2 * number + version)
        rows = [self.make_row(number * self.rows + n, chance) for n in range(self.rows)]
        body = encode(rows, self.media_type)
        if self.compression:
            body = pa.compress(body, self.compression, asbytes=True)
        return body, sum(row.get("properties", row).get("quantity", 0) for row in rows)
