"""SQL, previews and listings."""

import duckdb

from tests.bench.bodies import arrow_stream, bulk_orders
from tests.bench.figures import Options, figure, typical_ms
from tests.bench.loads import table_config
from tests.bench.servers import Rowgate

GROUP_BY = "select status, count(*), sum(quantity), sum(amount) from orders group by 1 order by 1"


def reads(options: Options):
    """A group-by beside plain DuckDB, small queries among many tables, and 50 million rows."""
    for table_count in (1, options.scaled(1000)):
        names = [f"orders_{number}" for number in range(table_count)]
        with Rowgate("".join(map(table_config, names))) as server:
            body = arrow_stream(bulk_orders(0, 100))
            for name in names:
                assert server.send(body, table=name, visible=name == names[-1]).status == 200
            server.settle()
            count_ms = typical_ms(server.sql, "select count(*) from orders_0", times=29)
            yield figure(f"count(*) on one of {table_count:,} tables", count_ms, "ms", at_most=30)
            listing_ms = typical_ms(server.get, "/v1/tables")
            yield figure(f"Listing {table_count:,} tables", listing_ms, "ms")

    large, huge = options.scaled(10_000_000), options.scaled(50_000_000)
    with Rowgate(table_config()) as server:
        server.fill(0, large)
        server.settle()
        yield from _group_by(server, large)
        server.fill(large, huge)
        server.settle()
        assert server.get("/v1/tables/orders").json["rows"] == huge
        for path in ("", "/orders", "/orders/preview?limit=20", "/orders/preview?limit=10000"):
            elapsed_ms = typical_ms(server.get, f"/v1/tables{path}")
            yield figure(f"`GET /v1/tables{path}` on {huge:,} rows", elapsed_ms, "ms")


def _group_by(server, row_count):
    files = [server.disk.location(f"tables/orders/{each.name}") for each in server.segments()]
    with duckdb.connect() as direct:
        direct.read_parquet(files).create_view("orders")
        expected = [list(map(str, row)) for row in direct.sql(GROUP_BY).fetchall()]
        direct_ms = typical_ms(lambda: direct.sql(GROUP_BY).fetchall())
    assert [list(map(str, row.values())) for row in server.sql(GROUP_BY)] == expected
    served_ms = typical_ms(server.sql, GROUP_BY)
    yield figure(f"Group-by over {row_count:,} rows, DuckDB on the files", direct_ms, "ms")
    yield figure(f"Group-by over {row_count:,} rows, `/v1/query`", served_ms, "ms")
    yield figure("The second to the first", served_ms / direct_ms, "times", at_most=1.5)
