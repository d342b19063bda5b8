"""What a front-end sends the writer, and what it gets back. Both doors use it.

A parcel holds the requests for one table or space that waited together and were decoded in one
call. Each request still takes its own slot, gets its own verdict and its own reply.
"""

from typing import Literal

import pyarrow as pa
from msgspec import DecodeError, Struct, msgpack
from msgspec.structs import replace

from store.disk import Bytes
from store.ipc import as_binary, pack_rows
from store.schema import Schema

PARCEL_FORMAT = 1

# Columns that a front-end adds to the rows of an upsert table, 16 bytes each. They are not stored.
KEY_HASH = "_key_hash"
ROW_HASH = "_row_hash"

# "recall" carries no rows: it only asks whether its idempotency key is known.
Action = Literal["write", "delete", "replace", "events", "recall"]


class Request(Struct, frozen=True, array_like=True, gc=False):
    row_count: int  # how many of the parcel's rows are this request's; they lie in request order
    body_bytes: int  # uncompressed
    credential: str  # "" under open_to_localhost
    idempotency_key: str | None = None
    fingerprint: int = 0  # 64-bit hash of method and uncompressed body; needed only with a key


class Parcel(Struct, frozen=True):
    store_id: str  # from the catalog that the rows were checked and hashed against
    path: str  # "tables/<name>" or "spaces/<name>"
    action: Action  # a "replace" parcel holds exactly one request
    requests: list[Request]
    schema: Schema | None = None  # tables: what the rows were checked against
    format: int = PARCEL_FORMAT
    padding: bytes = b""  # so that the rows are aligned, and can be used where they lie
    rows: memoryview = memoryview(b"")  # an Arrow IPC stream; it must stay the last field


class Delivery(Struct, frozen=True):
    """A parcel as the writer finds it in the queue."""

    origin: str
    sequence: int
    indexes: list[int]  # the requests that got a slot
    promised: bool  # some of them already have their 200
    packed: Bytes  # the Parcel, as msgpack


class Outcome(Struct, frozen=True, array_like=True, gc=False):
    """What a request did. A replay repeats it."""

    epoch: int
    written: int = 0  # for events: non-blank lines
    replaced: int = 0
    missing: int = 0
    garbage: int = 0
    body_bytes: int = 0
    reshaped: bool = False  # it added a view or a column, or widened one


Verdict = Literal[
    "applied",
    "replayed",
    "mismatched",  # replayed, though the body or method differs from the first
    "unknown_key",  # the answer to a recall
    "stale",  # nothing written: the config changed while it was queued
    "full",  # nothing written: the disk is full
    "unreadable",  # nothing written: this writer cannot read the parcel
    "forgotten",  # delivered again, and the first answer is gone: the outcome is unknown
]


class Reply(Struct, frozen=True, array_like=True, gc=False):
    sequence: int  # of the parcel's push
    index: int  # of the request in the parcel
    verdict: Verdict
    outcome: Outcome | None = None


_encode = msgpack.Encoder().encode
_decode = msgpack.Decoder(Parcel).decode


def encode_parcel(parcel: Parcel, rows: pa.Table | None, *, compress: bool = False) -> list[Bytes]:
    """Give the msgpack of a parcel with these rows, in pieces that share the rows' memory."""
    length, *content = as_binary([] if rows is None else pack_rows(rows, compress=compress))
    no_rows = _encode(parcel.rows)
    rows_at = len(_encode(parcel)) - len(no_rows) + len(length)
    head = _encode(replace(parcel, padding=bytes(-rows_at % 8)))
    return [head.removesuffix(no_rows), length, *content]


def decode_parcel(packed: Bytes) -> Parcel | None:
    try:
        parcel = _decode(packed)
    except DecodeError:
        return None
    return parcel if parcel.format == PARCEL_FORMAT else None
