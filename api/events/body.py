"""A request's body, and the lines that it holds."""

import re
from codecs import BOM_UTF8
from collections.abc import Sequence
from io import BytesIO
from itertools import islice, repeat

import msgspec
import numpy as np
from msgspec import Raw, Struct

from api.body import SMALL_BYTES
from api.events.event import UNREADABLE, skip_value
from api.events.lines import tidy_lines
from api.refusal import Refusal

_ARRAY_OF_EVENTS = re.compile(rb"\s*+\[(\s*+\]|[^{]*+\{)")  # empty, or with an object in it
_INDENTED_EVENT = re.compile(rb"\s*+\{[^\n]*+\s*+\S")  # an object, and more than one line
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))
_NESTING = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int16)
_decode_array = msgspec.json.Decoder(list[Raw]).decode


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


def split_lines(body: EventsBody) -> Sequence[bytes]:
    """Give the non-blank lines without their endings, or raise a 413.

    The events of a body that is one indented object, or one array, count as its lines.
    """
    data = body.data.removeprefix(BOM_UTF8)
    if _ARRAY_OF_EVENTS.match(data) and _is_one_value(data):
        if data.count(b",") >= body.rows_max:  # count before making an object of each item
            _check_count(_count_items(data), body.rows_max)
        lines = list(map(bytes, _decode_array(data)))
    elif _INDENTED_EVENT.match(data) and _is_one_value(data):
        lines = [data.strip()]
    elif len(data) > SMALL_BYTES and (tidy := tidy_lines(data, body.rows_max)):
        return tidy
    else:
        filled = islice(filter(bytes.strip, BytesIO(data)), body.rows_max + 1)
        lines = list(map(bytes.rstrip, filled, repeat(b"\r\n")))
    _check_count(len(lines), body.rows_max)
    return lines


def _check_count(line_count: int, rows_max: int) -> None:
    if line_count > rows_max:
        message = f"the body holds more than {rows_max:,} lines; send fewer in each request"
        raise Refusal(413, "too_many_rows", message)


def _is_one_value(data: bytes) -> bool:
    """Check syntax alone. For NDJSON this ends at the start of the second line."""
    try:
        skip_value(data)
    except UNREADABLE:
        return False
    return True


def _count_items(array: bytes) -> int:
    """Count the items of a well-formed array that has some, by the commas between them."""
    marks = array.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    codes = np.frombuffer(marks, np.uint8)
    codes = codes[~np.logical_xor.accumulate(codes == ord('"'))]  # outside strings
    depths = _NESTING[codes]
    depths.cumsum(out=depths)
    return 1 + int(np.count_nonzero((depths == 1) & (codes == ord(","))))
