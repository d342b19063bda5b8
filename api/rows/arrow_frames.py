"""What an Arrow IPC stream says it holds, read before pyarrow allocates anything for it.

pyarrow believes declared sizes, and takes a stream that stops between two messages for a whole
one. So the framing and the flatbuffer of each message are walked here first. The numbers of slots
and kinds are those of Message.fbs and Schema.fbs in the Arrow format.
"""

import struct
from collections.abc import Iterator

from api.rows.body import RowsBody, check_row_count, check_unpacked_size
from api.rows.layout import Layout

MESSAGES_MAX = 65_536
FIELDS_MAX = 20_000

_MARKER = b"\xff\xff\xff\xff"
_SCHEMA, _DICTIONARY, _RECORDS = 1, 2, 3
_TIMESTAMP, _UNION, _BINARY_VIEW, _STRING_VIEW = 10, 14, 23, 24
_VERSION_5 = 4
_ENTRY_BYTES = 64  # what pyarrow holds for one entry of custom metadata, beside its text
_CUT_SHORT = "it is cut short: a whole stream ends with the end-of-stream marker"


class BadStream(Exception):
    """The bytes are not a whole Arrow IPC stream, for the reason given."""


class _Table:
    """A flatbuffer table. A read out of bounds raises struct.error."""

    def __init__(self, data: memoryview, pointer: int) -> None:
        self._data = data
        self._at = pointer + self._read("<I", pointer)
        self._slots = self._at - self._read("<i", self._at)
        self._slots_bytes = self._read("<H", self._slots)

    def _read(self, code: str, at: int) -> int:
        if at < 0:
            raise struct.error
        value: int = struct.unpack_from(code, self._data, at)[0]
        return value

    def _find(self, slot: int) -> int:
        entry = 4 + 2 * slot
        offset = entry < self._slots_bytes and self._read("<H", self._slots + entry)
        return offset and self._at + offset

    def number(self, slot: int, code: str) -> int:
        at = self._find(slot)
        return at and self._read(code, at)

    def table(self, slot: int) -> "_Table | None":
        at = self._find(slot)
        return _Table(self._data, at) if at else None

    def vector(self, slot: int, item_bytes: int) -> range:
        """Give the places of a vector's items, or of a string's bytes."""
        at = self._find(slot)
        if not at:
            return range(0)
        start = at + self._read("<I", at) + 4
        stop = start + self._read("<I", start - 4) * item_bytes
        if stop > len(self._data):
            raise struct.error
        return range(start, stop, item_bytes)

    def tables(self, slot: int) -> Iterator["_Table"]:
        return (_Table(self._data, at) for at in self.vector(slot, 4))

    def structs(self, slot: int, code: str) -> Iterator[tuple[int, ...]]:
        places = self.vector(slot, struct.calcsize(code))
        return struct.iter_unpack(code, self._data[places.start : places.stop])


def check_stream(layout: Layout, body: RowsBody) -> None:
    """Raise BadStream, or a 413, unless pyarrow can read the stream whole and within the limits."""
    try:
        _check_messages(layout, body)
    except struct.error:
        raise BadStream("a message's metadata is damaged") from None


def _check_messages(layout: Layout, body: RowsBody) -> None:
    row_count = size_bytes = 0
    has_views = False
    dictionary_bytes: dict[int, int] = {}
    for message, buffers in _messages(body.data):
        kind, header = message.number(1, "<B"), message.table(2)
        if message.number(0, "<h") < _VERSION_5 and message.vector(4, 4):
            raise BadStream("it is older than Arrow 1.0")  # and may declare compression there
        size_bytes += _metadata_bytes(message, 4, body)
        if header is not None and kind == _SCHEMA:
            has_views |= _check_schema(header, body)
        elif header is not None and kind == _RECORDS:
            size_bytes += _batch_bytes(header, buffers)
            row_count += header.number(0, "<Q")
            check_row_count(body, layout, row_count)
        elif header is not None and kind == _DICTIONARY and (batch := header.table(1)):
            identity, added_bytes = header.number(0, "<q"), _batch_bytes(batch, buffers)
            added_bytes += batch.number(0, "<Q")  # entries of some types take no bytes at all
            if header.number(2, "<B"):  # a delta: pyarrow makes a longer copy of the dictionary
                if has_views:  # which it first validates, however far they expand
                    raise BadStream("dictionary deltas are not taken together with view strings")
                added_bytes += dictionary_bytes.get(identity, 0)
            dictionary_bytes[identity] = added_bytes
            size_bytes += added_bytes
        else:
            raise BadStream("a message is neither a schema, a dictionary nor a record batch")
        check_unpacked_size(body, size_bytes)


def _messages(stream: bytes) -> Iterator[tuple[_Table, memoryview]]:
    if stream.startswith(b"ARROW1"):
        raise BadStream("it is in the file (Feather) format; write the stream format")
    data, at = memoryview(stream), 0
    for _ in range(MESSAGES_MAX):
        if not _MARKER.startswith(data[at : at + 4]):
            raise BadStream(f"no message starts at byte {at}")
        start = at + 8
        stop = start + int.from_bytes(data[at + 4 : start], "little")
        if stop > len(data):
            raise BadStream(_CUT_SHORT)
        if stop == start:
            if stop < len(data):
                raise BadStream("more bytes follow its end; send one stream in a request")
            return
        message = _Table(data[start:stop], 0)
        at = stop + message.number(3, "<Q")
        if at > len(data):
            raise BadStream(_CUT_SHORT)
        yield message, data[stop:at]
    raise BadStream(f"it has {MESSAGES_MAX:,} messages or more; write larger record batches")


def _check_schema(schema: _Table, body: RowsBody) -> bool:
    """Bound a schema, whose parts may all point at one long text. Tell whether it has views."""
    size_bytes = _metadata_bytes(schema, 2, body)
    has_views = False
    field_count = 0
    parents = [schema.tables(1)]
    while parents:
        for field in parents.pop():
            field_count += 1
            if field_count > FIELDS_MAX:
                raise BadStream(f"it has over {FIELDS_MAX:,} fields")
            kind = field.number(2, "<B")
            has_views |= kind in (_BINARY_VIEW, _STRING_VIEW)
            if kind in (_TIMESTAMP, _UNION) and (details := field.table(3)):
                size_bytes += len(details.vector(1, 1))  # the zone, or the type ids
            size_bytes += len(field.vector(0, 1)) + _metadata_bytes(field, 6, body)
            check_unpacked_size(body, size_bytes)
            if field.vector(5, 4):
                parents.append(field.tables(5))
    return has_views


def _metadata_bytes(owner: _Table, slot: int, body: RowsBody) -> int:
    size_bytes = 0
    for entry in owner.tables(slot):
        size_bytes += _ENTRY_BYTES + len(entry.vector(0, 1)) + len(entry.vector(1, 1))
        check_unpacked_size(body, size_bytes)
    return size_bytes


def _batch_bytes(batch: _Table, buffers: memoryview) -> int:
    """Add up a batch's buffers as they will be unpacked. They may overlap; each one counts."""
    if sum(count for (count,) in batch.structs(4, "<Q")) > len(batch.vector(2, 16)):
        raise BadStream("a batch declares more buffers than it has")
    compressed = batch.table(3) is not None
    size_bytes = 0
    for offset, length in batch.structs(2, "<QQ"):
        if offset + length > len(buffers):
            raise BadStream("a buffer lies outside its message")
        # A compressed buffer starts with its real length, or with -1 if it was left as it is.
        declared = struct.unpack_from("<q", buffers, offset)[0] if compressed and length else 0
        size_bytes += max(length, declared)
    return size_bytes
