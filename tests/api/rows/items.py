"""A small table, and decoding one body for it."""

from api.rows import RowsBody, decode_rows
from api.rows.body import NDJSON
from store.schema import Column, Schema

ITEMS = Schema(
    (Column("id", "int64", True), Column("status", "string", True), Column("note", "string")),
    key=("id",),
)
GOOD = b'{"id":1,"status":"open"}'


def decode(data, media_type=NDJSON, schema=ITEMS, action="write", rows_max=10**6):
    rows, (verdict,) = decode_rows(schema, 7, action, [RowsBody(media_type, data, rows_max)])
    return rows, verdict


def problems(*arguments, **options):
    rows, verdict = decode(*arguments, **options)
    assert (rows.num_rows, verdict.status, verdict.code) == (0, 400, "invalid_rows")
    return verdict.details["problems"]
