"""Decide one parcel: which requests are retries, what the rest change, and what each is told."""

from itertools import accumulate

import numpy as np
import pyarrow as pa

from store.events.stage import stage_events
from store.ipc import unpack_rows
from store.parcel import Delivery, Outcome, Parcel, Reply, Verdict
from store.schema import ERRORS_SCHEMA, ERRORS_VIEW
from store.write.change import Change
from store.write.ledger import Receipt, UsedKey, key_digest
from store.write.stage_rows import stage_rows
from store.write.state import State


def refuse(delivery: Delivery, verdict: Verdict) -> Receipt:
    replies = [Reply(delivery.sequence, index, verdict) for index in delivery.indexes]
    return Receipt(delivery.origin, delivery.sequence, replies)


def stage(
    state: State, delivery: Delivery, parcel: Parcel, now_us: int, disk_full: bool
) -> tuple[list[Change], Receipt]:
    """Apply a parcel's changes to `state`, and give them with the receipt, for the log."""
    refusal = _refusal(state, parcel, disk_full and not delivery.promised)
    fresh: list[int] = []
    claims: dict[tuple[str, bytes], int] = {}  # keys that this parcel uses first
    retries: dict[int, tuple[str, bytes]] = {}
    known: dict[tuple[str, bytes], UsedKey] = {}
    for index in delivery.indexes:
        request = parcel.requests[index]
        if request.idempotency_key is not None:
            digest = key_digest(parcel.path, request.idempotency_key, state.manifest.hash_seed)
            scope = (request.credential, digest)
            if used := state.ledger.used_key(*scope, now_us):
                known[scope] = used
            if used or scope in claims:
                retries[index] = scope
                continue
            if refusal is None:
                claims[scope] = index
        fresh.append(index)

    changes: list[Change] = []
    outcomes: dict[int, Outcome] = {}
    if fresh and refusal is None:
        changes, outcomes = _apply(state, parcel, fresh, now_us)
    keys = {
        scope: UsedKey(
            *scope, parcel.path, now_us, parcel.requests[index].fingerprint, outcomes[index]
        )
        for scope, index in claims.items()
    }
    replies = [
        Reply(delivery.sequence, index, refusal or "applied", outcomes.get(index))
        for index in fresh
    ]
    for index, scope in retries.items():
        first = known.get(scope) or keys[scope]
        same = first.fingerprint == parcel.requests[index].fingerprint
        verdict: Verdict = "replayed" if same else "mismatched"
        replies.append(Reply(delivery.sequence, index, verdict, first.outcome))
    return changes, Receipt(delivery.origin, delivery.sequence, replies, list(keys.values()))


def _refusal(state: State, parcel: Parcel, disk_full: bool) -> Verdict | None:
    if parcel.store_id != state.manifest.store_id:
        return "stale"
    if parcel.action == "recall":
        return "unknown_key"
    if parcel.action != "events":  # events fit any config, even one that now hides their space
        head = state.heads.get(parcel.path)
        if head is None or parcel.schema is None or not head.schema.accepts(parcel.schema):
            return "stale"
    return "full" if disk_full else None


def _apply(
    state: State, parcel: Parcel, chosen: list[int], now_us: int
) -> tuple[list[Change], dict[int, Outcome]]:
    rows = _rows_of(parcel, chosen)
    requests = [parcel.requests[index] for index in chosen]
    row_counts = [request.row_count for request in requests]
    if parcel.action == "events":
        made = open_space(state, parcel.path)
        for change in made:
            state.apply(change, now_us)
        space = parcel.path.partition("/")[2]
        changes, event_counts = stage_events(state.heads, space, rows, row_counts)
        counts = [
            (request.row_count, 0, 0, events.garbage, request.body_bytes, events.reshaped)
            for request, events in zip(requests, event_counts, strict=True)
        ]
    else:
        made = []
        head = state.heads[parcel.path]
        changes, table_counts = stage_rows(head, parcel.path, parcel.action, rows, row_counts)
        counts = [(c.written, c.replaced, c.missing, 0, 0, False) for c in table_counts]
    for change in changes:
        state.apply(change, now_us)
    epoch = state.epoch_showing(parcel.path)
    outcomes = {index: Outcome(epoch, *own) for index, own in zip(chosen, counts, strict=True)}
    return made + changes, outcomes


def open_space(state: State, path: str) -> list[Change]:
    """Give the change that makes a space's `all_errors`, unless it has one."""
    errors = f"{path}/{ERRORS_VIEW}"
    return [] if errors in state.heads else [Change(errors, ERRORS_SCHEMA)]


def _rows_of(parcel: Parcel, chosen: list[int]) -> pa.Table:
    rows = unpack_rows(parcel.rows)
    if len(chosen) == len(parcel.requests):
        return rows
    starts = [0, *accumulate(request.row_count for request in parcel.requests)]
    kept = [np.arange(starts[index], starts[index + 1]) for index in chosen]
    return rows.take(np.concatenate(kept))
