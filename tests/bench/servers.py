"""The two servers under test. Each lives in a temporary directory for one `with` block."""

import re
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from store.disk import LocalDisk
from store.manifest import read_manifest
from tests.bench.bodies import ARROW, arrow_stream, bulk_orders
from tests.bench.loads import OPEN, SPACE, Load
from tests.bench.usage import tree
from tests.harness import ROWGATE, Http, Process, eventually, free_port

FILL_ROWS = 100_000
PATIENCE_S = 300

PEER_ORDERS = """
    order_id String, customer_id String, product_id String, status String,
    ordered_at DateTime64(6, 'UTC'), quantity Int64, amount Decimal(12, 2)
"""
PEER_EVENTS = """
    event LowCardinality(String), time DateTime64(6, 'UTC') default now64(6),
    properties JSON, `references` JSON
"""


class Running(Process, Http):
    def __init__(self, name, command, port, env=None, token=None):
        self._scratch = TemporaryDirectory(prefix="bench-")
        Process.__init__(self, name, command, Path(self._scratch.name), env)
        Http.__init__(self, f"http://127.0.0.1:{port}", token)

    def start_and_wait(self) -> float:
        """Give the seconds until it is ready."""
        started = time.perf_counter()
        self.start()
        eventually(lambda: not self.alive or self.ready(), PATIENCE_S)
        assert self.alive, self.log
        return time.perf_counter() - started

    def __enter__(self):
        try:
            self.start_s = self.start_and_wait()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        with self._scratch:
            try:
                if self.alive:
                    self.stop()
            finally:
                self.kill()


class Rowgate(Running):
    """Plain `rowgate up`."""

    def __init__(self, config: str, token=None):
        port = free_port()
        super().__init__("rowgate", [*ROWGATE, "up", "--port", port], port, token=token)
        (self.directory / "rowgate.toml").write_text(config if token else OPEN + config)
        self.disk = LocalDisk(self.directory / "rowgate-data")

    def pid_of(self, word: str) -> int:
        """Give the topmost process with this word in its command line."""
        commands = {pid: Path(f"/proc/{pid}/cmdline") for pid in tree(self.pid)}
        return next(pid for pid in commands if re.search(rf"\b{word}\b", commands[pid].read_text()))

    def segments(self, table="orders"):
        return read_manifest(self.disk).tables[f"tables/{table}"].segments

    def send(self, body, media_type=ARROW, table="orders", method="POST", visible=False, **options):
        path = f"/v1/tables/{table}/rows{'?wait=visible' * visible}"
        return self.request(method, path, body, headers={"Content-Type": media_type}, **options)

    def fill(self, start: int, stop: int, table="orders"):
        """Store the orders with these numbers."""
        for first in range(start, stop, FILL_ROWS):
            body = arrow_stream(bulk_orders(first, min(FILL_ROWS, stop - first)))
            options = {"table": table, "visible": first + FILL_ROWS >= stop, "key": str(first)}
            while (reply := self.send(body, **options)).status in (503, 504):
                time.sleep(1)
            assert reply.status == 200, reply.text

    def settle(self, quiet_s=3.0):
        """Wait until no write and no job has changed the manifest for a while."""
        deadline, known = time.monotonic() + PATIENCE_S, None
        while (manifest := read_manifest(self.disk, known)) is not known or self._busy():
            assert time.monotonic() < deadline, "rowgate does not come to rest"
            known = manifest
            time.sleep(quiet_s)

    def totals(self, load: Load) -> tuple[int, int]:
        """Give the number of stored rows, and the sum of their quantities."""
        eventually(lambda: not self._status()["queue"]["depth"], PATIENCE_S)
        eventually(lambda: not self._status()["unpublished_rows"], PATIENCE_S)
        # The status may be a heartbeat old; a write that is visible proves that all before it are.
        if load.events:
            reply = self.send_events(SPACE, [{"event": "marker"}])
            sources = [f"evt_{name}" for name in load.views]
            rows = "(select count(*) - 1 from all_events) + (select count(*) from all_errors)"
        else:
            reply = self.write("marker", [{"done": True}])
            sources, rows = load.tables, "count(*)"
        assert reply.status == 200, reply.text
        union = " union all ".join(f"select quantity from {source}" for source in sources)
        query = f"select {rows} as n, sum(quantity)::bigint as total from ({union})"
        (row,) = self.sql(query, SPACE if load.events else None)
        return row["n"], row["total"]

    def _status(self):
        return self.get("/v1/status").json

    def _busy(self):
        return self._status()["jobs"]["pending"]


class Peer(Running):
    def __init__(self, load: Load, fsync: bool):
        engine = "ReplacingMergeTree order by order_id" if load.key else "MergeTree order by ()"
        create = f"""
            create table rows ({PEER_EVENTS if load.events else PEER_ORDERS}) engine {engine}
            settings fsync_after_insert = {fsync:d}, fsync_part_directory = {fsync:d}
        """
        data_format = "ArrowStream" if load.media_type == ARROW else "JSONEachRow"
        port = free_port()
        command = [sys.executable, "-m", "tests.bench.peer", port, data_format, create]
        super().__init__("peer", command, port, {"PYTHONPATH": Path(__file__).parents[2]})

    def totals(self, load: Load) -> tuple[int, int]:
        quantity = "properties.quantity::Int64" if load.events else "quantity"
        query = f"select count(), sum({quantity}) from rows{' final' * bool(load.key)}"
        rows, total = self.post("/query", query).text.split(",")
        return int(rows), int(total)
