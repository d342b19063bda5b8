"""Listings, previews and SQL. They need the stored files and the last known config, not Redis."""

import asyncio
from pathlib import Path
from typing import Literal

import msgspec
from falcon.asgi import Request, Response

from api import replies
from api.access import LOCAL, require
from api.body import Hold, read_body
from api.front import Front
from api.parameters import parameters, whole_number
from api.query.request import BODY_BYTES_MAX
from api.replies import send_json
from api.snapshot import stored_files
from store.catalog import Catalog
from store.manifest import Table
from store.schema import table_path, view_path

PREVIEW_ROWS = 20
PREVIEW_ROWS_MAX = 10_000


class _Snapshot:
    def __init__(self, data_dir: Path, catalog: Catalog, rates: dict[str, float]) -> None:
        stored = stored_files(data_dir, catalog)
        self.manifest = stored.manifest()
        self._locate = stored.disk.location
        self._catalog = catalog
        self._rates = rates

    def summary(self, name: str) -> replies.TableSummary:
        table = self._table(name)
        kind: Literal["append", "upsert"] = "upsert" if table.schema.key else "append"
        rate = self._rates.get(table_path(name), 0.0)
        return replies.TableSummary(name, kind, table.live_count, table.size_bytes, rate)

    def detail(self, name: str) -> replies.TableDetail:
        table = self._table(name)
        return replies.TableDetail(
            **msgspec.structs.asdict(self.summary(name)),
            segments=len(table.segments),
            key=list(table.schema.key),
            columns=[replies.TableColumn(c.name, c.type, c.required) for c in table.schema.columns],
            location=self._locate(table_path(name)),
            epoch=self.manifest.epoch,
        )

    def space(self, name: str) -> replies.Space:
        stored = self.manifest.views(name)
        views = [
            replies.View(
                view,
                table.live_count,
                table.size_bytes,
                self._locate(view_path(name, view)),
                [
                    replies.ViewColumn(column.name, column.type, column.required, column.reference)
                    for column in table.schema.columns
                ],
            )
            for view, table in sorted(stored.items())
        ]
        used_bytes = sum(table.usage_bytes for table in stored.values())
        limit_bytes = self._catalog.spaces[name].storage_limit_bytes
        return replies.Space(name, used_bytes, limit_bytes, views)

    def _table(self, name: str) -> Table:
        """Give the stored files, under the schema that writes are checked against."""
        stored = self.manifest.tables.get(table_path(name))
        return Table(self._catalog.tables[name].schema, stored.segments if stored else ())


async def _snapshot(front: Front, catalog: Catalog, with_rates: bool = False) -> _Snapshot:
    rates = await front.follower.rows_per_second() if with_rates else {}
    return await asyncio.to_thread(_Snapshot, front.deployment.data_dir, catalog, rates)


async def list_tables(front: Front, request: Request, response: Response) -> None:
    access, credential = front.identify(request)
    require(credential, "read")
    snapshot = await _snapshot(front, access.catalog, with_rates=True)
    names = sorted(credential.tables & access.catalog.tables.keys())
    send_json(response, replies.Tables(list(map(snapshot.summary, names)), snapshot.manifest.epoch))


async def describe_table(front: Front, request: Request, response: Response, name: str) -> None:
    access, credential = front.identify(request)
    access.permit(credential, "read", "table", name)
    send_json(response, (await _snapshot(front, access.catalog, with_rates=True)).detail(name))


async def list_spaces(front: Front, request: Request, response: Response) -> None:
    access, credential = front.identify(request)
    require(credential, "read")
    snapshot = await _snapshot(front, access.catalog)
    names = sorted(credential.spaces & access.catalog.spaces.keys())
    spaces = await asyncio.to_thread(lambda: list(map(snapshot.space, names)))
    send_json(response, replies.Spaces(spaces, snapshot.manifest.epoch))


async def describe_space(front: Front, request: Request, response: Response, name: str) -> None:
    access, credential = front.identify(request)
    access.permit(credential, "read", "space", name)
    snapshot = await _snapshot(front, access.catalog)
    space = msgspec.structs.asdict(await asyncio.to_thread(snapshot.space, name))
    send_json(response, replies.SpaceDetail(**space, epoch=snapshot.manifest.epoch))


async def preview(front: Front, request: Request, response: Response, name: str) -> None:
    access, credential = front.identify(request)
    access.permit(credential, "read", "table", name)
    limit = whole_number(parameters(request, {"limit"}), "limit", PREVIEW_ROWS, PREVIEW_ROWS_MAX)
    data_dir = front.deployment.data_dir
    response.data = await front.queries.preview(data_dir, access.catalog, name, limit)


async def query(front: Front, request: Request, response: Response) -> None:
    access, credential = front.identify(request)
    require(credential, "read")
    hold = Hold(front.budgets[False])
    try:
        body = await read_body(request, BODY_BYTES_MAX, hold, front.threads)
        access, credential = front.identify(request)  # a slow body must not outlast its token
        require(credential, "read")
        response.content_type, response.data = await front.queries.run(
            front.deployment.data_dir,
            access.catalog,
            None if credential.name == LOCAL else credential,
            body,
            request.get_header("accept") or "*/*",
        )
    finally:
        hold.resize(0)
