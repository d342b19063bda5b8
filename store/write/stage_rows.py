"""Decide what the requests of one parcel do to a declared table, as if they came one by one."""

import numpy as np
import pyarrow as pa
from msgspec import Struct
from numpy.typing import NDArray

from store.parcel import KEY_HASH, ROW_HASH, Action
from store.segment import as_bitmap
from store.write.change import Change
from store.write.head import Head
from store.write.key_index import NO_ROW, Positions, as_hashes, differ


class RowCounts(Struct, frozen=True, gc=False):
    written: int = 0
    replaced: int = 0
    missing: int = 0


class Occurrences(Struct, frozen=True):
    """The last row of each key in each request. Those of one key lie together, in order."""

    positions: Positions
    entries: Positions
    requests: Positions
    repeats: Positions  # which of them have the same key as the one before


def stage_rows(
    head: Head, path: str, action: Action, rows: pa.Table, row_counts: list[int]
) -> tuple[list[Change], list[RowCounts]]:
    """Update the key index, and give the change, if there is one, and each request's counts."""
    if not head.schema.key:
        changes = [Change(path, rows=rows)] if rows.num_rows else []
        return changes, [RowCounts(count) for count in row_counts]

    entries = head.index.locate(as_hashes(rows[KEY_HASH]), add=True)
    found = _occurrences(entries, row_counts)
    if action == "delete":
        kept = rows.slice(0, 0)
        deleted, counts = _delete(head, found, len(row_counts))
    else:
        kept, deleted, counts = _upsert(head, rows, entries, found, len(row_counts))
    if action == "replace":
        others = _remove_others(head, entries)
        deleted = np.concatenate([deleted, others])
        counts = [RowCounts(counts[0].written, counts[0].replaced + len(others))]
    if kept.num_rows == 0 and len(deleted) == 0:
        return [], counts
    new_rows = kept if kept.num_rows else None
    return [Change(path, rows=new_rows, deleted=as_bitmap(deleted))], counts


def _occurrences(entries: Positions, row_counts: list[int]) -> Occurrences:
    requests = np.repeat(np.arange(len(row_counts)), row_counts)
    ordered = np.sort(entries)  # several times faster than the stable sort, which few need
    same_key = ordered[1:] == ordered[:-1]
    if not same_key.any():
        return Occurrences(np.arange(len(entries)), entries, requests, entries[:0])
    order = np.argsort(entries, kind="stable")
    overridden = same_key & (requests[order[1:]] == requests[order[:-1]])
    order = order[np.append(~overridden, True)]
    repeats = np.flatnonzero(entries[order[1:]] == entries[order[:-1]]) + 1
    return Occurrences(order, entries[order], requests[order], repeats)


def _upsert(
    head: Head, rows: pa.Table, entries: Positions, found: Occurrences, request_count: int
) -> tuple[pa.Table, Positions, list[RowCounts]]:
    index = head.index
    hashes = as_hashes(rows[ROW_HASH])
    sent = hashes.take(found.positions, axis=0)
    before = index.values.take(found.entries, axis=0)
    existed = index.row_ids[found.entries] != NO_ROW
    before[found.repeats] = sent[found.repeats - 1]
    existed[found.repeats] = True
    changed = ~existed | differ(before, sent)
    written = _tally(found, changed, request_count)
    replaced = _tally(found, changed & existed, request_count)

    kept = found.positions[changed]
    if len(found.repeats) and len(kept):  # only the last version of a key is stored
        kept = kept[np.append(entries[kept[1:]] != entries[kept[:-1]], True)]
    if (kept[1:] < kept[:-1]).any():
        kept.sort()
    targets = entries[kept]
    old_ids = index.row_ids[targets]
    index.row_ids[targets] = np.arange(head.next_row_id, head.next_row_id + len(kept))
    index.values.view("V16")[targets, 0] = hashes.view("V16").take(kept)  # quicker than by pairs

    rows = rows.drop_columns([KEY_HASH, ROW_HASH])
    if len(kept) < rows.num_rows:
        rows = rows.take(kept)
    return rows, old_ids[old_ids != NO_ROW], list(map(RowCounts, written, replaced))


def _delete(
    head: Head, found: Occurrences, request_count: int
) -> tuple[Positions, list[RowCounts]]:
    old_ids = head.index.remove(found.entries)
    matched = old_ids != NO_ROW
    matched[found.repeats] = False
    pairs = zip(*(_tally(found, mask, request_count) for mask in (matched, ~matched)), strict=True)
    return old_ids[matched], [RowCounts(0, replaced, missing) for replaced, missing in pairs]


def _remove_others(head: Head, entries: Positions) -> Positions:
    live = head.index.live_entries()
    return head.index.remove(live[~np.isin(live, entries)])


def _tally(found: Occurrences, chosen: NDArray[np.bool_], request_count: int) -> list[int]:
    if request_count == 1:
        return [int(np.count_nonzero(chosen))]
    counts: list[int] = np.bincount(found.requests[chosen], minlength=request_count).tolist()
    return counts
