"""Flatten the properties and references of all events into long form: one item for each value."""

from collections.abc import Callable
from itertools import chain, compress
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import UNSET, Struct

from api.events.event import Event, is_name
from api.events.garbage import Reasons, bad_name, huge_number, repeated_name
from api.events.values import (
    ABSENT,
    HUGE,
    NULL,
    OBJECT,
    Values,
    kinds_of,
    number_names,
    sort_values,
    wrap_names,
)
from store.events.rows import (
    PROPERTY,
    REFERENCE,
    SENT_FIELDS,
    STRING,
    TRACKED,
    Indices,
    Mask,
    wrap,
    wrap_lists,
)


class Fields(Struct, frozen=True):
    """All but `names` and `group_lines` have an item for each value, in the order of the lines."""

    lines: Indices
    sources: Indices
    codes: Indices  # into `names`
    values: Values
    names: list[str]
    group_lines: Indices  # the line of each group that was sent, even as null or empty


def flatten_fields(events: list[Event], tracked: list[dict[str, str | None]]) -> Fields:
    """`tracked` has, for each line, the fields that the server adds to it."""
    columns: list[tuple[int, list[Any]]] = [
        (PROPERTY, [event.properties for event in events]),
        (PROPERTY, [event.attrs for event in events]),
        (REFERENCE, [event.references for event in events]),
        (REFERENCE, [event.refs for event in events]),
    ]
    unused = [UNSET] * len(events)
    columns = [(source, column) for source, column in columns if column != unused] or columns[:1]
    if any(tracked):
        columns.append((TRACKED, tracked))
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
    group_lines = ((kinds != ABSENT).reshape(-1, width) & (sources != TRACKED)).nonzero()[0]
    item_sources = sources.take(offsets).repeat(lengths)
    return Fields(lines.repeat(lengths), item_sources, codes, values, names, group_lines)


def check_fields(fields: Fields, reasons: Reasons) -> None:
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
    if (fields.group_lines[1:] == fields.group_lines[:-1]).any():
        keys = fields.lines << 32 | fields.codes
        ranked = np.sort(keys[fields.sources != TRACKED])
        if len(twice := ranked[1:][ranked[1:] == ranked[:-1]]):
            refuse(np.isin(keys, twice) & (fields.sources != TRACKED), repeated_name)


def pack_fields(fields: Fields, written: Mask) -> pa.Array:
    """Give each line's list of fields. Only written lines have any, and sent nulls are left out."""
    lines, sources, codes, names = fields.lines, fields.sources, fields.codes, fields.names
    objects, kinds, bits = fields.values.objects, fields.values.kinds, fields.values.bits
    if (tracked := sources == TRACKED).any():
        kinds = np.where(tracked, np.int8(STRING), kinds)  # an unknown country still adds a column
        codes, names = _make_way(fields, tracked, len(written))
    kept = written.take(lines) & (kinds != NULL)
    if not kept.all():
        lines, sources, codes = lines[kept], sources[kept], codes[kept]
        objects, kinds, bits = objects[kept], kinds[kept], bits[kept]
    items = [
        wrap_names(codes, names),
        wrap(sources, pa.int8()),
        wrap(kinds, pa.int8()),
        wrap(bits, pa.int64()),
        pa.array(objects, pa.string(), mask=kinds != STRING),
    ]
    return wrap_lists(np.bincount(lines, minlength=len(written)), items, SENT_FIELDS)


def _make_way(fields: Fields, tracked: Mask, line_count: int) -> tuple[Indices, list[str]]:
    """Rename an event's own field where the server adds one of the same name."""
    codes, names = fields.codes.copy(), fields.names.copy()
    for code in np.bincount(codes[tracked]).nonzero()[0].tolist():
        named = fields.codes == code
        added = np.zeros(line_count, bool)
        added[fields.lines[named & tracked]] = True
        renamed = f"{names[code]}__sent"
        if renamed not in names:  # a garbage line may have brought it
            names.append(renamed)
        codes[named & ~tracked & added.take(fields.lines)] = names.index(renamed)
    return codes, names
