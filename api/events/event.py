"""The shape of one event, and the parsing of lines into it."""

import re

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType

from store.events.rows import PROPERTY, REFERENCE

Scalar = str | int | float | bool | None
Group = dict[str, Scalar] | UnsetType | None

GROUPS = {"properties": PROPERTY, "attrs": PROPERTY, "references": REFERENCE, "refs": REFERENCE}
NAME_LENGTH_MAX = 128
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

_NAME = re.compile(r"[a-z][a-z0-9]*(?:_[a-z0-9]+)*")


class Event(Struct, forbid_unknown_fields=True, gc=False):
    """A null member means the same as an absent one, but only UNSET shows that none was sent."""

    event: str
    properties: Group = UNSET
    attrs: Group = UNSET
    references: Group = UNSET
    refs: Group = UNSET
    time: str | int | float | UnsetType | None = UNSET
    nonce: str | int | UnsetType | None = UNSET
    deleted: bool | UnsetType | None = UNSET


_decode_event = msgspec.json.Decoder(Event).decode
skip_value = msgspec.json.Decoder(Raw).decode  # checks syntax, and builds nothing


def parse_lines(lines: list[bytes]) -> tuple[list[Event], list[int]]:
    """Give an event for each line, and the numbers of the lines for which it is only a filler."""
    events: list[Event] = []
    failed = []
    filler = Event("filler")
    parsed = map(_decode_event, lines)
    while len(events) < len(lines):
        try:
            events.extend(parsed)  # keeps what came before a failure, and resumes after it
        except UNREADABLE:
            failed.append(len(events))
            events.append(filler)
    return events, failed


def is_name(name: str) -> bool:
    return len(name) <= NAME_LENGTH_MAX and _NAME.fullmatch(name) is not None
