"""From a column as it was sent to one plain, validated array, without outgrowing the body limit.

Dictionaries, runs, views and the null type all let a few bytes stand for many, so what they will
take is added up before it is allocated. Strings come out as binary: their UTF-8 is checked later,
where a fault can be given its row.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from api.rows.arrays import flags, from_numbers, numbers
from api.rows.body import RowsBody, check_unpacked_size

_AS_BINARY = {
    pa.lib.Type_STRING: pa.binary(),
    pa.lib.Type_LARGE_STRING: pa.large_binary(),
    pa.lib.Type_STRING_VIEW: pa.binary_view(),
}
_VIEW = np.dtype([("length", np.uint32), ("rest", "V12")])


def plain_type(kind: pa.DataType) -> pa.DataType:
    encoded = pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind)
    return kind.value_type if encoded else kind


def is_text(kind: pa.DataType) -> bool:
    return kind.id in _AS_BINARY


def _is_fixed(kind: pa.DataType) -> bool:
    return bool(pa.types.is_primitive(kind) or pa.types.is_decimal(kind))


class Unpacker:
    """Unpacks the columns of one body, within one allowance."""

    def __init__(self, body: RowsBody) -> None:
        self._body = body
        self._grown_bytes = 0
        self._dictionaries: dict[object, pa.Array] = {}

    def unpack(self, sent: pa.ChunkedArray, target: pa.DataType) -> pa.Array | None:
        """Give None for a type that no column could take. Raise ArrowInvalid, or a 413."""
        kind = plain_type(sent.type)
        if not len(sent):
            return pa.nulls(0)
        if not (is_text(kind) or _is_fixed(kind) or pa.types.is_null(kind)):
            return None
        sent.validate()
        if pa.types.is_null(kind):
            self._grow(len(sent) * (4 if is_text(target) else target.bit_width // 8))
            return pa.nulls(len(sent))
        chunks = [self._decode(chunk) for chunk in sent.chunks if len(chunk)]
        return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)

    def _decode(self, chunk: pa.Array) -> pa.Array:
        if pa.types.is_dictionary(chunk.type):
            chunk.indices.validate(full=True)
            return self._take(self._dictionary(chunk.dictionary), chunk.indices)
        if pa.types.is_run_end_encoded(chunk.type):
            values = self._validate(chunk.values)
            chunk.run_ends.validate(full=True)
            run_ends = numbers(chunk.run_ends.cast(pa.int64()), np.int64)
            if run_ends[0] < 1 or (run_ends[1:] <= run_ends[:-1]).any():
                raise pa.ArrowInvalid("the ends of runs do not rise")
            runs = run_ends.searchsorted(np.arange(len(chunk)), "right")
            return self._take(values, from_numbers(pa.int64(), runs))
        return self._validate(chunk)

    def _dictionary(self, values: pa.Array) -> pa.Array:
        """Validate a dictionary once, however many batches share it."""
        places = tuple((buffer.address, buffer.size) for buffer in values.buffers() if buffer)
        identity = (values.type, len(values), values.null_count, places)
        if identity not in self._dictionaries:
            self._dictionaries[identity] = self._validate(values)
        return self._dictionaries[identity]

    def _validate(self, values: pa.Array) -> pa.Array:
        if is_text(values.type):
            values = values.view(_AS_BINARY[values.type.id])
        values.validate(full=True)
        if not pa.types.is_binary_view(values.type):
            return values
        lengths = numbers(values, _VIEW)["length"]
        self._grow(int(lengths.sum(where=flags(values.is_valid()), dtype=np.int64)))
        return values.cast(pa.large_binary())

    def _take(self, values: pa.Array, indices: pa.Array) -> pa.Array:
        if _is_fixed(values.type):
            self._grow(len(indices) * values.type.bit_width // 8)
        else:
            wide = pa.types.is_large_binary(values.type)
            offsets = np.frombuffer(
                values.buffers()[1] or bytes(8), np.int64 if wide else np.int32, len(values) + 1
            )
            chosen = numbers(pc.drop_null(indices).cast(pa.int64()), np.int64)
            if len(chosen) and not 0 <= chosen.min() <= chosen.max() < len(values):
                raise pa.ArrowInvalid("an index lies outside its dictionary")
            text_bytes = (offsets[chosen + 1] - offsets[chosen]).sum(dtype=np.int64)
            self._grow(4 * len(indices) + int(text_bytes))
        return values.take(indices)

    def _grow(self, size_bytes: int) -> None:
        self._grown_bytes += size_bytes
        check_unpacked_size(self._body, self._grown_bytes)
