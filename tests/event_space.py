"""A space in memory: the real decoding, staging and spreading, without queue, log or files."""

import json

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from api.events import EventsBody, decode_events
from store.events.sparse import spread
from store.events.stage import stage_events
from store.ipc import pack_rows, unpack_rows
from store.schema import ERRORS_SCHEMA, ERRORS_VIEW, LINE_BYTES, ROW_ID, view_path
from store.write.head import Head

SEED = 7
RECEIVED_US = 1_800_000_000_000_000


def body(data, **options):
    """Make a body from bytes, text, or a list of events."""
    if isinstance(data, list):
        data = "\n".join(map(json.dumps, data))
    data = data.encode() if isinstance(data, str) else data
    plain = EventsBody(data, 1_000_000, RECEIVED_US, True, None, None, False, False, None)
    return replace(plain, **options)


class Space:
    def __init__(self):
        self.heads = {view_path("app", ERRORS_VIEW): Head(ERRORS_SCHEMA)}
        self.chunks, self.dead = {}, {}

    def send(self, data, **options):
        """Stage one request, and give its counts."""
        return self.stage(*decode_events(SEED, [body(data, **options)]))[0]

    def stage(self, rows, row_counts):
        self.changes, counts = stage_events(
            self.heads, "app", unpack_rows(b"".join(pack_rows(rows))), row_counts
        )
        assert len({change.path for change in self.changes}) == len(self.changes)
        for change in self.changes:
            self._apply(change)
        return counts

    def _apply(self, change):
        head, dead = self.heads[change.path], self.dead.setdefault(change.path, set())
        assert change.schema or change.path in self.chunks or head.schema == ERRORS_SCHEMA
        chunks = self.chunks.setdefault(change.path, [])
        head.schema = change.schema or head.schema
        head.usage_bytes += change.usage_bytes
        for row_id in change.deleted or ():
            assert row_id < head.next_row_id and row_id not in dead
            dead.add(row_id)
        if change.rows is not None:
            logged = unpack_rows(b"".join(pack_rows(change.rows)))
            logged.validate(full=True)
            ids = np.arange(len(logged)) + head.next_row_id
            chunks.append(logged.append_column(ROW_ID, pa.array(ids)))
            head.next_row_id += len(logged)

    def views(self):
        return {path.rsplit("/", 1)[1] for path in self.heads} - {ERRORS_VIEW}

    def schema(self, view):
        return self.heads[view_path("app", view)].schema

    def columns(self, view):
        return {column.name: column.type for column in self.schema(view).columns[4:]}

    def tables(self, view):
        path = view_path("app", view)
        live = [
            chunk.filter(~np.isin(chunk[ROW_ID].to_numpy(), list(self.dead[path])))
            for chunk in self.chunks.get(path, [])
        ]
        return list(spread(live, self.schema(view)))

    def rows(self, view):
        """Give a view's live rows as users see them, without nulls."""
        tables = self.tables(view)
        held_bytes = sum(sum(table[LINE_BYTES].to_pylist()) for table in tables)
        assert held_bytes == self.heads[view_path("app", view)].usage_bytes
        names = {column.name for column in self.schema(view).columns}
        return [
            {name: value for name, value in row.items() if name in names and value is not None}
            for table in tables
            for row in table.to_pylist()
        ]

    def values(self, view, column):
        return [row.get(column) for row in self.rows(view)]

    def errors(self):
        return self.values(ERRORS_VIEW, "error")
