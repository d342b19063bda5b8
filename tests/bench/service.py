"""rowgate as a service: starting, idling, showing writes, limiting, and the writer's ceiling."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from statistics import median, quantiles

from store.catalog import Settings
from tests.bench.bodies import ARROW, event
from tests.bench.figures import Options, figure, timed_ms, typical_ms
from tests.bench.loads import Load, table_config
from tests.bench.servers import Rowgate
from tests.bench.usage import MIB, cpu_seconds, memory_bytes, tree
from tests.bench.wrk import Driver, failures, measure
from tests.harness import run_rowgate, sha256

PROBES = 8
LOADS = {
    "1 row": Load(1, 32),
    "100 rows": Load(100, 32),
    "10,000 rows": Load(10_000, 8),
    "10,000 rows, Arrow": Load(10_000, 8, media_type=ARROW),
    "10,000 rows that replace": Load(10_000, 8, key=("order_id",)),
    "100 events": Load(100, 32, event, events=True),
    "10,000 events": Load(10_000, 8, event, events=True),
}
CREDENTIALS = f"""
[credentials.free]
token_sha256 = "{sha256("free")}"
tables = ["*"]
operations = ["write", "read", "monitor"]
[credentials.limited]
token_sha256 = "{sha256("limited")}"
tables = ["*"]
limits = {{ rate = "1000000/s", new_values = "1000000/h", batch_rows = 100, body = "64KiB" }}
"""


def start(options: Options):
    """Start-up, `--help`, and an idle server."""
    help_ms = typical_ms(run_rowgate, "--help", check=True)
    yield figure("`rowgate --help`", help_ms / 1000, "s", at_most=0.3)
    starts_s = []
    for _ in range(options.rounds):
        with Rowgate(table_config()) as server:
            starts_s.append(server.start_s)
    yield figure("`rowgate up` until it is ready", median(starts_s), "s", at_most=3)
    with Rowgate(table_config()) as server:
        server.fill(0, 1000)
        server.sql("select count(*) from orders")
        server.settle(Settings().publish_interval_s)  # the last job is the Delta table's
        idle_s, before_s = options.seconds * options.rounds, cpu_seconds(tree(server.pid))
        time.sleep(idle_s)
        share = (cpu_seconds(tree(server.pid)) - before_s) / idle_s
        yield figure("Idle, all processes", 100 * share, "% of a core", at_most=2)
        yield figure("Idle, all processes", memory_bytes(tree(server.pid)) / MIB, "MiB")


def visibility(options: Options):
    """The time from sending a row until it is visible, at half the highest throughput."""
    for name, template in options.chosen(LOADS).items():
        load = replace(template)
        with Rowgate(table_config("probes", {"sent": "bool"}) + load.config()) as server:
            driver = Driver(server, load).warm_up()
            half = driver.run(options.seconds).per_second / 2
            server.settle()
            seconds = options.seconds * options.rounds
            with ThreadPoolExecutor(PROBES) as pool:
                probes = [pool.submit(_probe, server, seconds, seed) for seed in range(PROBES)]
                run = driver.run(seconds, half)
            driver.check()
        times_ms = [each for probe in probes for each in probe.result()]
        p99_ms = quantiles(times_ms, n=100, method="inclusive")[-1]
        yield {
            "load": name,
            "rows/s": run.per_second * load.rows,
            "probes": len(times_ms),
            "p50 ms": median(times_ms),
            "p99 ms": p99_ms,
            "not 200": failures([run]).total(),
            "aim": "p99 under 300",
            "met": p99_ms < 300,
        }


def _probe(server, seconds, seed):
    deadline, chance, times_ms = time.monotonic() + seconds, random.Random(seed), []
    while time.monotonic() < deadline:
        time.sleep(chance.uniform(0, 0.2))  # so that probes meet every phase of an epoch
        times_ms.append(timed_ms(server.write, "probes", [{"sent": True}]))
    return times_ms


def limits(options: Options):
    """What a token's limits cost a load of one-row requests."""
    loads = {token: Load(1, 32, token=token) for token in ("free", "limited")}
    runs = {token: [] for token in loads}
    for number in range(options.rounds):
        for token, load in list(loads.items())[:: -1 if number % 2 else 1]:
            with Rowgate(load.config() + CREDENTIALS, token="free") as server:
                runs[token].append(measure(server, load, options.seconds))
    free, limited = (median(run.per_second for run in runs[token]) for token in loads)
    yield figure("A token without limits", free, "requests/s")
    yield figure("A token with every limit", limited, "requests/s")
    yield figure("Cost", 100 * (1 - limited / free), "%", at_most=10)
    refused = failures(runs["free"] + runs["limited"]).total()
    yield figure("Requests without a 200", refused, "", at_most=0)


def writer(options: Options):
    """What the writer does in a second of its own CPU time. It bounds how far front-ends scale."""
    for name, template in options.chosen(LOADS).items():
        load, rates, shares = replace(template), [], []
        with Rowgate(load.config()) as server:
            driver, pids = Driver(server, load).warm_up(), [server.pid_of("writer")]
            for _ in range(options.rounds):
                own_s, all_s = cpu_seconds(pids), cpu_seconds(tree(server.pid))
                run = driver.run(options.seconds)
                own_s, all_s = cpu_seconds(pids) - own_s, cpu_seconds(tree(server.pid)) - all_s
                rates.append(run.acknowledged / own_s)
                shares.append(100 * own_s / all_s)
            driver.check()
        yield {
            "load": name,
            "batches per CPU second": median(rates),
            "rows per CPU second": median(rates) * load.rows,
            "% of rowgate's CPU time": median(shares),
            "not 200": failures(driver.runs).total(),
        }
