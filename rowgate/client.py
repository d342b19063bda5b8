"""Write to and query a rowgate server from Python."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote, urlencode
from uuid import uuid4

from rowgate.encoding import ARROW, JSON, NDJSON, Rows, encode_events, encode_json, encode_rows
from rowgate.transport import URL_DEFAULT, Reply, Transport

if TYPE_CHECKING:
    import pyarrow as pa

Params = Sequence[Any] | Mapping[str, Any]


@dataclass(frozen=True)
class Written:
    written: int
    replaced: int
    missing: int
    epoch: int
    replayed: bool  # an earlier attempt with this key did the work


@dataclass(frozen=True)
class Appended:
    lines: int  # garbage included
    bytes: int
    garbage_lines: int
    replayed: bool


@dataclass(frozen=True)
class Result:
    columns: dict[str, str]  # name to type
    rows: list[dict[str, Any]]  # as in JSON: decimals and times are strings
    epoch: int


class Client:
    """A connection pool to one server. Share it between threads.

    A write that returns is on the server's disk; with `visible=True`, queries show it too. Each
    call is one batch, retried under one idempotency key for up to `deadline_s`. It raises Refused,
    KeyReused, Unavailable or OutcomeUnknown. `url` and `token` default to ROWGATE_URL and
    ROWGATE_TOKEN.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, *, deadline_s: float = 120
    ) -> None:
        url = url or os.environ.get("ROWGATE_URL") or URL_DEFAULT
        token = os.environ.get("ROWGATE_TOKEN") if token is None else token
        self._transport = Transport(url, token, deadline_s)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def write(
        self, table: str, rows: Rows, *, visible: bool = False, idempotency_key: str | None = None
    ) -> Written:
        """Append the rows or, if the table has a key, upsert them."""
        return self._change("POST", table, rows, visible, idempotency_key)

    def delete(
        self, table: str, keys: Rows, *, visible: bool = False, idempotency_key: str | None = None
    ) -> Written:
        """Remove rows. Each of `keys` holds the key columns and no others."""
        return self._change("DELETE", table, keys, visible, idempotency_key)

    def replace(
        self, table: str, rows: Rows, *, visible: bool = False, idempotency_key: str | None = None
    ) -> Written:
        """Make the table equal to `rows`, in one step."""
        return self._change("PUT", table, rows, visible, idempotency_key)

    def append(
        self, space: str, events: Rows, *, visible: bool = False, idempotency_key: str | None = None
    ) -> Appended:
        """Add events to a space. A bad event raises nothing: it counts in `garbage_lines`."""
        path, body = events_path(space, visible), encode_events(events)
        headers = {"Content-Type": NDJSON}
        reply = self._transport.call("POST", path, body, headers, _key(idempotency_key))
        counts = reply.json()
        return Appended(
            counts["appendedLines"], counts["appendedBytes"], garbage_lines(reply), reply.replayed
        )

    def query(self, sql: str, params: Params | None = None, *, space: str | None = None) -> Result:
        """Run one read-only statement."""
        reply = run_query(self._transport, sql, params, space, JSON).json()
        columns = {column["name"]: column["type"] for column in reply["columns"]}
        return Result(columns, reply["rows"], reply["epoch"])

    def query_arrow(
        self, sql: str, params: Params | None = None, *, space: str | None = None
    ) -> "pa.Table":
        """Like `query`, with typed values: for data frames and large results."""
        import pyarrow as pa

        body = run_query(self._transport, sql, params, space, ARROW).body
        return pa.ipc.open_stream(body).read_all()

    def _change(
        self, method: str, table: str, rows: Rows, visible: bool, idempotency_key: str | None
    ) -> Written:
        media_type, body = encode_rows(rows)
        path, headers = rows_path(table, visible), {"Content-Type": media_type}
        reply = self._transport.call(method, path, body, headers, _key(idempotency_key))
        return Written(**reply.json(), replayed=reply.replayed)


def table_path(table: str) -> str:
    return f"/v1/tables/{quote(table, safe='')}"


def rows_path(table: str, visible: bool) -> str:
    return f"{table_path(table)}/rows" + ("?wait=visible" if visible else "")


def events_path(space: str, visible: bool) -> str:
    wait = {"wait": "visible"} if visible else {"fireAndForget": "false"}
    return "/v1/Spaces/AppendRecords?" + urlencode({"spaceName": space} | wait)


def garbage_lines(reply: Reply) -> int:
    return int(reply.headers.get("Rowgate-Garbage-Lines", 0))


def run_query(
    transport: Transport, sql: str, params: Params | None, space: str | None, accept: str
) -> Reply:
    fields = {"sql": sql, "params": params, "space": space}
    body = encode_json({name: value for name, value in fields.items() if value is not None})
    return transport.call("POST", "/v1/query", body, {"Content-Type": JSON, "Accept": accept})


def _key(chosen: str | None) -> str:
    if chosen == "":
        raise ValueError("idempotency_key is empty; leave it out to have one made")
    return chosen or uuid4().hex
