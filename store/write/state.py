"""Everything that the writer has decided, whether readers see it yet or not.

Live writes and recovery both go through `apply` and `Ledger.note`, so they cannot disagree. State
runs ahead of the log only within one group, and is thrown away if that group's sync fails.
"""

from collections import Counter

from store.manifest import Manifest
from store.schema import owner_path
from store.write.backlog import Backlog, Pending
from store.write.change import Change
from store.write.head import Head, Heads
from store.write.ledger import Ledger


class State:
    def __init__(self, manifest: Manifest, ledger: Ledger) -> None:
        self.manifest = manifest  # the last one committed
        self.ledger = ledger
        self.heads: Heads = {}
        self.usage_bytes: Counter[str] = Counter()  # by space path
        for path, table in manifest.tables.items():
            self.heads[path] = Head(
                table.schema, table.next_row_id, table.live_count, table.usage_bytes
            )
            self.usage_bytes[owner_path(path)] += table.usage_bytes
        self.backlog = Backlog()
        self.coming_epoch = manifest.epoch + 1  # the one that the backlog will become
        self._changed_in: dict[str, int] = {}

    def epoch_showing(self, owner: str) -> int:
        """Give the epoch from which readers see a table or space as it now stands."""
        return max(self.manifest.epoch, self._changed_in.get(owner, 0))

    def apply(self, change: Change, time_us: int) -> None:
        path, owner = change.path, owner_path(change.path)
        self._changed_in[owner] = self.coming_epoch
        if change.dropped:
            self.usage_bytes[owner] -= self.heads.pop(path).usage_bytes
            self.backlog.tables.pop(path, None)
            self.backlog.dropped.append(path)
            return

        if change.schema is not None:
            self.heads.setdefault(path, Head(change.schema)).schema = change.schema
        head = self.heads[path]
        if (pending := self.backlog.tables.get(path)) is None:
            pending = self.backlog.tables[path] = Pending(head.schema, head.next_row_id)
        if change.deleted:
            head.live_count -= len(change.deleted)
            pending.deleted |= change.deleted
        if head.live_count == 0:  # an empty table may take any schema, which these would not fit
            pending.chunks, pending.arrivals_us = [], []
        if change.rows is not None and change.rows.num_rows:
            head.next_row_id += change.rows.num_rows
            head.live_count += change.rows.num_rows
            pending.chunks.append(change.rows)
            pending.arrivals_us.append(time_us)
            self.backlog.row_count += change.rows.num_rows
        head.usage_bytes += change.usage_bytes
        self.usage_bytes[owner] += change.usage_bytes
        pending.schema, pending.next_row_id = head.schema, head.next_row_id
        pending.usage_bytes = head.usage_bytes

    def take_backlog(self) -> tuple[Backlog, int]:
        """Close the coming epoch, if anything changed, and give its changes and its number."""
        backlog, self.backlog = self.backlog, Backlog()
        self.coming_epoch += bool(backlog)
        return backlog, self.coming_epoch - 1
