"""Single large requests, and an upsert table with very many keys."""

from statistics import median

from tests.bench.bodies import NDJSON, arrow_stream, bulk_orders, encode, orders
from tests.bench.figures import Options, figure, timed_ms, typical_ms
from tests.bench.loads import table_config
from tests.bench.servers import Rowgate
from tests.bench.usage import memory_bytes

KEYED = table_config(key=("order_id",))
LARGE_BODIES = 'limits = { body = "256MiB" }\n'
UPSERT_ROWS = 1000


def operations(options: Options):
    """DELETE, PUT of up to a million rows, and a batch refused for its last row."""
    with Rowgate(LARGE_BODIES + KEYED) as server:
        for count in map(options.scaled, (100, 10_000, 100_000, 1_000_000)):
            rows = orders(0, count)
            body, keys = encode(rows), encode([{"order_id": row["order_id"]} for row in rows])
            spoiled = encode([*rows[:-1], rows[-1] | {"quantity": "1"}])
            changed = encode([row | {"quantity": 0} for row in rows])
            steps = {  # the method, the body, the status, and the rows stored afterwards
                "POST refused for its last row": ("POST", spoiled, 400, 0),
                "PUT into an empty table": ("PUT", body, 200, count),
                "PUT that changes nothing": ("PUT", body, 200, count),
                "PUT that changes every row": ("PUT", changed, 200, count),
                "DELETE": ("DELETE", keys, 200, 0),
            }
            times = {name: [] for name in steps}
            for _ in range(options.rounds):
                for name, (method, sent, status, stored) in steps.items():
                    elapsed_ms = timed_ms(server.send, sent, NDJSON, method=method, status=status)
                    times[name].append(elapsed_ms)
                    assert _visible_rows(server) == stored, name
            for name, each in times.items():
                speed = {"ms": median(each), "rows/s": count / median(each) * 1000}
                yield {"request": name, "rows": count} | speed


def keys(options: Options):
    """Memory, upsert time and restart at ten million keys, and resending unchanged rows."""
    few, many = options.scaled(100_000), options.scaled(10_000_000)
    with Rowgate(KEYED) as server:
        server.fill(0, few)
        server.settle()
        before = server.segments()
        reply = server.send(arrow_stream(bulk_orders(0, few)), visible=True)
        assert reply.json["written"] == 0, reply.text
        written = len(set(server.segments()) - set(before))
        yield figure(f"Resending {few:,} unchanged rows", written, "segments", at_most=0)
        few_ms, few_bytes = _upsert_ms(server, few), memory_bytes([server.pid_of("writer")])
        yield figure(f"{UPSERT_ROWS:,}-row upsert at {few:,} keys", few_ms, "ms")

        server.fill(few, many)
        server.settle()
        many_ms = _upsert_ms(server, many)
        yield figure(f"{UPSERT_ROWS:,}-row upsert at {many:,} keys", many_ms, "ms")
        yield figure("The second to the first", many_ms / few_ms, "times", at_most=2)

        def memory(when):
            each = (memory_bytes([server.pid_of("writer")]) - few_bytes) / (many - few)
            return figure(f"Writer's memory {when}", each, "bytes a key", at_most=64)

        yield memory("after loading")
        server.stop()
        restart_s = server.start_and_wait()
        restart_s += timed_ms(server.send, arrow_stream(bulk_orders(0, 1))) / 1000
        yield figure(f"Restart to first upsert at {many:,} keys", restart_s, "s", at_most=10)
        yield memory("after a restart")
        assert _visible_rows(server) == many


def _upsert_ms(server, key_count):
    """Time upserts that each replace rows spread evenly over the whole table."""
    step = max(1, key_count // UPSERT_ROWS)

    def body(seed):
        ids = [str((number * step + seed) % key_count) for number in range(UPSERT_ROWS)]
        return arrow_stream(
            bulk_orders(key_count, UPSERT_ROWS, seed).set_column(0, "order_id", [ids])
        )

    bodies = [body(seed) for seed in range(51)]
    return typical_ms(lambda: server.send(bodies.pop()), times=50)


def _visible_rows(server):
    # A batch that changes nothing still waits for the table's earlier changes.
    assert server.write("orders", []).status == 200
    return server.get("/v1/tables/orders").json["rows"]
