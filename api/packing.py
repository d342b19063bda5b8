"""From the bodies of requests that waited together to one parcel. All of it may run in a thread."""

import asyncio
from dataclasses import dataclass
from typing import NamedTuple, cast

import pyarrow as pa
from xxhash import xxh3_64_hexdigest

from api.body import Hold
from api.codes import refuse
from api.events import EventsBody, decode_events, novelties, only_deletions
from api.refusal import Refusal
from api.rows import RowsBody, decode_rows
from store.catalog import Catalog, Credential, Rate
from store.parcel import Action, Parcel, Request, encode_parcel
from store.queue.offer import Answer, Offer
from store.queue.spool import Spool
from store.schema import Schema

DISTINCT_VALUES_MAX = 100_000  # in one request under `new_values`; Redis looks up every one


class Target(NamedTuple):
    """What requests have in common if they share a parcel."""

    path: str
    action: Action
    public: bool
    early: bool = False  # the senders would take a reply as soon as they are queued
    schema: Schema | None = None

    @property
    def name(self) -> str:
        return self.path.partition("/")[2]


@dataclass(slots=True, eq=False)
class Entry:
    """One request on its way into the queue."""

    credential: Credential
    body: RowsBody | EventsBody | None  # None once decoded, and in a recall
    body_bytes: int
    idempotency_key: str | None
    fingerprint: int
    hold: Hold
    answer: asyncio.Future[Answer]
    patience_ends_s: float
    full_body: RowsBody | None = None  # if `body` is tried under lower limits first
    # Decoding fills in the rest.
    row_count: int = 0
    first_row: int = 0
    values: str = ""
    frees_storage: bool = False


class Packed(NamedTuple):
    rows: pa.Table | None
    entries: list[Entry]
    offers: list[Offer]
    parcel: bytes  # or its note, if it is spooled
    size_bytes: int


NOTHING = Packed(None, [], [], b"", 0)


def decode(
    spool: Spool, catalog: Catalog, target: Target, entries: list[Entry]
) -> tuple[Packed, list[tuple[Entry, Refusal]]]:
    """Pack the requests whose bodies are good, and give the others with their refusals."""
    if target.action == "recall":
        return pack(spool, catalog, target, None, entries), []
    bodies = [entry.body for entry in entries]
    if target.action == "events":
        rows, verdicts = decode_events(catalog.hash_seed, cast(list[EventsBody], bodies))
    else:
        schema, seed = cast(Schema, target.schema), catalog.hash_seed
        rows, verdicts = decode_rows(schema, seed, target.action, cast(list[RowsBody], bodies))
    accepted, refused, first_row = [], [], 0
    for entry, verdict in zip(entries, verdicts, strict=True):
        if isinstance(verdict, Refusal):
            refused.append((entry, verdict))
        else:
            entry.first_row, entry.row_count = first_row, verdict
            first_row += verdict
            accepted.append(entry)
    if target.action == "events":
        _weigh_events(catalog, target, rows, accepted)
    elif target.action != "delete":
        _weigh_rows(target, rows, accepted)
    too_varied = [entry for entry in accepted if len(entry.values) > 16 * DISTINCT_VALUES_MAX]
    for entry in too_varied:
        accepted.remove(entry)
        refused.append((entry, refuse("too_many_values", limit=DISTINCT_VALUES_MAX)))
    packed = pack(spool, catalog, target, rows, accepted)
    for entry in entries:
        entry.body = None
    return packed, refused


def pack(
    spool: Spool, catalog: Catalog, target: Target, rows: pa.Table | None, entries: list[Entry]
) -> Packed:
    """Make a parcel of these requests' parts of `rows`."""
    if not entries:
        return NOTHING
    requests = [
        Request(
            entry.row_count,
            entry.body_bytes,
            entry.credential.name,
            entry.idempotency_key,
            entry.fingerprint,
        )
        for entry in entries
    ]
    own = rows
    if rows is not None and sum(entry.row_count for entry in entries) < rows.num_rows:
        parts = [rows.slice(entry.first_row, entry.row_count) for entry in entries]
        own = pa.concat_tables(parts).combine_chunks()
    parcel = Parcel(catalog.store_id, target.path, target.action, requests, target.schema)
    # Only Redis can keep the promise of an early reply, and it pays dearly for each byte.
    pieces = encode_parcel(parcel, own, compress=target.early)
    size_bytes = sum(map(len, pieces))
    if target.early and own is not None:  # the queue bounds what the writer has to unpack
        size_bytes = max(size_bytes, own.get_total_buffer_size())
    weight = size_bytes / sum(entry.body_bytes + 1 for entry in entries)
    charged = target.action != "recall"
    offers = [
        Offer(
            entry.credential.name,
            round((entry.body_bytes + 1) * weight),
            max(entry.row_count, 1),
            _pair(entry.credential.limits.rate) if charged else None,
            _pair(entry.credential.limits.new_values) if charged else None,
            entry.values,
            entry.frees_storage,
        )
        for entry in entries
    ]
    pushed = spool.put(None if target.early else catalog.spool, pieces)
    return Packed(rows, entries, offers, pushed, size_bytes)


def storage_limit_bytes(catalog: Catalog, target: Target) -> int | None:
    if target.action != "events":
        return None
    return catalog.spaces[target.name].storage_limit_bytes


def _pair(rate: Rate | None) -> tuple[int, int] | None:
    return (rate.count, rate.period_s) if rate else None


def _weigh_events(catalog: Catalog, target: Target, rows: pa.Table, entries: list[Entry]) -> None:
    limited = storage_limit_bytes(catalog, target) is not None
    prefix = f"{target.path}/".encode()
    for entry in entries:
        if limited and "delete" in entry.credential.operations:
            entry.frees_storage = only_deletions(rows.slice(entry.first_row, entry.row_count))
        if entry.credential.limits.new_values:
            found = novelties(rows.slice(entry.first_row, entry.row_count))
            entry.values = "".join([xxh3_64_hexdigest(prefix + novelty) for novelty in found])


def _weigh_rows(target: Target, rows: pa.Table, entries: list[Entry]) -> None:
    limited = [entry for entry in entries if entry.credential.limits.new_values]
    if not limited or target.schema is None:
        return
    for column in target.schema.columns:
        if column.type != "string" or column.name in target.schema.key:
            continue
        prefix = f"{target.path}/{column.name}/"
        strings = rows[column.name]
        if len(entries) == 1 and len(strings) > 100:
            shares = [strings.unique()[: DISTINCT_VALUES_MAX + 2].to_pylist()]
        else:
            listed = strings.to_pylist()
            shares = [set(listed[e.first_row : e.first_row + e.row_count]) for e in limited]
        for entry, share in zip(limited, shares, strict=True):
            if len(entry.values) <= 16 * DISTINCT_VALUES_MAX:
                tagged = [(prefix + value).encode() for value in share if value is not None]
                entry.values += "".join(map(xxh3_64_hexdigest, tagged))
