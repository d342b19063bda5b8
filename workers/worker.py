"""`rowgate worker`: an RQ worker that runs the upkeep jobs which the writer enqueues."""

import logging
import os
import signal
import sys
import time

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
    def subscribe(self) -> None:
        """Take no commands through Redis. RQ's listener for them can hang a stopping worker."""

    def heartbeat(self, timeout: int | None = None, pipeline: Pipeline | None = None) -> None:
        """Register again if Redis has been flushed; RQ does so only at a worker's start."""
        if not self.connection.sismember(REDIS_WORKER_KEYS, self.key):
            self.connection.delete(self.key)
            self.register_birth()  # type: ignore[no-untyped-call]
        super().heartbeat(timeout, pipeline)


def run_worker(deployment: Deployment) -> None:
    os.nice(NICENESS)
    tune_process()
    UpkeepJob.deployment = deployment
    while True:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        signal.signal(signal.SIGINT, lambda *_: sys.exit())
        try:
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
                if worker._shutdown_requested_date is not None:
                    return
        except RedisError as error:
            logger.warning("waiting for Redis", extra={"error": str(error)})
        time.sleep(1)
