"""What one log frame holds: decisions, so that replaying it needs no clock and no config."""

from typing import Any

import msgspec
import pyarrow as pa
from msgspec import Struct
from pyroaring import BitMap64

from store.parcel import pack_rows, unpack_rows
from store.write.change import Change
from store.write.ledger import Receipt


class Frame(Struct, frozen=True):
    time_us: int
    epoch: int  # the one that its changes were promised for
    changes: list[Change]
    receipts: list[Receipt]


def _pack(value: pa.Table | BitMap64) -> bytes | memoryview:
    return value.serialize() if isinstance(value, BitMap64) else pack_rows(value)


def _unpack(shape: type, packed: Any) -> pa.Table | BitMap64 | None:
    if packed is None:
        return None
    return BitMap64.deserialize(packed) if shape is BitMap64 else unpack_rows(packed)


encode_frame = msgspec.msgpack.Encoder(enc_hook=_pack).encode
decode_frame = msgspec.msgpack.Decoder(Frame, dec_hook=_unpack).decode
