"""The real writer and its upkeep, driven by hand: no Redis, no threads and no real time."""

import json
from concurrent.futures import Executor, Future
from itertools import count

import msgspec
import pyarrow as pa

from api.events import EventsBody, decode_events
from api.rows import RowsBody, decode_rows
from store.catalog import Catalog, SpaceConfig, TableConfig
from store.manifest import read_manifest
from store.parcel import Delivery, Parcel, Request, encode_parcel
from store.schema import Column, Schema, arrow_schema
from store.segment import read_segment
from store.upkeep.jobs import Job, Proposal, run_job
from store.upkeep.open_jobs import Upkeep
from store.write.writer import Writer

COLUMNS = (Column("k", "int64", required=True), Column("v", "int64", required=True))
KEYED, PLAIN, SPACE = "tables/keyed", "tables/plain", "spaces/app"
CONFIG = Catalog(
    tables={"keyed": TableConfig(Schema(COLUMNS, ("k",))), "plain": TableConfig(Schema(COLUMNS))},
    spaces={"app": SpaceConfig()},
)


class HandClock:
    def __init__(self):
        self.wall_us, self.elapsed_s = 1_800_000_000_000_000, 0.0

    def now_us(self):
        return self.wall_us

    def steady_s(self):
        return self.elapsed_s

    def advance(self, duration_s):
        self.wall_us += int(duration_s * 1e6)
        self.elapsed_s += duration_s


class HandExecutor(Executor):
    """Runs background work at once or, while `held`, when it is told to."""

    def __init__(self):
        self.held, self.waiting = False, []

    def submit(self, work, *arguments):
        self.waiting.append((future := Future(), work, arguments))
        if not self.held:
            self.run_all()
        return future

    def run(self, position):
        future, work, arguments = self.waiting.pop(position)
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work(*arguments))
            except Exception as error:
                future.set_exception(error)

    def run_all(self):
        while self.waiting:
            self.run(0)


def pack_parcel(catalog, path, action, bodies, keys, now_us, credential=""):
    """Do what a front-end does with requests that wait together. A body is a list of objects."""
    texts = ["\n".join(map(json.dumps, body)).encode() for body in bodies]
    if action == "events":
        options = (1_000_000, now_us, True, None, None, False, False, None)
        schema = None
        rows, counts = decode_events(catalog.hash_seed, [EventsBody(t, *options) for t in texts])
    else:
        schema = catalog.tables[path.removeprefix("tables/")].schema
        sent = [RowsBody("application/x-ndjson", text, 1_000_000) for text in texts]
        rows, counts = decode_rows(schema, catalog.hash_seed, action, sent)
    assert counts == list(map(len, bodies)), counts
    requests = [
        Request(row_count, len(text), credential, key, sum(text))
        for row_count, text, key in zip(counts, texts, keys, strict=True)
    ]
    return b"".join(encode_parcel(Parcel(catalog.store_id, path, action, requests, schema), rows))


def stored_rows(disk, manifest, path, extra_fields=()):
    table = manifest.tables[path]
    wanted = pa.schema([*arrow_schema(table.schema), *extra_fields])
    pieces = (rows for s in table.segments for rows in read_segment(disk, path, s, wanted))
    return [row for rows in pieces for row in rows.drop_columns(_times(wanted)).to_pylist()]


def _times(schema):
    return [field.name for field in schema if pa.types.is_timestamp(field.type)]


def work_on(disk, job, now_us):
    """Run a job as a worker would, through the same encodings."""
    proposal = run_job(disk, msgspec.json.decode(msgspec.json.encode(job), type=Job), now_us)
    return msgspec.msgpack.decode(msgspec.msgpack.encode(proposal), type=Proposal)


class Rig:
    """A writer on one disk. `open` again without `close` is a kill -9."""

    def __init__(self, disk, config=CONFIG, clock=None):
        self.disk, self.config, self.clock = disk, config, clock or HandClock()
        self.jobs, self.writer = [], None
        self._sequences = count(1)
        self.open()

    def open(self):
        self.close()
        self.executor = HandExecutor()
        self.writer = Writer(self.disk, self.disk, self.config, self.clock, self.executor)
        self.upkeep = Upkeep(self.writer, self.executor)

    def close(self):
        if self.writer:
            self.writer.close()
        self.writer = None

    def reload(self, config, yes=False):
        self.writer.reload(config, yes=yes)
        self.config = config

    def delivery(self, path, action, bodies, keys=None, credential=""):
        keys = keys or [None] * len(bodies)
        catalog, now_us = self.writer.catalog, self.clock.now_us()
        packed = pack_parcel(catalog, path, action, bodies, keys, now_us, credential)
        return Delivery("a", next(self._sequences), list(range(len(bodies))), False, packed)

    def send(self, path, body, action=None, key=None, credential=""):
        action = action or ("events" if path.startswith("spaces/") else "write")
        return self.writer.write([self.delivery(path, action, [body], [key], credential)])[0][0]

    def tick(self, duration_s=0.5):
        """Let time pass, commit what is due, and collect the jobs that are planned."""
        self.clock.advance(duration_s)
        self.writer.epochs.step()
        self.writer.epochs.step()
        self.jobs += self.upkeep.step()

    def take_job(self, kind):
        job = next(job for job in self.jobs if isinstance(job.tasks[0], kind))
        self.jobs.remove(job)
        return job

    def run(self, job):
        return work_on(self.disk, job, self.clock.now_us())

    def settle(self, duration_s, step_s=1):
        """Let time pass with a worker running."""
        for _ in range(round(duration_s / step_s)):
            self.tick(step_s)
            while self.jobs:
                self.upkeep.accept(self.run(self.jobs.pop(0)))

    @property
    def manifest(self):
        return read_manifest(self.disk)

    def rows(self, path):
        return stored_rows(self.disk, self.manifest, path)
