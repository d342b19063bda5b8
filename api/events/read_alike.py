"""The fast reader, for lines that share an outline with others, as a program's do.

Each outline is parsed once, and says which of a line's pieces is what. A line is left to
`read_each` if its outline is rare or no event's, or a value of it holds an escape or is unusual.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain

import numpy as np
import pyarrow as pa
from msgspec import UNSET, Struct

from api.events.cut import ODD, Cut, Pieces, cut_lines, read_pieces
from api.events.event import GROUPS, is_name, parse_lines
from api.events.fields import Fields
from api.events.garbage import Reasons
from api.events.lines import joined
from api.events.parsed import Parsed
from api.events.values import ABSENT, Values, number_names
from store.events.outline import MARK
from store.events.rows import BOOL, FLOAT, STRING, Indices, Mask, offsets_of, runs, wrap

LINES_MIN = 300  # for fewer, cutting costs more than it saves
TEXT_BYTES_MAX = 8 << 20  # the place of a piece takes more memory than its text
OUTLINE_BYTES_MAX = 8 << 10
LINES_FOR_EACH_OUTLINE = 4
_NOT_SENT = -1


class _Plan(Struct, frozen=True):
    """Which piece of a line each part of its event is."""

    outline: str
    piece_count: int
    members: tuple[int, int, int]  # event, time and nonce
    pieces: list[int]  # for each field, like the next two
    sources: list[int]
    names: list[str]


_NO_PLAN = _Plan("", -1, (_NOT_SENT,) * 3, [], [], [])


def read_alike(lines: Sequence[bytes]) -> tuple[Parsed, Mask] | None:
    """Read the lines that the mask marks. Give None unless that is most of them."""
    if len(lines) < LINES_MIN:
        return None
    text, offsets = joined(lines)
    if len(text) > TEXT_BYTES_MAX:
        return None
    cut = cut_lines(text, offsets)
    plans, chosen = _choose_plans(cut.outlines)
    # A zero byte that was sent looks like a mark, but has no piece.
    taken = np.array([plan.piece_count for plan in plans]).take(chosen) == np.diff(cut.firsts)
    if 2 * np.count_nonzero(taken) < len(lines) or (pieces := read_pieces(cut.pieces)) is None:
        return None
    taken[cut.firsts.searchsorted((pieces.kinds == ODD).nonzero()[0], "right") - 1] = False

    places = np.array([plan.members for plan in plans]).T.take(chosen, axis=1)
    event, time, nonce = np.where(
        places == _NOT_SENT, ABSENT, pieces.kinds.take(places + cut.firsts[:-1], mode="clip")
    )
    taken &= (event == STRING) & (time != BOOL) & (nonce != BOOL) & (nonce != FLOAT)
    if 2 * np.count_nonzero(taken) < len(lines):
        return None
    return _parsed(cut, pieces, plans, chosen, places, taken.nonzero()[0]), taken


def _choose_plans(outlines: pa.Array) -> tuple[list[_Plan], Indices]:
    """Give the plans of the commonest outlines, and each line's. The first stands for none."""
    encoded = outlines.dictionary_encode()
    codes = encoded.indices.to_numpy()
    counts = np.bincount(codes)
    common = (-counts).argsort(kind="stable")[: len(codes) // LINES_FOR_EACH_OUTLINE]
    common = common[counts.take(common) > 1]
    texts = encoded.dictionary.take(wrap(common, pa.int64())).to_pylist()
    plans, numbers = [_NO_PLAN], np.zeros(len(counts), np.int32)
    if 2 * counts.take(common).sum() >= len(codes):
        for code, text in zip(common.tolist(), texts, strict=True):
            if len(text) <= OUTLINE_BYTES_MAX and (plan := _plan(text[:-1])):
                numbers[code] = len(plans)
                plans.append(plan)
    return plans, numbers.take(codes)


@lru_cache(maxsize=1024)
def _plan(outline: bytes) -> _Plan | None:
    """Parse an outline with each mark's number in its place, as a string."""
    *parts, end = outline.split(MARK.encode())
    line = b"".join([*(b'%b"%d"' % (part, number) for number, part in enumerate(parts)), end])
    (event,), failed = parse_lines([line])
    groups = [(getattr(event, name), source) for name, source in GROUPS.items()]
    groups = [(group or {}, source) for group, source in groups if group is not UNSET]
    fields = [(value, source, name) for group, source in groups for name, value in group.items()]
    members = (event.event, event.time, event.nonce)
    values = [*(value for value in members if value is not UNSET), *(each[0] for each in fields)]
    names = [name for _, _, name in fields]
    # So every value is a mark, every mark is a value, and no repeated key hid another.
    if (
        failed
        or b"\\" in line
        or len(values) != len(parts)
        or set(values) != set(map(str, range(len(parts))))
        or line.count(b'"') != 4 * len(values) + 2 * len(groups)
        or len(set(filter(is_name, names))) < len(names)
    ):
        return None
    event_at, time_at, nonce_at = (
        _NOT_SENT if each is UNSET else int(str(each)) for each in members
    )
    pieces, sources = [int(each[0]) for each in fields], [each[1] for each in fields]
    return _Plan(
        outline.decode(), len(parts), (event_at, time_at, nonce_at), pieces, sources, names
    )


def _parsed(
    cut: Cut, pieces: Pieces, plans: list[_Plan], chosen: Indices, places: Indices, lines: Indices
) -> Parsed:
    chosen, firsts, raw = chosen.take(lines), cut.firsts.take(lines), cut.raw()
    event_places, time_places, nonce_places = places.take(lines, axis=1)
    events = pieces.values(firsts + event_places).texts.dictionary_encode()
    return Parsed(
        events.indices.to_numpy(),
        events.dictionary.to_pylist(),
        _fields(pieces, plans, chosen, firsts),
        _member(pieces, time_places, firsts),
        _member(pieces, nonce_places, firsts),
        None,
        Reasons(),
        cut.line_bytes.take(lines),
        raw if len(lines) == len(raw) else raw.take(wrap(lines, pa.int64())),
        chosen,
        [plan.outline for plan in plans],
    )


def _fields(pieces: Pieces, plans: list[_Plan], chosen: Indices, firsts: Indices) -> Fields:
    counts = np.array([len(plan.names) for plan in plans])
    lines, items = runs(offsets_of(counts).take(chosen), counts.take(chosen))
    places = np.fromiter(chain.from_iterable(plan.pieces for plan in plans), np.int64)
    sources = np.fromiter(chain.from_iterable(plan.sources for plan in plans), np.int8)
    codes, names = number_names(chain.from_iterable(plan.names for plan in plans), len(places))
    values = pieces.values(firsts.take(lines) + places.take(items))
    return Fields(lines, sources.take(items), codes.take(items), values, names)


def _member(pieces: Pieces, places: Indices, firsts: Indices) -> Values | None:
    sent = places != _NOT_SENT
    return pieces.values(firsts + places * sent, sent) if sent.any() else None
