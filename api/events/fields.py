"""The properties and references of all events in long form: one item for each value."""

import numpy as np
import pyarrow as pa
from msgspec import Struct

from api.events.values import NULL, Values, wrap_names
from store.events.rows import (
    SENT_FIELDS,
    STRING,
    TRACKED,
    Indices,
    Mask,
    offsets_of,
    runs,
    wrap,
    wrap_lists,
)


class Fields(Struct, frozen=True):
    """All but `names` have an item for each value, in the order of the lines."""

    lines: Indices
    sources: Indices
    codes: Indices  # into `names`
    values: Values
    names: list[str]

    def take(self, picks: Indices) -> "Fields":
        lines, sources, codes = (
            each.take(picks) for each in (self.lines, self.sources, self.codes)
        )
        return Fields(lines, sources, codes, self.values.take(picks), self.names)


def add_tracked(fields: Fields, tracked: list[dict[str, str | None]], senders: Indices) -> Fields:
    """Give each line its sender's tracked fields. Its own of the same name gets another name."""
    numbers = {name: code for code, name in enumerate(fields.names)}
    own_codes = fields.codes.copy()
    for name in sorted({name for added in tracked for name in added} & numbers.keys()):
        adding = np.array([name in added for added in tracked]).take(senders)
        clashing = (fields.codes == numbers[name]) & adding.take(fields.lines)
        own_codes[clashing] = numbers.setdefault(f"{name}__sent", len(numbers))

    codes = [numbers.setdefault(name, len(numbers)) for added in tracked for name in added]
    texts = pa.array([text for added in tracked for text in added.values()], pa.string())
    counts = np.array(list(map(len, tracked)))
    lines, picks = runs(offsets_of(counts).take(senders), counts.take(senders))

    def extended(own: Indices, more: Indices | int) -> Indices:
        return np.concatenate([own, np.broadcast_to(more, len(picks)).astype(own.dtype)])

    # An unknown country is a null string, which still adds its column.
    texts = pa.concat_arrays([fields.values.texts, texts.take(wrap(picks, pa.int64()))])
    both = Fields(
        extended(fields.lines, lines),
        extended(fields.sources, TRACKED),
        extended(own_codes, np.array(codes).take(picks)),
        Values(extended(fields.values.kinds, STRING), extended(fields.values.bits, 0), texts),
        list(numbers),
    )
    return both.take(both.lines.argsort(kind="stable"))


def pack_fields(fields: Fields, written: Mask) -> pa.Array:
    """Give each line's list of fields. Only written lines have any, and sent nulls are left out."""
    kept = fields.values.kinds != NULL
    if not written.all():
        kept &= written.take(fields.lines)
    if not kept.all():
        fields = fields.take(kept.nonzero()[0])
    items = [
        wrap_names(fields.codes, fields.names),
        wrap(fields.sources, pa.int8()),
        wrap(fields.values.kinds, pa.int8()),
        wrap(fields.values.bits, pa.int64()),
        fields.values.texts,
    ]
    return wrap_lists(np.bincount(fields.lines, minlength=len(written)), items, SENT_FIELDS)
