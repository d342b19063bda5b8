"""Stores written by hand, and read through real query processes."""

import asyncio
import json

import numpy as np
import pyarrow as pa
import pytest
from msgspec.structs import replace

from api.query import Queries
from api.refusal import Refusal
from store.catalog import Catalog, QueryLimits, Settings, SpaceConfig, TableConfig
from store.disk import LocalDisk
from store.manifest import Manifest, Table, write_manifest
from store.schema import ARRIVED, ROW_ID, Column, Schema
from store.segment import as_bitmap, write_segment


class Store:
    def __init__(self, root, loop, queries):
        self.root, self.loop, self.queries = root, loop, queries
        self.disk = LocalDisk(root)
        self.manifest = Manifest(root.parent.name)
        self.limits, self.storage = QueryLimits(), None
        self.tables, self.spaces = {}, {}
        self.commit({})

    @property
    def catalog(self):
        settings = Settings(query=self.limits, storage=self.storage)
        return Catalog(settings, self.tables, self.spaces, store_id=self.manifest.store_id)

    def commit(self, tables):
        number = self.manifest.number + 1
        tables = self.manifest.tables | tables
        self.manifest = replace(self.manifest, number=number, epoch=number, tables=tables)
        write_manifest(self.disk, self.manifest)

    def add(self, path, columns, rows, ids=None, deleted=(), tier=0):
        """Add a segment. `columns` are the table's from now on, as Columns or {name: type}."""
        if isinstance(columns, dict):
            columns = [Column(*pair) for pair in columns.items()]
        schema, rows = Schema(tuple(columns)), pa.table(rows)
        table = self.manifest.tables.get(path, Table(schema))
        ids = pa.array(np.arange(len(rows)) + table.next_row_id if ids is None else ids)
        rows = rows.append_column(ROW_ID, ids).append_column(ARRIVED, ids)
        segment = write_segment(self.disk, path, [rows], widenings=0, tier=tier, prefix="s")
        if len(deleted):
            bitmap = as_bitmap(np.array(deleted)).serialize()
            segment = replace(segment, deleted=bitmap, deleted_count=len(deleted))
        self.commit({path: Table(schema, (*table.segments, segment), segment.last_row_id + 1)})
        kind, name, *_ = path.split("/")
        if kind == "tables":
            self.tables[name] = TableConfig(schema)
        else:
            self.spaces[name] = SpaceConfig()
        return f"{path}/{segment.name}"

    async def run(self, sql, credential=None, accept="*/*", **fields):
        body = sql if isinstance(sql, bytes) else json.dumps({"sql": sql, **fields}).encode()
        return await self.queries.run(self.root, self.catalog, credential, body, accept)

    def reply(self, sql, **options):
        return self.loop.run(self.run(sql, **options))

    def json(self, sql, **options):
        return json.loads(self.reply(sql, **options)[1], parse_constant=pytest.fail)

    def rows(self, sql, **options):
        return [tuple(row.values()) for row in self.json(sql, **options)["rows"]]

    def refusal(self, sql, **options):
        with pytest.raises(Refusal) as caught:
            self.reply(sql, **options)
        return caught.value

    def preview(self, table, limit):
        return self.loop.run(self.queries.preview(self.root, self.catalog, table, limit))


@pytest.fixture(scope="module")
def shared_queries():
    with asyncio.Runner() as loop:
        queries = Queries()
        yield loop, queries
        loop.run(queries.close())


@pytest.fixture
def store(tmp_path, shared_queries):
    root = tmp_path / "data [*'é]"  # what a glob or an SQL literal would trip over
    root.mkdir()
    return Store(root, *shared_queries)
