"""Decide what lines with a nonce do to one view, and keep the view's index current.

Of the lines that share an identity, the last decides. Public identities never meet the others,
and among them the first event stays.
"""

import numpy as np
from msgspec import Struct

from store.events.rows import DELETE, WRITE_ONCE, Indices, Mask
from store.write.head import Head
from store.write.key_index import NO_ROW, Hashes


class NonceEffect(Struct, frozen=True):
    kept: Mask  # for each line: it becomes a row
    removed_ids: Indices
    removed_bytes: int


def stage_nonces(
    head: Head, identified: Mask, identities: Hashes, actions: Indices, line_bytes: Indices
) -> NonceEffect:
    """Take all of a parcel's lines for a view, in order. Those kept get the view's next ids."""
    index = head.index
    lines = identified.nonzero()[0]
    entries = index.locate(identities.take(lines, axis=0), add=True)
    once = actions[lines] == WRITE_ONCE

    # Rank the lines so that, in each entry, the one that decides is the highest.
    ranks = np.where(once, -lines, lines)
    distinct, groups = np.unique(entries, return_inverse=True)
    best = np.full(len(distinct), -len(identified))
    np.maximum.at(best, groups, ranks)
    stored = index.row_ids[entries] != NO_ROW
    deciding = (ranks == best[groups]) & ~(once & stored)
    lines, entries, stored = lines[deciding], entries[deciding], stored[deciding]

    removed_ids = index.row_ids[entries[stored]]
    removed_bytes = int(index.values[entries[stored], 0].sum())
    writes = actions[lines] != DELETE
    kept = ~identified
    kept[lines] = writes
    index.row_ids[entries] = np.where(writes, head.next_row_id + kept.cumsum()[lines] - 1, NO_ROW)
    index.values[entries, 0] = line_bytes[lines]
    index.tidy(len(lines) - int(writes.sum()))
    return NonceEffect(kept, removed_ids, removed_bytes)
