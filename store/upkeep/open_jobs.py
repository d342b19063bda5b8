"""Workers propose, the writer commits. This is the writer's side: open jobs and their fate.

A job is open from its planning until its effects are on disk, or until it is given up. While it is,
the files that it reads and writes are kept, and no other job gets the same work. A proposal for a
job that is not open is ignored, which is all that late or repeated jobs need.
"""

import logging
from collections.abc import Container, Iterator
from concurrent.futures import Executor, Future, wait
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from store.delta import Publication
from store.manifest import Table
from store.schema import owner_path
from store.upkeep.expiry import Expired, stage_expiry
from store.upkeep.jobs import (
    Expire,
    Failed,
    Job,
    Merge,
    Merged,
    Prepared,
    Proposal,
    Publish,
    run_job,
)
from store.upkeep.planner import AnyTask, Planner
from store.upkeep.tidy import Round, Tidy
from store.write.commit import Swap
from store.write.writer import Writer

JOBS_MAX = 32
JOB_TASKS_MAX = 100
JOB_BYTES = 32 << 20  # small tasks share a job up to this, since each job costs a fork
PLAN_INTERVAL_S = 0.5
TIDY_INTERVAL_S = 1
LOST_AFTER_S = 3  # for a job that is neither queued nor running
BEHIND_AFTER_S = 10
RETRY_S = 2
RETRY_DAMAGE_S = 60
FINISH_S = 10

logger = logging.getLogger("rowgate")


class OpenJob(Struct):
    job: Job
    planned_s: float
    heard_s: float
    accepted: bool = False
    until_cut: int = 0  # once accepted, it stays open until this many cuts are committed
    until_round: int = 0  # and this many rounds of tidying are done


class Upkeep:
    def __init__(self, writer: Writer, executor: Executor) -> None:
        self._writer, self._clock, self._executor = writer, writer.clock, executor
        self._planner = Planner(writer.clock)
        self._tidy = Tidy(writer.local, writer.storage, writer.clock)
        self._open: dict[str, OpenJob] = {}
        self._publications: dict[str, tuple[Table, Publication]] = {}  # for the next round
        self._dropped: list[str] = []
        self._round: tuple[Future[set[str]], dict[str, Table], list[str]] | None = None
        self._rounds_started = self._rounds_done = 0
        self._next_plan_s = self._next_round_s = 0.0
        self._catalog_version = writer.catalog.version

    def waiting(self) -> list[str]:
        """Give the ids of the jobs that have not proposed yet."""
        return [job_id for job_id, state in self._open.items() if not state.accepted]

    def behind(self) -> bool:
        now_s = self._clock.steady_s()
        return any(now_s - state.planned_s > BEHIND_AFTER_S for state in self._open.values())

    def dropping(self) -> bool:
        return bool(self._dropped)

    def step(self) -> list[Job]:
        """Close finished jobs, keep the tidying going, and give new jobs for the workers."""
        writer, now_s = self._writer, self._clock.steady_s()
        if self._round and self._round[0].done():
            self._collect()
        urgent = self._publications or self._ready_to_erase()
        if self._round is None and (urgent or now_s >= self._next_round_s):
            self._start_round()
        if now_s < self._next_plan_s:
            return []
        self._next_plan_s = now_s + PLAN_INTERVAL_S
        self._open = {
            job_id: state
            for job_id, state in self._open.items()
            if not state.accepted
            or writer.epochs.cuts_committed < state.until_cut
            or self._rounds_done < state.until_round
        }
        if self._catalog_version != writer.catalog.version:
            self._catalog_version = writer.catalog.version
            self._planner.look_again()
        under_way = [task for state in self._open.values() for task in state.job.tasks]
        room_bytes = writer.room_bytes() if writer.catalog.settings.storage is None else inf
        room_bytes -= sum(map(_output_bytes, under_way))
        tasks = []
        for task in self._planner.plan(writer.state.manifest, writer.catalog, under_way):
            if task.path not in self._dropped and _output_bytes(task) <= max(room_bytes, 0):
                room_bytes -= _output_bytes(task)
                tasks.append(task)
        return self._open_jobs(tasks)

    def note_alive(self, job_ids: Container[str]) -> None:
        """Give up the jobs that have been neither queued nor running for a while."""
        now_s = self._clock.steady_s()
        for job_id in self.waiting():
            if job_id in job_ids:
                self._open[job_id].heard_s = now_s
            elif now_s - self._open[job_id].heard_s > LOST_AFTER_S:
                logger.warning("job lost; it will be planned again", extra={"job": job_id})
                self._writer.totals.jobs_failed += 1
                del self._open[job_id]

    def accept(self, proposal: Proposal) -> None:
        state, writer = self._open.get(proposal.job_id), self._writer
        if state is None or state.accepted:
            return
        state.accepted = True
        for task, result in zip(state.job.tasks, proposal.results, strict=True):
            match task, result:
                case Merge(), Merged():
                    writer.epochs.swaps.append(Swap(task.path, task.table.segments, result.output))
                    writer.totals.rows_rewritten += result.output.row_count
                case Expire(), Expired() if self._still_expires(task):
                    writer.change(stage_expiry(writer.head(task.path), task.path, result))
                case Publish(), Prepared(publication=Publication() as publication):
                    self._publications[task.path] = (task.table, publication)
                    state.until_round = self._rounds_started + 1
                case _, Failed():
                    logger.error("upkeep failed", extra={"path": task.path, "error": result.reason})
                    pause_s = RETRY_DAMAGE_S if result.damage else RETRY_S
                    track = self._planner.track(task.path, task.table)
                    track.not_before_s = self._clock.steady_s() + pause_s
        if writer.epochs.swaps or writer.state.backlog:
            state.until_cut = writer.epochs.cuts_taken + 1
        failed = any(isinstance(result, Failed) for result in proposal.results)
        writer.totals.jobs_failed += failed
        writer.totals.jobs_done += not failed

    def erase(self, paths: list[str]) -> None:
        """Give up all work on dropped tables, and remove their files once nothing names them."""
        self._dropped += paths
        for job_id in self.waiting():
            if any(task.path in paths for task in self._open[job_id].job.tasks):
                del self._open[job_id]
        for path in paths:
            self._planner.tracks.pop(path, None)
            self._publications.pop(path, None)

    def finish(self) -> None:
        """Bring the Delta logs up to date without workers, as far as a few seconds allow."""
        deadline_s = self._clock.steady_s() + FINISH_S
        self.close()
        self._writer.epochs.commit_now(checkpoint=True)
        for stage in (self._widenings, self._publishings):
            self._open.clear()
            self._tidy_now()
            for task in stage():
                if self._clock.steady_s() < deadline_s:
                    for job in self._open_jobs([task], JOBS_MAX + len(self._open)):
                        self.accept(run_job(self._writer.storage, job, self._clock.now_us()))
            if self._writer.epochs.swaps:
                self._writer.epochs.commit_now(checkpoint=False)
        self._tidy_now()

    def close(self) -> None:
        """Wait for a running round, so that it cannot race the next writer."""
        if self._round:
            wait([self._round[0]])

    def _widenings(self) -> Iterator[AnyTask]:
        for path, table in self._writer.state.manifest.tables.items():
            for segment in table.segments:
                if segment.widenings < table.schema.widenings:
                    yield Merge(path, replace(table, segments=(segment,)))

    def _publishings(self) -> Iterator[AnyTask]:
        manifest, settings = self._writer.state.manifest, self._writer.catalog.settings
        for path, table in manifest.tables.items():
            if table is not self._planner.track(path, table).published:
                yield Publish(path, table, manifest.epoch, settings.retain_files_s)

    def _open_jobs(self, tasks: list[AnyTask], jobs_max: int = JOBS_MAX) -> list[Job]:
        storage, now_s = self._writer.catalog.settings.storage, self._clock.steady_s()
        jobs = []
        for kind in (Publish, Expire, Merge):
            for batch in _batches([task for task in tasks if isinstance(task, kind)]):
                # Waiting merges must not keep the light, timed work from being queued.
                if len(self._open) < jobs_max * (1 if kind is Merge else 2):
                    jobs.append(
                        job := Job(f"j{self._writer.storage.unique_name()}", storage, batch)
                    )
                    self._open[job.id] = OpenJob(job, now_s, now_s)
        return jobs

    def _still_expires(self, task: Expire) -> bool:
        """Tell whether no reload has lengthened or removed `expire_after` since the planning."""
        age_s = self._writer.catalog.expiries_s().get(owner_path(task.path))
        return age_s is not None and task.cutoff_us <= self._clock.now_us() - age_s * 1e6

    def _ready_to_erase(self) -> list[str]:
        stored = self._writer.state.manifest.tables
        return [path for path in self._dropped if path not in stored]

    def _start_round(self) -> None:
        publications, self._publications = self._publications, {}
        tasks = [task for state in self._open.values() for task in state.job.tasks]
        work = Round(
            self._writer.state.manifest,
            self._writer.catalog.settings,
            frozenset(self._open),
            [(task.path, task.table) for task in tasks],
            {path: publication for path, (_, publication) in publications.items()},
            self._ready_to_erase(),
        )
        tables = {path: table for path, (table, _) in publications.items()}
        self._round = (self._executor.submit(self._tidy.run, work), tables, work.dropped)
        self._rounds_started += 1
        self._next_round_s = self._clock.steady_s() + TIDY_INTERVAL_S

    def _collect(self) -> None:
        assert self._round is not None
        (running, tables, dropped), self._round = self._round, None
        self._rounds_done += 1
        self._dropped = [path for path in self._dropped if path not in dropped]
        for path in running.result() & self._planner.tracks.keys():
            self._planner.tracks[path].published = tables[path]

    def _tidy_now(self) -> None:
        if self._round:
            self._collect()
        self._start_round()
        self.close()
        self._collect()


def _output_bytes(task: AnyTask) -> int:
    """Give a bound on what a task writes. A merge must not take the room that an epoch needs."""
    return task.table.size_bytes if isinstance(task, Merge) else 0


def _batches(tasks: list[AnyTask]) -> Iterator[list[AnyTask]]:
    batch: list[AnyTask] = []
    size_bytes = 0
    for task in tasks:
        batch.append(task)
        size_bytes += 0 if isinstance(task, Publish) else task.table.size_bytes
        if len(batch) == JOB_TASKS_MAX or size_bytes >= JOB_BYTES:
            yield batch
            batch, size_bytes = [], 0
    if batch:
        yield batch
