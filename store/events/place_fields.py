"""Give every value of a parcel its column, as if the lines had come one at a time.

The work in Python is done once for each distinct use of a field, not once for each value.
"""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

import numpy as np
import pyarrow as pa
from msgspec import Struct

from store.events.rows import REFERENCE, Indices, Mask, owners, wrap
from store.events.view_columns import UNSETTLED, Use, ViewColumns

NO_VIEW = -1


class Placement(Struct, frozen=True):
    positions: Indices  # for each value; meaningless in lines that are crowded out or have no view
    crowded_out: Mask  # for each line: it would pass the cap on columns, and changed nothing
    reshaping: Mask  # for each line: it changed its view's schema


def place_fields(
    views: list[ViewColumns], line_views: Indices, lengths: Indices, items: pa.Array
) -> Placement:
    """Place the fields of lines, each of which goes to one of `views` or to NO_VIEW."""
    use_numbers, use_views, uses = _distinct_uses(line_views.repeat(lengths), items)

    def positions() -> Indices:
        found = [
            0 if view == NO_VIEW else views[view].position(use)
            for view, use in zip(use_views, uses, strict=True)
        ]
        return np.array(found, np.int16).take(use_numbers)

    placement = Placement(positions(), np.zeros(len(lengths), bool), np.zeros(len(lengths), bool))
    unsettled = (placement.positions == UNSETTLED).nonzero()[0]
    if len(unsettled):
        lines, numbers = owners(lengths)[unsettled], use_numbers[unsettled]
        for view, members in by_view(line_views[lines]):
            _settle(views[view], lines[members], numbers[members], uses, placement)
        placement.positions[:] = positions()
    return placement


def by_view(views: Indices) -> Iterator[tuple[int, Indices]]:
    """Yield each view that occurs, with the ascending indices at which it does."""
    order = views.astype(np.int16, copy=False).argsort(kind="stable")  # 16 bits sort by radix
    start = 0
    for view, count in enumerate(np.bincount(views - NO_VIEW).tolist(), NO_VIEW):
        if count and view != NO_VIEW:
            yield view, order[start : start + count]
        start += count


def _distinct_uses(item_views: Indices, items: pa.Array) -> tuple[Indices, list[int], list[Use]]:
    """Give the number of each item's use, and the view and the use that each number stands for."""
    names = items.field("name")
    keys = item_views.astype(np.int64) << 36
    keys |= names.indices.to_numpy().astype(np.int64) << 4
    keys |= items.field("kind").to_numpy() << 1 | (items.field("source").to_numpy() == REFERENCE)
    encoded = wrap(keys, pa.int64()).dictionary_encode()
    distinct = encoded.dictionary.to_numpy().tolist()
    fields = names.dictionary.to_pylist()
    uses = [(fields[key >> 4 & 0xFFFFFFFF], key >> 1 & 7, bool(key & 1)) for key in distinct]
    return encoded.indices.to_numpy(), [key >> 36 for key in distinct], uses


def _settle(
    view: ViewColumns, lines: Indices, numbers: Indices, uses: list[Use], placement: Placement
) -> None:
    """Admit a view's unsettled uses line by line. A line is admitted whole or not at all."""
    distinct, firsts, inverse = np.unique(numbers, return_index=True, return_inverse=True)
    if len(distinct) <= view.room:
        deciding = np.sort(firsts)  # no line can be turned away, so repeats decide nothing
    else:
        # A line that does not fit now never will: a column that it needs less is room lost.
        needy = np.array([view.needs_column(uses[number]) for number in distinct.tolist()])
        wanting, counts = np.unique(lines[needy[inverse]], return_counts=True)
        placement.crowded_out[wanting[counts > view.room]] = True
        deciding = (~placement.crowded_out[lines]).nonzero()[0]
    pairs = zip(lines[deciding].tolist(), numbers[deciding].tolist(), strict=True)
    for line, group in groupby(pairs, itemgetter(0)):
        wanted = [uses[number] for _, number in group]
        if sum(map(view.needs_column, wanted)) > view.room:
            placement.crowded_out[line] = True
        elif sum(map(view.admit, wanted)):
            placement.reshaping[line] = True
