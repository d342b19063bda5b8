"""Hand the writer's jobs to RQ, and find out which of them still live."""

from contextlib import suppress

import msgspec
from redis import OutOfMemoryError, Redis

from store.queue.keys import Keys
from store.queue.proposals import with_lease
from store.upkeep.jobs import Job, Merge
from workers.worker import job_queue

JOB_TIMEOUT_S = 1800
FAILURE_KEPT_S = 3600


class Dispatch:
    def __init__(self, client: Redis, keys: Keys) -> None:
        self._client, self._keys = client, keys
        self._queue = job_queue(client, keys)

    def enqueue(self, job: Job) -> None:
        with suppress(OutOfMemoryError):  # the job counts as lost, and the queue is still drained
            self._enqueue(job)

    def _enqueue(self, job: Job) -> None:
        first = job.tasks[0]
        self._queue.enqueue_call(
            "rowgate.upkeep",
            args=(msgspec.json.encode(job).decode(),),
            job_id=job.id,
            description=f"{type(first).__name__.lower()} {first.path} ({len(job.tasks)} tasks)",
            timeout=JOB_TIMEOUT_S,
            result_ttl=0,
            failure_ttl=FAILURE_KEPT_S,
            at_front=not isinstance(first, Merge),  # expiry and publishing have deadlines
        )

    def alive(self, job_ids: list[str]) -> set[str]:
        """Give those of these jobs that are queued or running, and cancel all other queued ones."""
        queued = set(self._queue.get_job_ids())
        for stale in queued.difference(job_ids):
            self._queue.remove(stale)
            self._client.delete(self._queue.job_class.key_for(stale))
        return queued | with_lease(self._client, self._keys, job_ids) if job_ids else set()
