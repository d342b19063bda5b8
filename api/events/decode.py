"""Decode the bodies that waited together into one table, in the layout of store.event_rows.

Each step works on one member of all the events at once. A line's verdict depends on nothing but
the line and its own request.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import UNSET

from api.events import garbage
from api.events.body import EventsBody, split_lines
from api.events.event import Event, is_name, parse_lines
from api.events.fields import Fields, check_fields, flatten_fields, pack_fields
from api.events.garbage import Reasons
from api.events.identity import hash_identities, owner_tag
from api.events.repeats import check_repeats
from api.events.times import read_times
from api.events.tracking import tracked_fields
from api.events.values import ABSENT, HUGE, NULL, Values, number_names, sort_values, wrap_names
from api.refusal import Refusal
from store.events.rows import (
    DELETE,
    GARBAGE,
    LAYOUT,
    STRING,
    TRACKED,
    WRITE,
    WRITE_ONCE,
    Indices,
    Mask,
    offsets_of,
    owners,
    wrap,
)
from store.schema import TIMESTAMP

# Bounds the Python objects alive at once, and how long one call into C holds the interpreter.
BLOCK_LINES = 1 << 14


def decode_events(hash_seed: int, bodies: list[EventsBody]) -> tuple[pa.Table, list[int | Refusal]]:
    """Give a row for each non-blank line of the accepted bodies, and a verdict for each body.

    A verdict is the body's number of lines, or its refusal. A bad line is a row like any other.
    """
    verdicts: list[int | Refusal] = []
    accepted, counts = [], []
    lines: list[bytes] = []
    tracked: list[dict[str, str | None]] = []
    for body in bodies:
        try:
            own_lines, added = split_lines(body), tracked_fields(body)
        except Refusal as refusal:
            verdicts.append(refusal)
            continue
        verdicts.append(len(own_lines))
        accepted.append(body)
        counts.append(len(own_lines))
        lines += own_lines
        tracked += [added] * len(own_lines)
    if not lines:
        return LAYOUT.empty_table(), verdicts
    senders = owners(np.array(counts))
    blocks = [slice(start, start + BLOCK_LINES) for start in range(0, len(lines), BLOCK_LINES)]
    batches = [_decode(hash_seed, lines[at], accepted, senders[at], tracked[at]) for at in blocks]
    return pa.Table.from_batches(batches), verdicts


def _decode(
    seed: int,
    lines: list[bytes],
    bodies: list[EventsBody],
    senders: Indices,  # for each line, the index of its body
    tracked: list[dict[str, str | None]],
) -> pa.RecordBatch:
    events, unparsed = parse_lines(lines)
    reasons = Reasons({line: garbage.explain_unparsed(lines[line]) for line in unparsed})
    fields = flatten_fields(events, tracked)
    times = _member([event.time for event in events])
    nonces = _member([event.nonce for event in events])
    deletions = _member([event.deleted for event in events])

    text, offsets = _join(lines)
    strings = _count_strings(len(lines), fields, times, nonces, deletions)
    check_repeats(lines, text, offsets, strings, reasons)
    names = _read_names(events, reasons)
    check_fields(fields, reasons)

    received_us = np.array([body.received_us for body in bodies], np.int64).take(senders)
    times_us, timed = _read_times(times, received_us, reasons)
    identified = _was_sent(nonces, len(lines))
    if nonces is not None:
        reasons.add(nonces.kinds == HUGE, garbage.BAD_NONCE)
    actions = _read_actions(deletions, identified, bodies, senders, reasons)
    actions[list(reasons)] = GARBAGE
    identified &= actions != GARBAGE

    columns = [
        wrap(actions, pa.int8()),
        names,
        wrap(times_us, TIMESTAMP),
        wrap(received_us, TIMESTAMP),
        *_identify(seed, nonces, identified, times_us, timed, bodies, senders),
        wrap(offsets[1:] - offsets[:-1], pa.int32()),
        _raw_column(lines, text, offsets, unparsed),
        _errors(reasons, len(lines)),
        pack_fields(fields, actions < DELETE),
    ]
    return pa.RecordBatch.from_arrays(columns, schema=LAYOUT)


def _member(values: list[Any]) -> Values | None:
    """Sort the values of an optional member, unless no event has it."""
    return None if values == [UNSET] * len(values) else sort_values(values)


def _was_sent(member: Values | None, line_count: int) -> Mask:
    return np.zeros(line_count, bool) if member is None else member.kinds < NULL


def _count_strings(line_count: int, fields: Fields, *members: Values | None) -> Indices:
    """Count the keys and string values of each parsed event."""
    weights = (fields.values.kinds == STRING).view(np.int8) + 1
    weights *= fields.sources != TRACKED
    strings = np.bincount(fields.lines, weights, line_count).astype(np.int64)
    strings += np.bincount(fields.group_lines, minlength=line_count) + 2  # "event" and its value
    for member in members:
        if member is not None:
            strings += member.kinds != ABSENT
            strings += member.kinds == STRING
    return strings


def _read_names(events: list[Event], reasons: Reasons) -> pa.Array:
    codes, names = number_names([event.event for event in events], len(events))
    valid = list(map(is_name, names))
    if not all(valid):
        for line in (~np.array(valid)).take(codes).nonzero()[0].tolist():
            reasons.setdefault(line, garbage.bad_name("event", events[line].event))
    return wrap_names(codes, names)


def _read_times(
    times: Values | None, received_us: Indices, reasons: Reasons
) -> tuple[Indices, Mask]:
    """Give each event's time, and whether it came with one."""
    timed = _was_sent(times, len(received_us))
    if times is None:
        return received_us, timed
    times_us, valid = read_times(times)
    reasons.add(timed & ~valid, garbage.BAD_TIME)
    return np.where(valid, times_us, received_us), timed


def _read_actions(
    deletions: Values | None,
    identified: Mask,
    bodies: list[EventsBody],
    senders: Indices,
    reasons: Reasons,
) -> Indices:
    writes = [WRITE if body.public_name is None else WRITE_ONCE for body in bodies]
    actions: Indices = np.array(writes, np.int8).take(senders)
    if deletions is not None:
        deleting = deletions.bits != 0
        allowed = np.array([body.may_delete and body.public_name is None for body in bodies])
        reasons.add(deleting & ~identified, garbage.DELETION_WITHOUT_NONCE)
        reasons.add(deleting & ~allowed.take(senders), garbage.DELETION_FORBIDDEN)
        actions[deleting] = DELETE
    return actions


def _identify(
    seed: int,
    nonces: Values | None,
    identified: Mask,
    times_us: Indices,
    timed: Mask,
    bodies: list[EventsBody],
    senders: Indices,
) -> tuple[pa.Array, pa.Array]:
    """Give each line's nonce as text, and its identity."""
    if nonces is None:
        return pa.nulls(len(senders), pa.string()), pa.nulls(len(senders), pa.binary(16))
    texts = np.full(len(senders), None)
    sent = list(map(str, nonces.objects[identified].tolist()))
    texts[identified] = np.fromiter(sent, object, len(sent))
    tags = np.array([owner_tag(body.public_name) for body in bodies], object)
    moments = np.full(len(senders), "", object)
    moments[timed] = times_us[timed]
    identities = np.zeros(len(senders), "V16")
    identities[identified] = hash_identities(
        seed, tags.take(senders[identified]).tolist(), moments[identified].tolist(), sent
    )
    return pa.array(texts, pa.string()), wrap(identities, pa.binary(16), identified)


def _join(lines: list[bytes]) -> tuple[bytes, Indices]:
    return b"".join(lines), offsets_of(np.fromiter(map(len, lines), np.int32, len(lines)))


def _raw_column(lines: list[bytes], text: bytes, offsets: Indices, unparsed: list[int]) -> pa.Array:
    """Spell bytes that are not UTF-8 as `\\xNN`. A line that parsed has none."""
    spelled = {line: lines[line].decode(errors="backslashreplace").encode() for line in unparsed}
    if any(spelling != lines[line] for line, spelling in spelled.items()):
        text, offsets = _join(list(map(spelled.get, range(len(lines)), lines)))
    return pa.StringArray.from_buffers(len(lines), pa.py_buffer(offsets), pa.py_buffer(text))


def _errors(reasons: Reasons, line_count: int) -> pa.Array:
    codes = np.zeros(line_count, np.int32)
    numbers, texts = number_names(["", *reasons.values()], len(reasons) + 1)
    codes[list(reasons)] = numbers[1:]
    return wrap_names(codes, texts)
