"""Decode the bodies that waited together into one table, in the layout of store.events.rows.

Each step works on one member of all the events at once. A line's verdict depends on nothing but
the line and its own request.
"""

from collections.abc import Sequence
from itertools import chain, compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from api.events import garbage
from api.events.body import EventsBody, split_lines
from api.events.event import is_name
from api.events.fields import add_tracked, pack_fields
from api.events.garbage import Reasons
from api.events.identity import hash_identities, owner_tag
from api.events.parsed import Parsed
from api.events.read_alike import LINES_MIN, read_alike
from api.events.read_each import read_each
from api.events.times import read_times
from api.events.tracking import tracked_fields
from api.events.values import HUGE, NULL, Values, number_names, wrap_names
from api.refusal import Refusal
from store.events.rows import (
    DELETE,
    GARBAGE,
    LAYOUT,
    STRING,
    WRITE,
    WRITE_ONCE,
    Indices,
    Mask,
    owners,
    wrap,
)
from store.schema import TIMESTAMP

Tracked = list[dict[str, str | None]]  # for each body, the fields that the server adds

# Bounds the Python objects alive at once, and how long one call into C holds the interpreter.
BLOCK_LINES = 1 << 14
BLOCK_BYTES = 2 << 20


def decode_events(hash_seed: int, bodies: list[EventsBody]) -> tuple[pa.Table, list[int | Refusal]]:
    """Give a row for each non-blank line of the accepted bodies, and a verdict for each body.

    A verdict is the body's number of lines, or its refusal. A bad line is a row like any other.
    """
    verdicts: list[int | Refusal] = []
    accepted, split = [], []
    tracked: Tracked = []
    for body in bodies:
        try:
            own_lines, added = split_lines(body), tracked_fields(body)
        except Refusal as refusal:
            verdicts.append(refusal)
            continue
        verdicts.append(len(own_lines))
        accepted.append(body)
        split.append(own_lines)
        tracked.append(added)
    lines = split[0] if len(split) == 1 else list(chain.from_iterable(split))
    if not lines:
        return LAYOUT.empty_table(), verdicts
    senders = owners(np.array(list(map(len, split))))
    size_bytes = sum(len(body.data) for body in accepted)
    step = min(BLOCK_LINES, max(LINES_MIN, len(lines) * BLOCK_BYTES // size_bytes))
    blocks = [slice(start, start + step) for start in range(0, len(lines), step)]
    batches = [_decode(hash_seed, lines[at], accepted, senders[at], tracked) for at in blocks]
    return pa.Table.from_batches(batches), verdicts


def _decode(
    seed: int,
    lines: Sequence[bytes],
    bodies: list[EventsBody],
    senders: Indices,  # for each line, the index of its body
    tracked: Tracked,
) -> pa.RecordBatch:
    if (alike := read_alike(lines)) is None:
        return _judge(seed, read_each(list(lines)), lines, bodies, senders, tracked)
    parsed, taken = alike
    if taken.all():
        return _judge(seed, parsed, lines, bodies, senders, tracked)
    common, odd = (list(compress(lines, mask.tobytes())) for mask in (taken, ~taken))
    both = [
        _judge(seed, parsed, common, bodies, senders[taken], tracked),
        _judge(seed, read_each(odd), odd, bodies, senders[~taken], tracked),
    ]
    places = np.where(taken, taken.cumsum(), len(common) + (~taken).cumsum()) - 1
    return pa.concat_batches(both).take(wrap(places, pa.int64()))


def _judge(
    seed: int,
    parsed: Parsed,
    lines: Sequence[bytes],
    bodies: list[EventsBody],
    senders: Indices,
    tracked: Tracked,
) -> pa.RecordBatch:
    reasons, nonces = parsed.reasons, parsed.nonces
    _check_names(parsed)
    fields = add_tracked(parsed.fields, tracked, senders) if any(tracked) else parsed.fields

    received_us = np.array([body.received_us for body in bodies], np.int64).take(senders)
    times_us, timed = _read_times(parsed.times, received_us, reasons)
    identified = _was_sent(nonces, len(lines))
    if nonces is not None:
        reasons.add(nonces.kinds == HUGE, garbage.BAD_NONCE)
    actions = _read_actions(parsed.deletions, identified, bodies, senders, reasons)
    actions[list(reasons)] = GARBAGE
    identified &= actions != GARBAGE

    columns = [
        wrap(actions, pa.int8()),
        wrap_names(parsed.event_codes, parsed.event_names),
        wrap(times_us, TIMESTAMP),
        wrap(received_us, TIMESTAMP),
        *_identify(seed, nonces, identified, times_us, timed, bodies, senders),
        wrap(parsed.line_bytes, pa.int32()),
        *_raw_columns(parsed, lines, actions == GARBAGE),
        _errors(reasons, len(lines)),
        pack_fields(fields, actions < DELETE),
    ]
    return pa.RecordBatch.from_arrays(columns, schema=LAYOUT)


def _was_sent(member: Values | None, line_count: int) -> Mask:
    return np.zeros(line_count, bool) if member is None else member.kinds < NULL


def _check_names(parsed: Parsed) -> None:
    codes, names = parsed.event_codes, parsed.event_names
    valid = list(map(is_name, names))
    if not all(valid):
        for line in (~np.array(valid)).take(codes).nonzero()[0].tolist():
            parsed.reasons.setdefault(line, garbage.bad_name("event", names[codes[line]]))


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
    numbers = wrap(nonces.bits, pa.int64(), identified & (nonces.kinds != STRING))
    texts = pc.if_else(identified & (nonces.kinds == STRING), nonces.texts, numbers.cast("string"))
    sent = texts.drop_null().to_pylist()
    tags = np.array([owner_tag(body.public_name) for body in bodies], object)
    moments = np.full(len(senders), "", object)
    moments[timed] = times_us[timed]
    identities = np.zeros(len(senders), "V16")
    identities[identified] = hash_identities(
        seed, tags.take(senders[identified]).tolist(), moments[identified].tolist(), sent
    )
    return texts, wrap(identities, pa.binary(16), identified)


def _raw_columns(
    parsed: Parsed, lines: Sequence[bytes], is_garbage: Mask
) -> tuple[pa.Array, pa.Array]:
    """Give garbage lines whole, so that the writer need not put them together."""
    raw, codes = parsed.raw, parsed.outline_codes
    if (cut := is_garbage & (codes != 0)).any():
        whole = pa.array([lines[line] for line in cut.nonzero()[0].tolist()], pa.string())
        raw, codes = pc.replace_with_mask(raw, cut, whole), codes * ~cut
    return raw, wrap_names(codes, parsed.outlines)


def _errors(reasons: Reasons, line_count: int) -> pa.Array:
    codes = np.zeros(line_count, np.int32)
    numbers, texts = number_names(["", *reasons.values()], len(reasons) + 1)
    codes[list(reasons)] = numbers[1:]
    return wrap_names(codes, texts)
