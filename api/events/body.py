"""A request's body, and the lines that it holds."""

import re
from codecs import BOM_UTF8
from io import BytesIO
from itertools import islice, repeat

import msgspec
from msgspec import Raw, Struct

from api.events.event import UNREADABLE
from api.refusal import Refusal

_OPENING = re.compile(rb"\s*([\[{])")
_decode_array = msgspec.json.Decoder(list[Raw]).decode
_decode_any = msgspec.json.Decoder(Raw).decode


class EventsBody(Struct, frozen=True):
    data: bytes  # whole and uncompressed
    rows_max: int
    received_us: int
    may_delete: bool
    public_name: str | None  # the credential's name, if it is a public one
    ip: str | None
    track_ip: bool
    track_country: bool
    country_database: str | None


def split_lines(body: EventsBody) -> list[bytes]:
    """Give the non-blank lines without their endings. An event of a whole-body form is a line."""
    data = body.data.removeprefix(BOM_UTF8)
    lines = _as_one_document(data)
    if lines is None:
        filled = islice(filter(bytes.strip, BytesIO(data)), body.rows_max + 1)
        lines = list(map(bytes.rstrip, filled, repeat(b"\r\n")))
    if len(lines) > body.rows_max:
        message = f"the body holds more than {body.rows_max:,} lines; send fewer in each request"
        raise Refusal(413, "too_many_rows", message)
    return lines


def _as_one_document(data: bytes) -> list[bytes] | None:
    """Give the events of a body that is one object or one array. NDJSON fails at its second line."""
    opening = _OPENING.match(data)
    if opening is None:
        return None
    try:
        if opening[1] == b"{":
            _decode_any(data)
            return [data.strip()]
        items = list(map(bytes, _decode_array(data)))
    except UNREADABLE:
        return None
    return items if not items or any(item.startswith(b"{") for item in items) else None
