"""The JSON replies. The OpenAPI document and the HTTP reference are generated from these."""

from typing import Annotated, Any, Literal

import msgspec
from falcon.asgi import Response
from msgspec import Meta, Struct

_encode = msgspec.json.Encoder().encode


def send_json(response: Response, value: object) -> None:
    response.data = _encode(value)


class Written(Struct, gc=False):
    written: Annotated[int, Meta(description="Rows stored, new or changed.")]
    replaced: Annotated[int, Meta(description="Stored rows displaced or removed.")]
    missing: Annotated[int, Meta(description="Keys of a DELETE that matched no row.")]
    epoch: Annotated[int, Meta(description="The epoch from which readers see the result.")]


class Appended(Struct, rename="camel", gc=False):
    appended_lines: Annotated[int, Meta(description="Non-blank lines, garbage too.")]
    appended_bytes: Annotated[int, Meta(description="Bytes of the uncompressed body.")]


class TableSummary(Struct):
    name: str
    kind: Literal["append", "upsert"]
    rows: int
    bytes: Annotated[int, Meta(description="Size of its Parquet files.")]
    rows_per_second: Annotated[float, Meta(description="Written over the last ten seconds.")]


class Tables(Struct):
    tables: list[TableSummary]
    epoch: int


class TableColumn(Struct):
    name: str
    type: str
    required: bool


class TableDetail(TableSummary):
    segments: Annotated[int, Meta(description="How many Parquet files hold it.")]
    key: list[str]
    columns: list[TableColumn]
    location: Annotated[str, Meta(description="Where other engines find it as a Delta table.")]
    epoch: int


class ViewColumn(TableColumn):
    reference: Annotated[bool, Meta(description="It was sent under `references`.")]


class View(Struct):
    name: str
    rows: int
    bytes: int
    location: str
    columns: list[ViewColumn]


class Space(Struct, rename="camel"):
    name: str
    used_bytes: Annotated[int, Meta(description="Bytes of the lines held, garbage too.")]
    limit_bytes: int | None
    views: list[View]


class SpaceDetail(Space):
    epoch: int


class Spaces(Struct):
    spaces: list[Space]
    epoch: int


class Preview(Struct):
    rows: Annotated[list[dict[str, Any]], Meta(description="Newest first.")]
    epoch: int


class ResultColumn(Struct):
    name: str
    type: str


class Result(Struct):
    columns: list[ResultColumn]
    rows: list[dict[str, Any]]
    epoch: int


class QueueState(Struct):
    depth: Annotated[int, Meta(description="Requests waiting for the writer.")]
    slots: int
    bytes: int


class WriterState(Struct):
    alive: bool
    heartbeat_age_s: float | None
    problem: Annotated[str | None, Meta(description="Why writes are refused or epochs are late.")]


class JobsState(Struct):
    pending: int
    done: int
    failed: int
    workers: int


class Status(Struct):
    epoch: int
    queue: QueueState
    writer: WriterState
    unpublished_rows: Annotated[int, Meta(description="Logged, but not visible yet.")]
    segments: int
    rows_per_second: float
    jobs: JobsState
    upkeep_behind: Annotated[bool, Meta(description="The workers are not keeping up.")]


class Health(Struct):
    status: Literal["ok"]


class Problem(Struct):
    row: Annotated[int | None, Meta(description="Counted from 0.")]
    column: str | None
    message: str
    line: Annotated[int | None, Meta(description="NDJSON only; counted from 1.")] = None


class Refused(Struct):
    error: Annotated[str, Meta(description="A stable code.")]
    message: Annotated[str, Meta(description="What to do.")]


class RefusedRows(Refused):
    problem_count: Annotated[int, Meta(description="With `invalid_rows`: the total.")] = 0
    problems: Annotated[list[Problem], Meta(description="The first 10,000.")] = []


class RefusedStorage(Refused):
    used_bytes: int = msgspec.field(name="usedBytes")
    limit_bytes: int = msgspec.field(name="limitBytes")
    upgrade_url: str = msgspec.field(name="upgradeUrl")
