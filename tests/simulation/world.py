"""One seeded life of a store: requests, reloads and jobs, under disk, queue and clock faults."""

import errno
import json
from contextlib import ExitStack
from itertools import count
from random import Random
from unittest.mock import patch

from store import delta
from store.manifest import manifest_paths, read_manifest
from store.parcel import Delivery
from store.schema import LINE_BYTES, owner_path
from store.segment import INTERNAL_FIELDS
from store.upkeep.open_jobs import Upkeep
from store.write.log import log_files
from store.write.writer import Writer
from tests.rig import (
    KEYED,
    PLAIN,
    SPACE,
    HandClock,
    HandExecutor,
    pack_parcel,
    stored_rows,
    work_on,
)
from tests.simulation.disk import Crash, Machine, SimulatedDisk
from tests.simulation.model import Model
from tests.simulation.workload import Workload

# Small bounds bring merges and checkpoints into a short life.
BOUNDS = {
    "store.upkeep.merge_policy.FAN_IN": (2, 2, 3),
    "store.upkeep.merge.LASTING_ROWS_MIN": 4,
    "store.write.commit.LASTING_ROWS_MIN": 4,
    "store.write.epochs.LOG_FILE_BYTES": 8000,
    "store.delta.publish.CHECKPOINT_INTERVAL_VERSIONS": 3,
}


def simulate(seed, steps=120, *, crash_at=None, skipped_sync=None):
    """Run one life, and give its machine. With `crash_at`, the only faults are a crash at that
    disk operation and another during the recovery."""
    with ExitStack() as patches:
        for name, value in BOUNDS.items():
            patches.enter_context(patch(name, value))
        world = World(seed, crash_at, skipped_sync)
        world.live(steps)
        return world.machine


class World:
    def __init__(self, seed, crash_at, skipped_sync):
        self.random, self.clock = Random(seed), HandClock()
        self.machine = Machine(Random(f"disk {seed}"), skipped_sync)
        self.workload, self.model = Workload(self.random), Model()
        self.writer = self.upkeep = self.executor = None
        self.queue, self.past, self.doubtful, self.jobs, self.proposals = [], [], [], [], []
        self.requests, self.replies = {}, {}  # by sequence
        self.sequences = count(1)
        self.seen_epoch, self.latest_us, self.snapshots = 0, self.clock.now_us(), []
        self.crash_at = crash_at
        if crash_at:
            self.machine.faults[crash_at] = "crash"

    def live(self, steps):
        actions = {
            self.send: 8,
            self.take_turn: 8,
            self.do_chores: 10,
            self.run_background: 10,
            self.run_job: 5,
            self.accept: 5,
            self.reload: 1,
            self.read: 1,
            self.restart: 0.2,
        }
        if self.crash_at is None:
            actions |= {self.plan_fault: 2, self.upset_queue: 1, self.upset_clock: 0.3}
            if self.random.random() < 0.2:
                self.plan_fault()
        for action in self.random.choices(list(actions), list(actions.values()), k=steps):
            self.attempt(action if self.writer else self.open)
        self.calm_down()

    def attempt(self, action):
        try:
            try:
                action()
            except OSError:
                if self.writer:  # as the real process does: let the background finish, and reopen
                    self.executor.run_all()
                self.writer = None
                if self.random.random() < 0.3:
                    raise Crash from None
        except Crash:
            self.writer = None
            self.machine.reboot(power_cut=False)
            if self.random.random() < 0.3:
                self.attempt(self.read)
            if self.random.random() < 0.6:
                self.machine.reboot(power_cut=True)
            if self.machine.operations == self.crash_at or self.random.random() < 0.3:
                self.machine.faults[self.machine.operations + self.random.randint(1, 30)] = "crash"

    def open(self):
        self.executor, disk = HandExecutor(), SimulatedDisk(self.machine)
        self.executor.held = True
        writer = Writer(disk, disk, self.workload.config(), self.clock, self.executor)
        self.writer, self.upkeep = writer, Upkeep(writer, self.executor)
        # A group without an answer may have landed or not; `read` holds the writer to its word.
        for delivery, time_us in self.doubtful:
            if replies := writer.state.ledger.replies_to(delivery.origin, delivery.sequence):
                self.judge(delivery, replies, time_us)
        self.doubtful = []
        assert writer.state.manifest.epoch >= self.model.promised_epoch
        self.read()

    def restart(self):
        self.executor.held = False
        self.executor.run_all()
        self.upkeep.finish()
        self.writer = None

    def send(self):
        requests, sequence = self.workload.parcel(), next(self.sequences)
        path, action = requests[0].path, requests[0].action
        bodies, keys = [sent.body for sent in requests], [sent.key for sent in requests]
        packed = pack_parcel(self.writer.catalog, path, action, bodies, keys, self.clock.now_us())
        slotted = [index for index in range(len(requests)) if self.random.random() < 0.9] or [0]
        promised = action == "events" and self.random.random() < 0.5
        self.requests[sequence] = requests
        self.queue.append(Delivery(self.random.choice("ab"), sequence, slotted, promised, packed))

    def take_turn(self):
        group = self.queue[: self.random.randint(1, 4)]
        self.doubtful = [(delivery, self.clock.now_us()) for delivery in group]
        answers, self.doubtful = self.writer.write(group), []
        for delivery, replies in zip(group, answers, strict=True):
            self.judge(delivery, replies, self.clock.now_us())
        if self.random.random() < 0.9:  # or else the group stays in the queue
            self.past += group
            del self.queue[: len(group)]

    def judge(self, delivery, replies, time_us):
        if delivery.sequence in self.replies:
            assert replies == self.replies[delivery.sequence], "a second delivery differs"
            return
        self.replies[delivery.sequence] = replies
        assert sorted(reply.index for reply in replies) == delivery.indexes
        for reply in sorted(replies, key=lambda reply: reply.index):
            assert reply.outcome or not delivery.promised, "events with a 200 were refused"
            self.model.answer(self.requests[delivery.sequence][reply.index], reply, time_us)

    def do_chores(self, duration_s=None):
        self.clock.advance(duration_s or self.random.choice([0.1, 0.3, 0.3, 1, 3, 6, 40]))
        self.latest_us = max(self.latest_us, self.clock.now_us())
        self.writer.epochs.step()
        self.jobs += self.upkeep.step()
        self.upkeep.note_alive({job.id for job in self.jobs} | {p.job_id for p in self.proposals})

    def run_background(self):
        if self.executor.waiting:
            self.executor.run(self.random.randrange(len(self.executor.waiting)))

    def run_job(self, twice=0.1):
        if self.jobs:
            job = self.jobs.pop(self.random.randrange(len(self.jobs)))
            self.proposals.append(work_on(SimulatedDisk(self.machine), job, self.clock.now_us()))
            if self.random.random() < twice:
                self.jobs.append(job)

    def accept(self):
        if self.proposals:
            self.upkeep.accept(self.proposals.pop(self.random.randrange(len(self.proposals))))

    def reload(self):
        workload = self.workload
        if self.upkeep.dropping():
            return
        if not workload.has_spare_table and "tables/spare" in self.writer.state.heads:
            self.executor.run_all()
            self.upkeep.erase(self.writer.drop("spare"))
            return
        workload.added_columns += self.random.random() < 0.5
        workload.has_spare_table = self.random.random() < 0.5
        self.writer.reload(workload.config(), yes=False)

    def plan_fault(self):
        fault = self.random.choice(["crash", "crash", "crash", errno.EIO, errno.ENOSPC])
        self.machine.faults[self.machine.operations + self.random.randint(1, 25)] = fault
        self.machine.full = self.random.random() < 0.1

    def upset_queue(self):
        match self.random.choice(["lose", "restore", "forget jobs"]):
            case "lose":
                self.queue = [delivery for delivery in self.queue if delivery.promised]
            case "restore":
                self.queue[:0] = self.past[-self.random.randint(1, 6) :]
            case "forget jobs":
                self.jobs, self.proposals = [], []

    def upset_clock(self):
        self.clock.wall_us += self.random.choice([-1, 1]) * self.random.randint(1, 3600_000_000)
        self.latest_us = max(self.latest_us, self.clock.now_us())

    def read(self, settled=False):
        disk = SimulatedDisk(self.machine)
        if not manifest_paths(disk):
            assert self.seen_epoch == 0, "the manifest is gone"
            return
        manifest = read_manifest(disk)
        assert manifest.epoch >= self.seen_epoch, "an epoch went back"
        self.seen_epoch = manifest.epoch
        files = {*disk.walk("tables"), *disk.walk("spaces")}
        for path in manifest.tables:
            assert delta.named_files(disk, path) <= files, "Delta names a file that is gone"
        now_s = self.clock.steady_s()
        self.snapshots = [(s, m) for s, m in self.snapshots if now_s - s < 30] + [(now_s, manifest)]
        for _, held in self.snapshots:
            assert _segment_files(held) <= files, "a file went while a query could be reading it"
        if self.doubtful:
            return
        values = {KEYED: [], PLAIN: [], SPACE: []}
        for path, table in manifest.tables.items():
            rows = stored_rows(disk, manifest, path, [INTERNAL_FIELDS[LINE_BYTES]])
            assert len(rows) == table.live_count
            assert sum(row[LINE_BYTES] or 0 for row in rows) == table.usage_bytes
            values.get(owner_path(path), []).extend(map(_value, rows))
        age_us = (self.workload.expire_after_s or float("inf")) * 1e6
        for path, found in values.items():
            own_age_us = float("inf") if path == KEYED else age_us
            overdue_us = self.clock.now_us() - own_age_us - 400e6 if settled else 0
            self.model.check(path, manifest.epoch, found, self.latest_us - own_age_us, overdue_us)

    def calm_down(self):
        """With the faults over, all work must finish and every leftover must go."""
        self.machine.faults, self.machine.full = {}, False
        if self.writer is None:
            self.open()
        self.executor.held = False
        self.executor.run_all()
        self.send()
        while self.queue:
            self.take_turn()
        self.clock.wall_us = self.latest_us = max(self.latest_us, self.clock.now_us())
        for duration_s in [1, 1, 400] + [70] * 22:
            self.do_chores(duration_s)
            self.writer.epochs.step()
            while self.jobs or self.proposals:
                self.run_job(twice=0)
                self.accept()
        self.read(settled=True)
        disk, manifest = SimulatedDisk(self.machine), self.writer.state.manifest
        assert manifest.epoch >= self.model.promised_epoch
        in_delta = {file for path in manifest.tables for file in delta.named_files(disk, path)}
        assert in_delta == _segment_files(manifest), "Delta is behind, or deleted rows remain"
        files = {file for root in ("tables", "spaces", "staging") for file in disk.walk(root)}
        assert {file for file in files if "/_delta_log/" not in file} == in_delta
        assert list(log_files(disk).values()) == [False]
        assert len(disk.walk("manifests")) == len(disk.walk("checkpoints")) == 1


def _segment_files(manifest):
    return {f"{path}/{s.name}" for path, table in manifest.tables.items() for s in table.segments}


def _value(row):
    return json.loads(row["raw"])["properties"]["v"] if "raw" in row else row["v"]
