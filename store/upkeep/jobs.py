"""Upkeep jobs as plain data, and how a worker runs one.

A job reads files that never change and writes new ones under names of its own. It changes nothing
that anyone reads, so it may die, run twice or finish late. The writer accepts its proposal or not.
"""

import logging

from msgspec import Struct

from store import delta
from store.disk import Disk
from store.errors import Damaged
from store.manifest import Segment, Table
from store.upkeep.expiry import Expired, find_expired
from store.upkeep.merge import merge

STAGING = "staging"

logger = logging.getLogger("rowgate")


class Task(Struct, frozen=True, tag=True):
    path: str
    table: Table  # with only the segments that the task reads


class Merge(Task, frozen=True):
    pass


class Expire(Task, frozen=True):
    cutoff_us: int


class Publish(Task, frozen=True):
    epoch: int
    retain_s: float


class Job(Struct, frozen=True):
    id: str  # the name of every file that it writes starts with this
    storage: str | None
    tasks: list[Merge | Expire | Publish]


class Merged(Struct, frozen=True, tag=True):
    output: Segment


class Prepared(Struct, frozen=True, tag=True):
    publication: delta.Publication | None


class Failed(Struct, frozen=True, tag=True):
    reason: str
    damage: bool


Result = Merged | Expired | Prepared | Failed


class Proposal(Struct, frozen=True):
    job_id: str
    results: list[Result]  # one for each task


def run_job(disk: Disk, job: Job, now_us: int) -> Proposal:
    results: list[Result] = []
    for task in job.tasks:
        try:
            results.append(_run(disk, task, job.id, now_us))
        except Exception as error:  # one table's trouble must not hold up the others
            expected = isinstance(error, OSError | Damaged)
            logger.error("task failed", extra={"error": str(error)}, exc_info=not expected)
            results.append(Failed(str(error), damage=not isinstance(error, OSError)))
    return Proposal(job.id, results)


def _run(disk: Disk, task: Merge | Expire | Publish, job_id: str, now_us: int) -> Result:
    path, table = task.path, task.table
    match task:
        case Merge():
            return Merged(merge(disk, path, table.schema, table.segments, job_id))
        case Expire():
            return find_expired(disk, path, table.segments, task.cutoff_us)
        case Publish():
            staging = f"{STAGING}/{job_id}-{disk.unique_name()}"
            return Prepared(
                delta.prepare(disk, path, table, task.epoch, now_us, task.retain_s, staging)
            )
