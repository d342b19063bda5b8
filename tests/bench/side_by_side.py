"""rowgate and ClickHouse's engine under the same loads."""

from dataclasses import replace
from statistics import median

from msgspec import to_builtins

from tests.bench.bodies import ARROW, event
from tests.bench.figures import Options, summary
from tests.bench.loads import Load
from tests.bench.servers import Peer, Rowgate
from tests.bench.usage import cpu_seconds, idle_seconds, tree
from tests.bench.wrk import Driver, measure

SERVERS = {
    "rowgate": lambda load: Rowgate(load.config()),
    "ClickHouse": lambda load: Peer(load, fsync=True),
    "ClickHouse, no fsync": lambda load: Peer(load, fsync=False),
}
PROCESSES = {
    "front-ends": "web",
    "Redis": "(redis|valkey)-server",
    "writer": "writer",
    "worker": "worker",
}
LINES = {  # with the ratio aimed at
    "1 row, 1 connection": (Load(1, 1), 4),
    "1 row, 32 connections": (Load(1, 32), 2.5),
    "100 rows, NDJSON": (Load(100, 32), 2),
    "10,000 rows, NDJSON": (Load(10_000, 8), 1.25),
    "10,000 rows, Arrow": (Load(10_000, 8, media_type=ARROW), 2),
    "10,000 rows, upsert that replaces": (Load(10_000, 8, key=("order_id",)), 1),
    "100 events": (Load(100, 32, event, events=True), 2),
    "10,000 events": (Load(10_000, 8, event, events=True), 1.5),
}


def side_by_side(options: Options):
    """Throughput, latency and memory beside ClickHouse's engine, with and without its fsync."""
    for name, (template, aim) in options.chosen(LINES).items():
        load = replace(template)  # a copy, whose bodies are freed after this line
        runs = {server: [] for server in SERVERS}
        for number in range(options.rounds):
            for contender in list(SERVERS)[:: -1 if number % 2 else 1]:
                with SERVERS[contender](load) as server:
                    runs[contender].append(measure(server, load, options.seconds))
        for contender, theirs in runs.items():
            row = {"load": name, "connections": load.connections, "server": contender}
            row |= summary(theirs, load.rows) | {"_rounds": to_builtins(theirs)}
            if contender != "rowgate":
                pairs = zip(runs["rowgate"], theirs, strict=True)
                ratios = [ours.per_second / other.per_second for ours, other in pairs]
                row["rowgate's ratio"] = median(ratios)
                row["range"] = f"{min(ratios):.2f} to {max(ratios):.2f}"
            if contender == "ClickHouse":
                row |= {"aim": aim, "met": median(ratios) >= aim}
            yield row


def cpu(options: Options):
    """The microseconds that a request of each of those loads costs each of rowgate's processes."""
    for name, (template, _) in options.chosen(LINES).items():
        load = replace(template)
        with Rowgate(load.config()) as server:
            pids = {process: server.pid_of(word) for process, word in PROCESSES.items()}
            driver = Driver(server, load).warm_up()
            before_s = _spent_s(pids)
            run = driver.run(options.seconds)
            after_s = _spent_s(pids)
            driver.check()
        spent_us = {each: 1e6 * (after_s[each] - before_s[each]) for each in after_s}
        yield {"load": name} | {each: spent_us[each] / run.acknowledged for each in spent_us}


def _spent_s(pids):
    return {name: cpu_seconds(tree(pid)) for name, pid in pids.items()} | {"idle": idle_seconds()}
