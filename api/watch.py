"""Health, status and metrics. Figures come from Redis, so every front-end gives the same."""

import time
from collections.abc import Iterator
from itertools import accumulate

from falcon.asgi import Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from api import replies
from api.access import require
from api.codes import refuse
from api.front import Front
from api.replies import send_json
from store.queue.follower import Survey
from store.queue.keys import SLOTS
from store.status import LATENCY_BOUNDS_S, Histogram, Totals, WriterStatus

_NO_WRITER = WriterStatus(0, 0, 0, 0, 0, 0, False, "no writer is running", {}, Totals())


async def health(front: Front, request: Request, response: Response) -> None:
    send_json(response, replies.Health("ok"))


async def readiness(front: Front, request: Request, response: Response) -> None:
    survey = await front.follower.survey()
    if survey is None or not front.outbox.link.alive:
        raise refuse("not_ready", problem="Redis does not answer")
    front.access()
    if survey.writer is None:
        raise refuse("not_ready", problem="the writer is not working")
    if survey.closed is not None:  # the reason may name files, and this route needs no token
        raise refuse("not_ready", problem="the writer refuses writes; /v1/status says why")
    send_json(response, replies.Health("ok"))


async def status(front: Front, request: Request, response: Response) -> None:
    require(front.identify(request)[1], "monitor")
    if (survey := await front.follower.survey()) is None:
        raise refuse("not_ready", problem="Redis does not answer")
    writer = survey.writer or _NO_WRITER
    age_s = _heartbeat_age_s(writer) if survey.writer else None
    totals = writer.totals
    report = replies.Status(
        survey.epoch,
        replies.QueueState(survey.depth, SLOTS, survey.queue_bytes),
        replies.WriterState(survey.writer is not None, age_s, survey.closed or writer.problem),
        writer.unpublished_rows,
        writer.segments,
        sum(writer.rows_per_second.values(), 0.0),
        replies.JobsState(
            writer.jobs_pending, totals.jobs_done, totals.jobs_failed, survey.workers
        ),
        writer.upkeep_behind,
    )
    send_json(response, report)


async def metrics(front: Front, request: Request, response: Response) -> None:
    require(front.identify(request)[1], "monitor")
    response.content_type = CONTENT_TYPE_PLAIN_0_0_4
    response.data = generate_latest(Metrics(await front.follower.survey()))


def _heartbeat_age_s(writer: WriterStatus) -> float:
    return round(max(0.0, time.time() - writer.heartbeat_us / 1e6), 3)


class Metrics:
    """Every metric, in one list. What is not known is left out, never given as zero."""

    def __init__(self, survey: Survey | None) -> None:
        self._survey = survey

    def collect(self) -> Iterator[Metric]:
        survey = self._survey
        yield _gauge("redis_up", "Whether Redis answers.", survey is not None)
        if survey is None:
            return
        requests = CounterMetricFamily(
            "rowgate_requests", "Replies of all front-ends.", labels=["listener", "status"]
        )
        for name, count in sorted(survey.counts.items()):
            requests.add_metric(name.split(), count)
        yield requests
        yield _gauge("epoch", "The newest visible epoch.", survey.epoch)
        yield _gauge("queue_depth", "Requests waiting for the writer.", survey.depth)
        yield _gauge("queue_slots", "Requests that the queue can hold.", SLOTS)
        yield _gauge("queue_bytes", "Size of the waiting requests.", survey.queue_bytes)
        yield _gauge("writes_closed", "Whether the writer refuses writes.", bool(survey.closed))
        yield _gauge("workers", "Upkeep workers that are running.", survey.workers)
        yield _gauge("writer_up", "Whether the writer is working.", survey.writer is not None)
        if (writer := survey.writer) is None:
            return
        totals = writer.totals
        age_s = _heartbeat_age_s(writer)
        yield _gauge("writer_heartbeat_age_seconds", "Since the writer last reported.", age_s)
        yield _gauge("unpublished_rows", "Rows logged but not visible.", writer.unpublished_rows)
        yield _gauge("unpublished_bytes", "Size of those rows.", writer.unpublished_bytes)
        yield _gauge("segments", "Parquet files in use.", writer.segments)
        yield _gauge("jobs_pending", "Upkeep jobs waiting or running.", writer.jobs_pending)
        yield _gauge("upkeep_behind", "Whether the workers are behind.", writer.upkeep_behind)
        yield _counter("batches", "Requests applied.", totals.batches)
        yield _counter("rows", "Rows and events written.", totals.rows)
        yield _counter("garbage_lines", "Lines sent to all_errors.", totals.garbage_lines)
        yield _counter("idempotent_replays", "Requests with a known key.", totals.replays)
        yield _counter("idempotent_mismatches", "Replays with another body.", totals.mismatches)
        yield _counter("jobs_done", "Upkeep jobs finished.", totals.jobs_done)
        yield _counter("jobs_failed", "Upkeep jobs that failed.", totals.jobs_failed)
        yield _counter("rows_rewritten", "Rows copied by compaction.", totals.rows_rewritten)
        yield _histogram("commit", "From leaving the queue to synced.", totals.commit_latency)
        yield _histogram("visibility", "From logged to visible.", totals.visibility_latency)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"rowgate_{name}", meaning, value)


def _counter(name: str, meaning: str, value: int) -> Metric:
    return CounterMetricFamily(f"rowgate_{name}", meaning, value)


def _histogram(name: str, meaning: str, histogram: Histogram) -> Metric:
    bounds = [*(str(float(bound)) for bound in LATENCY_BOUNDS_S), "+Inf"]
    buckets = list(zip(bounds, accumulate(histogram.counts), strict=True))
    name = f"rowgate_{name}_latency_seconds"
    return HistogramMetricFamily(name, meaning, buckets, histogram.sum_s)
