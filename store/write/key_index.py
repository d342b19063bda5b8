"""Which row holds each key: a hash table in numpy arrays, worked a batch at a time.

An entry is 40 bytes in three dense arrays, and costs another 8 to 16 in the slots that point to
them. A removed key keeps its entry, with no row, until `tidy`. Nothing here is stored: the writer
builds it from the segments when it starts.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]  # shape (n, 2): 128 bits each
Positions = NDArray[np.int64]

NO_ROW = -1
_FREE = 0  # entry 0 is never used, so that zeroed memory is an empty table
_STEP = 1 << 18  # keys worked on at once, which bounds temporary arrays


def as_hashes(column: pa.ChunkedArray) -> Hashes:
    """View a column of 16-byte values without nulls."""
    array = column.combine_chunks() if column.num_chunks != 1 else column.chunk(0)
    if len(array) == 0:
        return np.empty((0, 2), np.uint64)
    words = np.frombuffer(array.buffers()[1], np.uint64, 2 * len(array), 16 * array.offset)
    return words.reshape(-1, 2)


def differ(left: Hashes, right: Hashes) -> NDArray[np.bool_]:
    unequal: NDArray[np.bool_] = (left[:, 0] != right[:, 0]) | (left[:, 1] != right[:, 1])
    return unequal


class KeyIndex:
    """Callers read and write `row_ids` and `values` at the entries that `locate` gives.

    Entries and both arrays stay valid until the next `locate` or `tidy`.
    """

    def __init__(self, expected_keys: int = 0) -> None:
        self._size = 1
        self._keys: Hashes = np.zeros((1, 2), np.uint64)
        self.row_ids: Positions = np.full(1, NO_ROW)
        self.values: Hashes = np.zeros((1, 2), np.uint64)  # a row's hash, or an event's size
        self._slots = np.zeros(0, np.uint32)
        self._removed = 0
        self._make_room(expected_keys)

    def locate(self, keys: Hashes, *, add: bool) -> Positions:
        """Give each key's entry; equal keys share one.

        An unknown key has the row id NO_ROW. Unless `add`, all such keys share one entry, to which
        nothing else may be written.
        """
        if len(keys) > _STEP:
            steps = range(0, len(keys), _STEP)
            return np.concatenate([self.locate(keys[at : at + _STEP], add=add) for at in steps])
        entries = self._find(keys)
        if add and not entries.all():
            unknown = np.flatnonzero(entries == _FREE)
            entries[unknown] = self._add(keys.take(unknown, axis=0))
        return entries

    def live_entries(self) -> Positions:
        return np.flatnonzero(self.row_ids[: self._size] != NO_ROW)

    def remove(self, entries: Positions) -> Positions:
        """Take the rows from some entries, tidy, and give the row ids that they had."""
        row_ids = self.row_ids[entries]
        self.row_ids[entries] = NO_ROW
        self.tidy(len(entries))
        return row_ids

    def tidy(self, removed: int) -> None:
        """Note that this many entries lost their row, and free them once they are the majority."""
        self._removed += removed
        if self._removed > max(self._size // 2, 1024):
            kept = np.concatenate([[_FREE], self.live_entries()])
            self._keys = self._keys.take(kept, axis=0)
            self.values = self.values.take(kept, axis=0)
            self.row_ids = self.row_ids[kept]
            self._size, self._removed = len(kept), 0
            self._slots = np.zeros(0, np.uint32)
            self._make_room(0)

    def _home(self, keys: Hashes) -> Positions:
        return keys[:, 0].view(np.int64) & (len(self._slots) - 1)

    def _find(self, keys: Hashes) -> Positions:
        slots = self._home(keys)
        entries = found = self._slots.take(slots).astype(np.int64)
        pending = None
        while True:
            other = np.flatnonzero(differ(self._keys.take(found, axis=0), keys) & (found != _FREE))
            if len(other) == 0:
                return entries
            pending = other if pending is None else pending[other]
            keys = keys.take(other, axis=0)
            slots = (slots[other] + 1) & (len(self._slots) - 1)
            entries[pending] = found = self._slots.take(slots).astype(np.int64)

    def _add(self, keys: Hashes) -> Positions:
        self._make_room(len(keys))
        first = self._size
        self._size += len(keys)
        self._keys[first : self._size] = keys
        self.row_ids[first : self._size] = NO_ROW
        entries = self._place(first, self._size)
        won = entries == np.arange(first, self._size)
        if won.all():
            return entries
        # A key came more than once. Take the claims back, and add each key once.
        distinct = keys[won]
        self._slots[self._slots_of(distinct, entries[won])] = _FREE
        self._size = first
        ranks: Positions = np.cumsum(won) - 1
        return self._add(distinct).take(ranks[entries - first])

    def _slots_of(self, keys: Hashes, entries: Positions) -> Positions:
        slots = self._home(keys)
        pending = np.arange(len(keys))
        while len(pending := pending[self._slots[slots[pending]] != entries[pending]]):
            slots[pending] = (slots[pending] + 1) & (len(self._slots) - 1)
        return slots

    def _place(self, start: int, stop: int) -> Positions:
        """Give a range of entries their slots, and return the entry now found for each key."""
        keys = self._keys[start:stop]
        slots = self._home(keys)
        pending = np.arange(stop - start)
        entries = np.empty(stop - start, np.int64)
        while len(pending):
            free = np.flatnonzero(self._slots.take(slots) == _FREE)
            self._slots[slots[free]] = pending[free] + start  # of rivals for one slot, one wins
            entries[pending] = holders = self._slots.take(slots)
            lost = np.flatnonzero(differ(self._keys.take(holders, axis=0), keys))
            pending, keys = pending[lost], keys.take(lost, axis=0)
            slots = (slots[lost] + 1) & (len(self._slots) - 1)
        return entries

    def _make_room(self, more: int) -> None:
        needed = self._size + more
        if needed > len(self.row_ids):
            # Memory beyond what is copied costs nothing until it is written.
            self._keys = _grown(self._keys, self._size, 2 * needed)
            self.values = _grown(self.values, self._size, 2 * needed)
            self.row_ids = _grown(self.row_ids, self._size, 2 * needed)
        if 2 * needed > len(self._slots):
            self._slots = np.zeros(max(1 << (2 * needed - 1).bit_length(), 1024), np.uint32)
            for start in range(1, self._size, _STEP):
                self._place(start, min(start + _STEP, self._size))


def _grown(array: NDArray[Any], used: int, capacity: int) -> NDArray[Any]:
    grown = np.zeros((capacity, *array.shape[1:]), array.dtype)
    grown[:used] = array[:used]
    return grown
