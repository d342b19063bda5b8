"""Why a line is garbage, in words that tell the sender what to change."""

import json
import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections import Counter
from typing import Any

import msgspec
from msgspec import Raw

from api.events.event import GROUPS, NAME_LENGTH_MAX, UNREADABLE, Event, Scalar, skip_value
from store.events.rows import Mask

BAD_TIME = (
    '"time" must be Unix seconds (not milliseconds) or ISO 8601 such as "2027-01-04T09:30:00Z", '
    "in the years 1 to 9999"
)
BAD_NONCE = '"nonce" must be a string, or an integer that fits in 64 signed bits'
DELETION_WITHOUT_NONCE = '"deleted" needs the "nonce" of the event to remove; add it'
DELETION_FORBIDDEN = '"deleted" needs a credential that has the "delete" operation; use one'

_MEMBERS = {
    "event": (str, '"event" must be a string that names the event, such as "page_view"'),
    "time": (str | int | float | None, BAD_TIME),
    "nonce": (str | int | None, BAD_NONCE),
    "deleted": (bool | None, '"deleted" must be true or false'),
}
_ONE_PER_LINE = "send one JSON object on each line"
# Any escape. Group 1 is a surrogate that is not part of a pair.
_ESCAPE = re.compile(rb"\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f]..)|.)", re.IGNORECASE)
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
_decode_members = msgspec.json.Decoder(dict[str, Raw]).decode


class Reasons(dict[int, str]):
    """The garbage lines by number. A line keeps the first reason that it is given."""

    def add(self, lines: Mask, reason: str) -> None:
        """Give one reason to every line that a mask marks."""
        for line in lines.nonzero()[0].tolist():
            self.setdefault(line, reason)


def bad_name(what: str, name: str) -> str:
    return (
        f"invalid {what} name {_quoted(name)}; use up to {NAME_LENGTH_MAX} lower-case letters and "
        'digits, starting with a letter, with single underscores between words, as in "page_view"'
    )


def repeated_name(name: str) -> str:
    return f"the name {_quoted(name)} occurs twice in this event; send it once"


def huge_number(field: str) -> str:
    return f"the number in {_quoted(field)} does not fit in 64 bits; send it as a string"


def explain_repeat(line: bytes) -> str:
    """Name a key that one of the objects of a well-formed event repeats."""
    repeated: list[str] = []

    def note(pairs: list[tuple[str, object]]) -> None:
        repeated.extend(key for key, count in Counter(key for key, _ in pairs).items() if count > 1)

    json.loads(line.decode(), object_pairs_hook=note, parse_int=str)
    return repeated_name(repeated[0])


def explain_unparsed(line: bytes) -> str:
    """Say what keeps a line from being an Event."""
    if line.startswith(BOM_UTF8):
        return "the line starts with a byte order mark; remove it when joining files"
    if line.startswith((BOM_UTF16_LE, BOM_UTF16_BE, b"\0", b"{\0")):
        return "the line is UTF-16, or starts with a zero byte; encode events as UTF-8"
    try:
        line.decode()
        if not line.lstrip().startswith(b"{"):
            skip_value(line)
            return f"the line is JSON but not an object; {_ONE_PER_LINE}"
        return _explain_members(_decode_members(line))
    except UnicodeDecodeError as error:
        return f"byte {error.start} of the line is not UTF-8; encode events as UTF-8"
    except RecursionError:
        return "the line is nested too deeply; send an object whose fields are plain values"
    except msgspec.DecodeError as error:
        if any(escape[1] for escape in _ESCAPE.finditer(line)):
            return "a string holds half of a surrogate pair; cut text only between characters"
        if b"}\r{" in line:
            return "events are parted by a lone carriage return; end lines with LF or CRLF"
        outside_strings = _STRING.sub(b"", line)
        if b"NaN" in outside_strings or b"Infinity" in outside_strings:
            return "malformed JSON: it has no NaN or Infinity; send null or a string"
        if b"}{" in outside_strings:
            return f"events run together; {_ONE_PER_LINE} (with curl, use --data-binary, not -d)"
        return f"malformed JSON ({str(error).removeprefix('JSON is malformed: ')}); {_ONE_PER_LINE}"


def _explain_members(members: dict[str, Raw]) -> str:
    if "event" not in members:
        return 'no "event"; add the name of the event, as in {"event": "page_view"}'
    for key, value in members.items():
        if key in _MEMBERS:
            type_, reason = _MEMBERS[key]
            if not _fits(value, type_):
                return reason
        elif key not in GROUPS:
            known = ", ".join(Event.__struct_fields__)
            advice = f'move it into "properties", or use one of {known}'
            return f"unknown top-level field {_quoted(key)}; {advice}"
        elif problem := _explain_group(key, value):
            return problem
    # All that is left is fine, so the fault was in a value that a repeat of its name hid.
    return "a name occurs twice in this event; send it once"


def _explain_group(key: str, group: Raw) -> str | None:
    text = bytes(group)
    if not text.startswith(b"{"):
        return None if text == b"null" else f'"{key}" must be an object of names and values'
    for field, value in _decode_members(text).items():
        opening = memoryview(value)[0]
        if opening in b"{[":
            found = "an object" if opening in b"{" else "an array"
            return (
                f"the value of {_quoted(field)} is {found}; send a string, number, bool or null: "
                "flatten it into several fields, or encode it as a string"
            )
        if opening in b"-0123456789" and not _fits(value, Scalar):
            return huge_number(field)
    return None


def _fits(value: Raw, type_: Any) -> bool:
    try:
        msgspec.json.decode(value, type=type_)
    except UNREADABLE:
        return False
    return True


def _quoted(name: str) -> str:
    shown = name if len(name) <= NAME_LENGTH_MAX else f"{name[:40]}..."
    return json.dumps(shown, ensure_ascii=False)
