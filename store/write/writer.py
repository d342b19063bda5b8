"""The one ordered writer: stage a group, log it, sync, and only then answer.

It knows no Redis and no real time, so a seeded test can drive it. After an OSError from any method
its state may be ahead of its log: close it and open another, which recovers as after a crash.
"""

import logging
from collections import Counter
from collections.abc import Container
from concurrent.futures import Executor

from msgspec.structs import replace

from store.catalog import Catalog
from store.clock import Clock
from store.disk import Disk
from store.errors import ConfigError, OperatorError
from store.parcel import Delivery, Parcel, Reply, decode_parcel
from store.schema import owner_path, space_path, table_path
from store.status import Totals
from store.write.change import Change
from store.write.epochs import Epochs
from store.write.frame import Frame, encode_frame
from store.write.head import Head
from store.write.identity import open_store
from store.write.ledger import Receipt
from store.write.reconcile import configured_paths, harmful_expiries, schema_changes, with_expiries
from store.write.recovery import load_index, replay
from store.write.stage import refuse, stage

logger = logging.getLogger("rowgate")


class Poisoned(Exception):
    """Staging a parcel failed half-way. Open another writer, and give it the parcel's name."""

    def __init__(self, name: tuple[str, int]) -> None:
        self.name = name


class Writer:
    def __init__(
        self, local: Disk, storage: Disk, config: Catalog, clock: Clock, executor: Executor
    ) -> None:
        """Recover, make all that was logged visible, and put `config` in force."""
        self.local, self.storage, self.clock = local, storage, clock
        self.totals = Totals()
        self.rows_by_path: Counter[str] = Counter()
        manifest = open_store(local, storage, config.settings.storage)
        self.state, position = replay(local, storage, manifest)
        self.epochs = Epochs(local, storage, self.state, position, clock, executor, self.totals)
        self._indexed: set[str] = set()
        try:
            self.epochs.commit_now(checkpoint=True)
            if harmful := harmful_expiries(self.state, config, manifest.expiries_s, clock.now_us()):
                note = "expire_after would delete stored rows; confirm with `rowgate reload --yes`"
                logger.warning(note, extra={"paths": harmful})
                earlier = {path: manifest.expiries_s.get(path) for path in harmful}
                config = with_expiries(config, earlier)
            self._install(config)
            self.epochs.commit_now(checkpoint=False)
        except BaseException:
            self.epochs.log.close()
            raise

    def write(
        self, deliveries: list[Delivery], poisoned: Container[tuple[str, int]] = ()
    ) -> list[list[Reply]]:
        """Apply parcels in order, and give each one's replies once all of them are durable."""
        started_s, now_us = self.clock.steady_s(), self.clock.now_us()
        ledger = self.state.ledger
        # Once in the log, and once more in a segment.
        disk_full = self.room_bytes() < 2 * sum(len(delivery.packed) for delivery in deliveries)
        changes: list[Change] = []
        receipts: list[Receipt] = []
        replies: list[list[Reply]] = []
        for delivery in deliveries:
            name = (delivery.origin, delivery.sequence)
            if ledger.has_seen(*name):
                replies.append(ledger.replies_to(*name) or refuse(delivery, "forgotten").replies)
                continue
            if name in poisoned or (parcel := decode_parcel(delivery.packed)) is None:
                receipt = self._reject(delivery)
            else:
                self._index({parcel.path})
                try:
                    staged, receipt = stage(self.state, delivery, parcel, now_us, disk_full)
                except Exception as error:
                    raise Poisoned(name) from error
                self._count(parcel, staged, receipt)
                changes += staged
            ledger.note(receipt)
            receipts.append(receipt)
            replies.append(receipt.replies)
        if receipts:
            self._log(changes, receipts, now_us)
            self.totals.commit_latency.observe(self.clock.steady_s() - started_s)
        return replies

    def change(self, changes: list[Change]) -> None:
        """Apply and log changes that come from no request."""
        if changes:
            now_us = self.clock.now_us()
            for change in changes:
                self.state.apply(change, now_us)
            self.state.ledger.forget_dropped(changes)
            self._log(changes, [], now_us)

    def reload(self, config: Catalog, *, yes: bool) -> None:
        """Put another config in force, or raise OperatorError and change nothing."""
        if config.settings.storage != self.catalog.settings.storage:
            raise ConfigError("storage cannot change while the writer runs")
        in_force_s = self.catalog.expiries_s()
        harmful = harmful_expiries(self.state, config, in_force_s, self.clock.now_us())
        if harmful and not yes:
            raise ConfigError(
                f"expire_after would delete rows stored in {', '.join(harmful)}; "
                "run `rowgate reload --yes` if that is what you want"
            )
        self._install(config)

    def drop(self, name: str) -> list[str]:
        """Delete the tables or space of this name that the config hides, and give their paths."""
        named = {table_path(name), space_path(name)}
        hidden = named - configured_paths(self.catalog)
        paths = [path for path in self.state.heads if owner_path(path) in hidden]
        if not paths and hidden != named:
            raise OperatorError(f'"{name}" is in the running config; remove it there and reload')
        if not paths:
            raise OperatorError(f'no table or space named "{name}" is stored')
        self.epochs.commit_now(checkpoint=False)  # so no commit is still writing its files
        self.change([Change(path, dropped=True) for path in paths])
        self._indexed |= hidden
        return paths

    def head(self, path: str) -> Head:
        self._index({owner_path(path)})
        return self.state.heads[path]

    def room_bytes(self) -> float:
        """Give the disk space that is left once all that is logged is also in segments."""
        return self.local.spare_bytes() - self.epochs.unpublished()[1]

    def refusing(self) -> str | None:
        """Say why no new batch should be queued, if that is so."""
        if self.room_bytes() < 0:
            return "the disk is full"
        if self.epochs.unpublished()[1] > self.catalog.settings.backlog_bytes:
            return "too much is logged but not yet stored as segments"
        return None

    def close(self) -> None:
        self.epochs.close()

    def _install(self, config: Catalog) -> None:
        changes = schema_changes(self.state, config)
        self._index(configured_paths(config))
        manifest = self.state.manifest
        # The clock keeps versions rising even when an older backup is restored.
        version = max(self.epochs.catalog_version + 1, self.clock.now_us())
        self.catalog: Catalog = replace(
            config, store_id=manifest.store_id, hash_seed=manifest.hash_seed, version=version
        )
        self.change(changes)
        self.epochs.configure(self.catalog)

    def _index(self, owners: set[str]) -> None:
        """Load tables and spaces before their first change, while the manifest has all their rows.

        Hidden ones are left alone, so that damage in one can be got past by hiding it.
        """
        if owners <= self._indexed:
            return
        manifest, new = self.state.manifest, owners - self._indexed
        for path, table in manifest.tables.items():
            if owner_path(path) in new:
                index = load_index(self.storage, path, table, manifest.hash_seed)
                self.state.heads[path].index = index
        self._indexed |= new

    def _reject(self, delivery: Delivery) -> Receipt:
        if delivery.promised:
            path = f"rejected/{delivery.origin}-{delivery.sequence}.parcel"
            self.local.put(path, [delivery.packed])
            logger.error("unreadable events with a 200 were set aside", extra={"file": path})
        return refuse(delivery, "unreadable")

    def _log(self, changes: list[Change], receipts: list[Receipt], now_us: int) -> None:
        content = encode_frame(Frame(now_us, self.state.coming_epoch, changes, receipts))
        self.epochs.log.append(content)
        if changes:
            self.epochs.note_logged(sum(map(len, content)))

    def _count(self, parcel: Parcel, changes: list[Change], receipt: Receipt) -> None:
        for change in changes:
            if change.rows is not None:
                self.rows_by_path[change.path] += change.rows.num_rows
        for reply in receipt.replies:
            if reply.verdict == "applied" and reply.outcome:
                self.totals.batches += 1
                self.totals.rows += reply.outcome.written
                self.totals.garbage_lines += reply.outcome.garbage
            elif reply.outcome:
                self.totals.replays += 1
            if reply.verdict == "mismatched":
                self.totals.mismatches += 1
                credential = parcel.requests[reply.index].credential
                where = {"path": parcel.path, "credential": credential}
                logger.warning("idempotency key reused with another body or method", extra=where)
