"""`rowgate worker`: an RQ worker that runs the upkeep jobs which the writer enqueues."""

import logging
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from types import FrameType

import msgspec
import rq
from redis import Redis
from redis.client import Pipeline
from rq.serializers import JSONSerializer
from rq.worker_registration import REDIS_WORKER_KEYS

from store.bucket import open_storage
from store.clock import Clock
from store.deployment import Deployment
from store.process import tune_process
from store.queue.connection import RedisError, connect
from store.queue.keys import Keys
from store.queue.proposals import leased, propose
from store.upkeep.jobs import Job, run_job

NICENESS = 5  # on a busy machine, upkeep gives way to writes
WORKER_TTL_S = 45  # a killed worker leaves `rq info` about a minute after this

logger = logging.getLogger("rowgate")


def job_queue(client: Redis, keys: Keys) -> rq.Queue:
    return rq.Queue(keys.jobs, connection=client, serializer=JSONSerializer)


class UpkeepJob(rq.job.Job):
    """Runs upkeep and nothing else: whatever function a job in Redis names is not imported."""

    deployment: Deployment

    def _execute(self) -> None:
        job, keys = msgspec.json.decode(self.args[0], type=Job), Keys(self.deployment.prefix)
        with leased(self.connection, keys, job.id):
            disk = open_storage(self.deployment.data_dir, job.storage)
            propose(self.connection, keys, run_job(disk, job, Clock().now_us()))


class UpkeepWorker(rq.Worker):
    told_to_stop = False

    def request_stop(self, signum: int, frame: FrameType | None) -> None:
        UpkeepWorker.told_to_stop = True
        try:
            super().request_stop(signum, frame)  # type: ignore[no-untyped-call]
        except RedisError:  # which RQ would take for a reason to go on waiting for Redis
            sys.exit()

    def subscribe(self) -> None:
        """Take no commands through Redis. RQ's listener for them can hang a stopping worker."""

    def heartbeat(self, timeout: int | None = None, pipeline: Pipeline | None = None) -> None:
        """Register again if Redis has been flushed; RQ does so only at a worker's start."""
        if not self.connection.sismember(REDIS_WORKER_KEYS, self.key):
            self.connection.delete(self.key)
            self.register_birth()  # type: ignore[no-untyped-call]
        super().heartbeat(timeout, pipeline)


def run_worker(deployment: Deployment) -> None:
    _give_way()
    tune_process()
    UpkeepJob.deployment = deployment
    _exit_on_signal()
    while True:
        try:
            _work(deployment)
        except RedisError as error:
            logger.warning("waiting for Redis", extra={"error": str(error)})
        if UpkeepWorker.told_to_stop:
            return
        _exit_on_signal()
        time.sleep(1)


def _give_way() -> None:
    os.nice(NICENESS)
    # Linux shares the CPU out by session first, so alone in one, a nice process gives way to none.
    if os.getsid(0) == os.getpid():
        with suppress(OSError):
            Path("/proc/self/autogroup").write_text(str(NICENESS))


def _exit_on_signal() -> None:
    """RQ has its own handlers, but only while it works."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit())


def _work(deployment: Deployment) -> None:
    with connect(deployment.redis_url, timeout_s=WORKER_TTL_S) as client:
        worker = UpkeepWorker(
            [job_queue(client, Keys(deployment.prefix))],
            connection=client,
            serializer=JSONSerializer,
            job_class=UpkeepJob,
            worker_ttl=WORKER_TTL_S,
            log_job_description=False,
        )
        worker.max_connection_wait_time = 1
        worker.work(logging_level="WARNING")
