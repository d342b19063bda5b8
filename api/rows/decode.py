"""From the bodies that waited together to one table of rows, and a verdict on each body."""

from functools import lru_cache
from itertools import groupby
from typing import Any, Literal

import pyarrow as pa

from api.refusal import Refusal
from api.rows.arrow_body import read_arrow, read_streams
from api.rows.body import ARROW, RowsBody, check_row_count
from api.rows.json_body import content_start, read_json, read_together
from api.rows.json_exact import table_of
from api.rows.layout import Layout, layout_for
from api.rows.problems import Problems
from store.hashing import HASH, key_hashes, row_hashes
from store.parcel import KEY_HASH, ROW_HASH
from store.schema import Schema

_BLANK_REPLACEMENT = "the body is only white space; to empty the table, send [] or zero bytes"


def decode_rows(
    schema: Schema,
    hash_seed: int,
    action: Literal["write", "delete", "replace"],
    bodies: list[RowsBody],
) -> tuple[pa.Table, list[int | Refusal]]:
    """Give the accepted bodies' rows in order, and for each body its row count or its refusal.

    An upsert table's rows are followed by KEY_HASH and ROW_HASH; a delete gives KEY_HASH alone.
    No body affects another's rows or verdict. This may be called from several threads at once.
    """
    layout = layout_for(schema, action == "delete")
    rows, verdicts = _read_together(layout, bodies) or _read_each(layout, action, bodies)
    if not schema.key:
        return rows, verdicts
    keys = key_hashes(rows, schema, hash_seed)
    if action == "delete":
        return pa.Table.from_arrays([keys], [KEY_HASH]), verdicts
    columns = [*rows.columns, keys, row_hashes(rows, schema, hash_seed)]
    return pa.Table.from_arrays(columns, schema=_with_hashes(layout)), verdicts


@lru_cache(maxsize=4096)
def _with_hashes(layout: Layout) -> pa.Schema:
    return pa.schema([*layout.arrow, (KEY_HASH, HASH), (ROW_HASH, HASH)])


def _read_together(
    layout: Layout, bodies: list[RowsBody]
) -> tuple[pa.Table, list[int | Refusal]] | None:
    """Try the common case: several bodies of one kind, with nothing wrong in any."""
    if len(bodies) < 2 or len({b.media_type for b in bodies}) > 1:
        return None
    read = (read_streams if bodies[0].media_type == ARROW else read_together)(layout, bodies)
    if read is None:
        return None
    rows, counts = read
    try:
        for body, count in zip(bodies, counts, strict=True):
            check_row_count(body, layout, count)
    except Refusal:
        return None
    return rows, list(counts)


def _read_each(
    layout: Layout, action: str, bodies: list[RowsBody]
) -> tuple[pa.Table, list[int | Refusal]]:
    parts: list[Any] = []  # tables, and single rows that are not yet in one
    verdicts: list[int | Refusal] = []
    for body in bodies:
        try:
            read = _read_one(layout, action, body)
        except Refusal as refusal:
            refusal.__context__ = None  # with the traceback, it would keep the rows in memory
            verdicts.append(refusal.with_traceback(None))
            continue
        parts += read
        verdicts.append(sum(map(len, read)) if read and type(read[0]) is pa.Table else len(read))
    tables: list[pa.Table] = []
    for kind, run in groupby(parts, type):
        alike = list(run)
        tables += alike if kind is pa.Table else [table_of(layout, alike)]
    if len(tables) == 1:
        return tables[0], verdicts
    return pa.concat_tables(tables) if tables else table_of(layout, []), verdicts


def _read_one(layout: Layout, action: str, body: RowsBody) -> list[Any]:
    if not body.data:
        return []
    if body.media_type == ARROW:
        return [read_arrow(layout, body)]
    # `echo "$rows"` sends a newline when the variable is unset. That must not empty a table.
    if action == "replace" and content_start(body.data) == len(body.data):
        raise Problems(layout).refuse_body(_BLANK_REPLACEMENT)
    return read_json(layout, body)
