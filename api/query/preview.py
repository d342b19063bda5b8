"""A table's newest rows, read straight from its last segments."""

from collections.abc import Iterator

import pyarrow as pa

from api.query.codes import refuse
from api.query.spelling import json_reply
from store.disk import Disk
from store.manifest import Table
from store.schema import arrow_schema
from store.segment import read_segment

_BATCH_ROWS = 512
_SHRINKAGE_MAX = 3  # from Arrow to JSON: at best, the 16 bytes of a decimal become `"a":"1",`


def preview_body(
    disk: Disk, path: str, table: Table, limit: int, epoch: int, bytes_max: int
) -> bytes:
    return json_reply(b"", _newest(disk, path, table, limit, bytes_max), epoch, bytes_max)


def _newest(
    disk: Disk, path: str, table: Table, limit: int, bytes_max: int
) -> Iterator[pa.RecordBatch]:
    wanted = arrow_schema(table.schema)
    for segment in reversed(table.segments):
        for group in read_segment(disk, path, segment, wanted, newest_first=True):
            rows = group.slice(max(0, group.num_rows - limit))
            if rows.nbytes > bytes_max * _SHRINKAGE_MAX:  # refuse before making larger copies
                raise refuse("result_too_large", limit=bytes_max)
            yield from rows[::-1].to_batches(_BATCH_ROWS)
            limit -= rows.num_rows
            if limit <= 0:
                return
