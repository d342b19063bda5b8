"""Turn a parcel of events into changes to the views of a space.

- The result is the same however the lines were split into requests and parcels.
- A line that passes a cap becomes garbage, and leaves no view or column behind.
- An event that a later one replaces has still named its columns.
"""

from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa
from msgspec import Struct

from store.events.nonces import stage_nonces
from store.events.outline import whole_lines
from store.events.place_fields import NO_VIEW, by_view, place_fields
from store.events.rows import DELETE, GARBAGE, Indices, Mask, unwrap_lists, wrap, wrap_lists
from store.events.sparse import PLACED_FIELDS, SPARSE_ROWS
from store.events.view_columns import COLUMNS_MAX, ViewColumns
from store.schema import (
    ERRORS_SCHEMA,
    ERRORS_VIEW,
    EVENT_SCHEMA,
    EVENT_VIEW_PREFIX,
    IDENTITY,
    LINE_BYTES,
    arrow_schema,
    view_path,
)
from store.segment import as_bitmap
from store.write.change import Change
from store.write.head import Head, Heads
from store.write.key_index import as_hashes

VIEWS_MAX = 1000  # event views, in one space

_TOO_MANY_COLUMNS = (
    f"this event would take its view past {COLUMNS_MAX:,} columns; use fields that the view "
    "already has, and send changing data as values, not as field names"
)
_TOO_MANY_VIEWS = (
    f"this event would take the space past {VIEWS_MAX:,} views; use an event name that the space "
    "already has, and send changing data as properties, not in the name"
)
_GARBAGE_ROWS = arrow_schema(ERRORS_SCHEMA).append(pa.field(LINE_BYTES, pa.int32()))


class EventCounts(Struct, frozen=True, gc=False):
    garbage: int
    reshaped: bool  # the request added a view or changed the columns of one


class _Routes(Struct, frozen=True):
    paths: list[str]  # of the views that the parcel touches
    line_views: Indices  # for each line: an index into `paths`, or NO_VIEW
    founding: Indices  # the lines that start a view


def stage_events(
    heads: Heads, space: str, rows: pa.Table, row_counts: list[int]
) -> tuple[list[Change], list[EventCounts]]:
    """Give at most one change for each view, and what each request of the parcel did.

    New views get a Head and indexes are updated, so the changes must be applied at once.
    """
    if rows.num_rows == 0:
        return [], [EventCounts(0, False)] * len(row_counts)
    lines = rows.combine_chunks().to_batches()[0]
    actions = lines["action"].to_numpy()
    lengths, items = unwrap_lists(lines["fields"])
    # With these gone, the first line of a new view always fits, so views can be founded first.
    too_wide = lengths > COLUMNS_MAX
    wanted = (actions != GARBAGE) & ~too_wide
    routes = _route(heads, _view_prefix(space), lines["event"], wanted, actions != DELETE)
    homeless = wanted & (routes.line_views == NO_VIEW) & (actions != DELETE)

    views = [
        ViewColumns(heads[path].schema if path in heads else EVENT_SCHEMA) for path in routes.paths
    ]
    placement = place_fields(views, routes.line_views, lengths, items)
    too_wide |= placement.crowded_out
    routes.line_views[too_wide] = NO_VIEW
    placement.reshaping[routes.founding] = True

    placed = [wrap(placement.positions, pa.int16()), *items.flatten()[2:]]
    fields = wrap_lists(lengths, placed, PLACED_FIELDS)
    changes = _view_changes(heads, routes, views, lines, fields)
    garbage = (actions == GARBAGE) | too_wide | homeless
    if garbage.any():
        changes.append(_garbage_change(space, lines, garbage, too_wide, homeless))
    counts = zip(_sums(garbage, row_counts), _sums(placement.reshaping, row_counts), strict=True)
    return changes, [EventCounts(refused, reshaping > 0) for refused, reshaping in counts]


def _view_prefix(space: str) -> str:
    return view_path(space, EVENT_VIEW_PREFIX)


def _route(heads: Heads, prefix: str, events: pa.Array, wanted: Mask, writes: Mask) -> _Routes:
    """Find each wanted line's view. New names get one in order of arrival, while there is room."""
    codes = events.indices.to_numpy()
    all_paths = [prefix + name for name in events.dictionary.to_pylist()]
    has_view = np.array([path in heads for path in all_paths])
    founding = (wanted & writes & ~has_view.take(codes)).nonzero()[0]
    if len(founding):
        room = max(VIEWS_MAX - sum(path.startswith(prefix) for path in heads), 0)
        founding = founding[np.sort(np.unique(codes[founding], return_index=True)[1])[:room]]
        has_view[codes[founding]] = True
    view_numbers = np.where(has_view, has_view.cumsum() - 1, NO_VIEW)
    paths = [all_paths[code] for code in has_view.nonzero()[0].tolist()]
    return _Routes(paths, np.where(wanted, view_numbers.take(codes), NO_VIEW), founding)


def _view_changes(
    heads: Heads, routes: _Routes, views: list[ViewColumns], lines: pa.RecordBatch, fields: pa.Array
) -> list[Change]:
    line_bytes = lines[LINE_BYTES].to_numpy()
    identified = None
    if lines[IDENTITY].null_count < len(lines):
        identified = lines[IDENTITY].is_valid().to_numpy(zero_copy_only=False)
        identities = as_hashes(pa.chunked_array([lines[IDENTITY]]))
        actions = lines["action"].to_numpy()

    decided = []
    for view, kept in by_view(routes.line_views):
        path, schema = routes.paths[view], views[view].schema()
        changed = schema if path not in heads or schema is not heads[path].schema else None
        if path not in heads:
            heads[path] = Head(EVENT_SCHEMA)
        deleted, freed_bytes = None, 0
        if identified is not None and (marks := identified[kept]).any():
            keys = identities.take(kept, axis=0)
            effect = stage_nonces(heads[path], marks, keys, actions[kept], line_bytes[kept])
            kept, freed_bytes = kept[effect.kept], effect.removed_bytes
            deleted = as_bitmap(effect.removed_ids) if len(effect.removed_ids) else None
        if len(kept) or deleted or changed:
            decided.append((kept, path, changed, deleted, freed_bytes))
    if not decided:
        return []

    # One gather puts every view's rows together, and each view gets a slice.
    order = np.concatenate([kept for kept, *_ in decided])
    rows = _gather(lines, fields, order)
    counts = [len(kept) for kept, *_ in decided]
    spans = zip(accumulate(counts), counts, _sums(line_bytes.take(order), counts), strict=True)
    return [
        Change(path, changed, rows.slice(end - count, count) if count else None, ids, size - freed)
        for (_, path, changed, ids, freed), (end, count, size) in zip(decided, spans, strict=True)
    ]


def _gather(lines: pa.RecordBatch, fields: pa.Array, order: Indices) -> pa.Table:
    events = lines["event"]
    plain = [lines[name] for name in ("time", "received_at", "nonce", LINE_BYTES, IDENTITY)]
    rest = pa.RecordBatch.from_arrays([events.indices, *plain, fields], SPARSE_ROWS.names)
    if len(order) < len(lines) or (order[1:] < order[:-1]).any():
        rest = rest.take(wrap(order, pa.int64()))
    codes, *columns = rest.columns
    return pa.Table.from_arrays([events.dictionary.take(codes), *columns], schema=SPARSE_ROWS)


def _garbage_change(
    space: str, lines: pa.RecordBatch, garbage: Mask, too_wide: Mask, homeless: Mask
) -> Change:
    errors = lines["error"]
    capped = pa.array([_TOO_MANY_COLUMNS, _TOO_MANY_VIEWS])
    reasons = pa.concat_arrays([capped, errors.dictionary])
    codes = np.where(too_wide, 0, np.where(homeless, 1, errors.indices.to_numpy() + len(capped)))
    picked = garbage.nonzero()[0]
    kept = lines.select(["received_at", "raw", "outline", LINE_BYTES])
    received, raw, outlines, sizes = kept.take(wrap(picked, pa.int64())).columns
    raw = whole_lines(raw, outlines)
    columns = [received, raw, reasons.take(wrap(codes[picked], pa.int32())), sizes]
    rows = pa.Table.from_arrays(columns, schema=_GARBAGE_ROWS)
    return Change(view_path(space, ERRORS_VIEW), rows=rows, usage_bytes=int(sizes.to_numpy().sum()))


def _sums(values: Indices | Mask, counts: list[int]) -> list[int]:
    """Add up consecutive runs of values, some of which may be empty."""
    totals = np.zeros(len(values) + 1, np.int64)
    values.cumsum(out=totals[1:])
    return [high - low for low, high in pairwise(totals.take([0, *accumulate(counts)]).tolist())]
