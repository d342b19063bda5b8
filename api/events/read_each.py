"""The reader for any lines: msgspec parses each, and a line that is no event gets its reason."""

from collections.abc import Callable
from itertools import chain, compress
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import UNSET

from api.events.event import GROUPS, Event, is_name, parse_lines
from api.events.fields import Fields
from api.events.garbage import Reasons, bad_name, explain_unparsed, huge_number, repeated_name
from api.events.parsed import Parsed
from api.events.repeats import check_repeats
from api.events.values import ABSENT, HUGE, OBJECT, Values, kinds_of, number_names, sort_values
from store.events.rows import STRING, Indices, Mask, offsets_of


def read_each(lines: list[bytes]) -> Parsed:
    events, unparsed = parse_lines(lines)
    reasons = Reasons({line: explain_unparsed(lines[line]) for line in unparsed})
    fields, group_lines = _flatten_fields(events)
    members = (
        _member([event.time for event in events]),
        _member([event.nonce for event in events]),
        _member([event.deleted for event in events]),
    )
    text, offsets = _join(lines)
    strings = _count_strings(len(lines), fields, group_lines, *members)
    check_repeats(lines, text, offsets, strings, reasons)
    _check_fields(fields, group_lines, reasons)
    return Parsed(
        *number_names([event.event for event in events], len(events)),
        fields,
        *members,
        reasons,
        offsets[1:] - offsets[:-1],
        _raw_column(lines, text, offsets, unparsed),
        np.zeros(len(lines), np.int32),
        [""],
    )


def _flatten_fields(events: list[Event]) -> tuple[Fields, Indices]:
    """Give the fields, and the line of each group that was sent, even as null or empty."""
    sent: list[list[Any]] = [
        [event.properties for event in events],
        [event.attrs for event in events],
        [event.references for event in events],
        [event.refs for event in events],
    ]
    unused = [UNSET] * len(events)
    columns = list(zip(GROUPS.values(), sent, strict=True))
    columns = [(source, column) for source, column in columns if column != unused] or columns[:1]
    width = len(columns)
    groups = unused * width  # line after line, so that the fields come out in that order too
    for offset, (_, column) in enumerate(columns):
        groups[offset::width] = column
    sources = np.array([source for source, _ in columns], np.int8)

    kinds = kinds_of(groups)
    filled: list[Any] = list(compress(groups, (kinds == OBJECT).tobytes()))
    lengths = np.fromiter(map(len, filled), np.int64, len(filled))
    lines, offsets = np.divmod((kinds == OBJECT).nonzero()[0], width)
    values = sort_values(list(chain.from_iterable(map(dict.values, filled))))
    codes, names = number_names(chain.from_iterable(filled), len(values.kinds))
    fields = Fields(
        lines.repeat(lengths), sources.take(offsets).repeat(lengths), codes, values, names
    )
    return fields, (kinds != ABSENT).nonzero()[0] // width


def _member(values: list[Any]) -> Values | None:
    """Sort the values of an optional member, unless no event has it."""
    return None if values == [UNSET] * len(values) else sort_values(values)


def _count_strings(
    line_count: int, fields: Fields, group_lines: Indices, *members: Values | None
) -> Indices:
    """Count the keys and string values of each parsed event."""
    weights = (fields.values.kinds == STRING).view(np.int8) + 1
    strings = np.bincount(fields.lines, weights, line_count).astype(np.int64)
    strings += np.bincount(group_lines, minlength=line_count) + 2  # "event" and its value
    for member in members:
        if member is not None:
            strings += member.kinds != ABSENT
            strings += member.kinds == STRING
    return strings


def _check_fields(fields: Fields, group_lines: Indices, reasons: Reasons) -> None:
    """Refuse lines for invalid names, huge integers, and names that two of their groups share."""

    def refuse(items: Mask | Indices, reason: Callable[[str], str]) -> None:
        culprits = zip(fields.lines[items].tolist(), fields.codes[items].tolist(), strict=True)
        for line, code in culprits:
            if line not in reasons:
                reasons[line] = reason(fields.names[code])

    valid = list(map(is_name, fields.names))
    if not all(valid):
        refuse(~np.array(valid).take(fields.codes), lambda name: bad_name("field", name))
    if (huge := fields.values.kinds == HUGE).any():
        refuse(huge, huge_number)
    if (group_lines[1:] == group_lines[:-1]).any():
        keys = fields.lines << 32 | fields.codes
        ranked = np.sort(keys)
        if len(twice := ranked[1:][ranked[1:] == ranked[:-1]]):
            refuse(np.isin(keys, twice), repeated_name)


def _join(lines: list[bytes]) -> tuple[bytes, Indices]:
    return b"".join(lines), offsets_of(np.fromiter(map(len, lines), np.int32, len(lines)))


def _raw_column(lines: list[bytes], text: bytes, offsets: Indices, unparsed: list[int]) -> pa.Array:
    """Spell bytes that are not UTF-8 as `\\xNN`. A line that parsed has none."""
    spelled = {line: lines[line].decode(errors="backslashreplace").encode() for line in unparsed}
    if any(spelling != lines[line] for line, spelling in spelled.items()):
        text, offsets = _join(list(map(spelled.get, range(len(lines)), lines)))
    return pa.StringArray.from_buffers(len(lines), pa.py_buffer(offsets), pa.py_buffer(text))
