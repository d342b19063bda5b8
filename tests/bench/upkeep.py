"""What compaction costs, and whether it keeps up."""

import time
from statistics import median

import pyarrow as pa
import pyarrow.parquet as pq

from store.schema import Column, Schema, arrow_schema
from store.segment import read_segment
from tests.bench.figures import Options, figure, timed_ms
from tests.bench.loads import POOL_ROWS, Load
from tests.bench.servers import Rowgate
from tests.bench.usage import sampling
from tests.bench.wrk import Driver, failures

QUERY = "select count(*), max(ordered_at) from orders"
WATCH_INTERVAL_S = 0.1  # shorter than an epoch, so that no segment comes and goes unseen
REST_S = 15
WINDOWS = 10


def upkeep(options: Options):
    """Rewrites and settled size after a load of 100-row batches."""
    load = Load(100, 32)
    with Rowgate(load.config()) as server:
        driver = Driver(server, load).warm_up()
        with sampling(server.segments, WATCH_INTERVAL_S) as sightings:
            driver.run(options.seconds * options.rounds)
            yield from _rest(server)
        driver.check()
        yield from _settled(server, load, sightings)


def soak(options: Options):
    """Ten minutes of one-row writes. Runs only when asked for by name."""
    load = Load(1, 1, bodies_max=POOL_ROWS)
    with Rowgate(load.config()) as server:
        driver, windows = Driver(server, load).warm_up(), []
        server.sql(QUERY)  # starts the query process
        with sampling(server.segments, WATCH_INTERVAL_S) as sightings:
            for _ in range(WINDOWS):
                with sampling(lambda: timed_ms(server.sql, QUERY), 2) as queries_ms:
                    run = driver.run(options.soak_seconds / WINDOWS)
                windows.append((run, median(queries_ms)))
            yield figure("Live segments at the end", len(server.segments()), "", at_most=49)
            yield from _rest(server)
        driver.check()
        yield figure("Most live segments at any time", max(map(len, sightings)), "")
        for name, (run, query_ms) in (("first", windows[0]), ("last", windows[-1])):
            yield figure(f"Write p50 in the {name} tenth", run.p50_ms, "ms")
            yield figure(f"Write p99 in the {name} tenth", run.p99_ms, "ms")
            yield figure(f"Query p50 in the {name} tenth", query_ms, "ms")
        yield figure("Requests without a 200", failures(driver.runs).total(), "", at_most=0)
        yield from _settled(server, load, sightings)


def _rest(server):
    time.sleep(REST_S)
    count = len(server.segments())
    yield figure(f"Live segments {REST_S} s after the last write", count, "", at_most=20)
    server.settle()


def _settled(server, load, sightings):
    segments = server.segments()
    row_count = sum(segment.row_count for segment in segments)
    merged = {
        each.name: each.row_count for seen in sightings for each in seen if each.name[0] == "j"
    }
    yield figure("Rows", row_count, "")
    yield figure("Rewrites of the average row", sum(merged.values()) / row_count, "", at_most=5)

    wanted = arrow_schema(Schema(tuple(Column(*each) for each in load.columns.items())))
    sink = pa.MockOutputStream()
    groups = [
        group
        for segment in segments
        for group in read_segment(server.disk, "tables/orders", segment, wanted)
    ]
    pq.write_table(pa.concat_tables(groups), sink, compression="zstd")
    ratio = sum(segment.size_bytes for segment in segments) / sink.size()
    yield figure("Settled size to that of one zstd Parquet file", ratio, "times", at_most=1.2)
