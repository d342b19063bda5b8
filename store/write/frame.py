"""What one log frame holds: decisions, so that replaying it needs no clock and no config."""

from itertools import groupby
from typing import Any

import msgspec
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace
from pyroaring import BitMap64

from store.disk import Bytes
from store.ipc import as_binary, pack_rows, unpack_rows
from store.write.change import Change
from store.write.ledger import Receipt

_ARRAY_32 = b"\xdd"  # in msgpack; the number of items follows


class Frame(Struct, frozen=True):
    time_us: int
    epoch: int  # the one that its changes were promised for
    changes: list[Change]
    receipts: list[Receipt]


class _Logged(Struct, frozen=True):
    """A frame with its rows set apart, so that those of a thousand views are packed in one call."""

    frame: Frame
    row_counts: list[int]  # for each change
    tables: list[pa.Table]  # the changes' rows in order, joined where they have one Arrow schema


def encode_frame(frame: Frame) -> list[Bytes]:
    """Give the msgpack of a `_Logged`, in pieces that share the rows' memory."""
    changes = [replace(change, rows=None) for change in frame.changes]
    row_counts = [len(change.rows or ()) for change in frame.changes]
    filled = (change.rows for change in frame.changes if change.rows)
    tables = [pa.concat_tables(alike) for _, alike in groupby(filled, lambda rows: rows.schema)]
    head = _encode(_Logged(replace(frame, changes=changes), row_counts, []))
    pieces: list[Bytes] = [head.removesuffix(_encode([])) + _ARRAY_32 + len(tables).to_bytes(4)]
    for rows in tables:
        pieces += as_binary(pack_rows(rows))
    return pieces


def decode_frame(content: Bytes) -> Frame:
    logged = _decode(content)
    changes, tables, rest = [], iter(logged.tables), None
    for change, count in zip(logged.frame.changes, logged.row_counts, strict=True):
        rows = None
        if count:
            rest = rest or next(tables)
            rows, rest = rest.slice(0, count), rest.slice(count)
        changes.append(replace(change, rows=rows))
    return replace(logged.frame, changes=changes)


def _unpack(shape: type, packed: Any) -> pa.Table | BitMap64 | None:
    if packed is None:
        return None
    return BitMap64.deserialize(packed) if shape is BitMap64 else unpack_rows(packed)


_encode = msgspec.msgpack.Encoder(enc_hook=BitMap64.serialize).encode
_decode = msgspec.msgpack.Decoder(_Logged, dec_hook=_unpack).decode
