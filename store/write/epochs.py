"""When the backlog becomes an epoch, and when the log is checkpointed.

One commit runs at a time, beside the main loop. One that fails is repeated with the same cut, while
later writes gather in the next backlog.
"""

import logging
from concurrent.futures import Executor, Future, wait

from store.catalog import Catalog, Settings
from store.clock import Clock
from store.disk import Disk
from store.manifest import Manifest
from store.status import Totals
from store.write.commit import Cut, Swap, commit
from store.write.log import Log
from store.write.state import State

LOG_FILE_BYTES = 64 << 20
LOG_FILE_LIFE_S = 60  # deleted rows stay in the log no longer than this
RETRY_S = 0.5
AHEAD_BYTES_MAX = 48 << 20
PACE_S = 0.2

logger = logging.getLogger("rowgate")


class Epochs:
    def __init__(
        self,
        local: Disk,
        storage: Disk,
        state: State,
        position: int,
        clock: Clock,
        executor: Executor,
        totals: Totals,
    ) -> None:
        self._storage, self._state, self._clock = storage, state, clock
        self._executor, self._totals = executor, totals
        self.log = Log(local, state.manifest.writer_id, position)
        self.catalog_version = state.manifest.catalog_version
        self.swaps: list[Swap] = []  # accepted, for the next cut
        self.cuts_taken = self.cuts_committed = 0
        self.problem: str | None = None
        self._expiries_s = state.manifest.expiries_s
        self._interval_s = Settings().epoch_interval_s
        self._cut: Cut | None = None
        self._running: Future[Manifest] | None = None
        self._not_before_s = self._rolled_s = clock.steady_s()
        self._backlog_since_s = self._cut_since_s = self._cut_at_s = self._rolled_s
        self._commit_s = 0.0  # how long the last epoch took to store

    def configure(self, catalog: Catalog) -> None:
        self.catalog_version, self._expiries_s = catalog.version, catalog.expiries_s()
        self._interval_s = catalog.settings.epoch_interval_s
        self._not_before_s = self._clock.steady_s()

    def note_logged(self, size_bytes: int) -> None:
        if self._state.backlog.size_bytes == 0:
            self._backlog_since_s = self._clock.steady_s()
        self._state.backlog.size_bytes += size_bytes

    def unpublished(self) -> tuple[int, int]:
        """Give the rows and bytes that are logged but not yet visible."""
        backlogs = [self._state.backlog, *([self._cut.backlog] if self._cut else [])]
        return sum(b.row_count for b in backlogs), sum(b.size_bytes for b in backlogs)

    def step(self) -> float:
        """Collect a finished commit and start one that is due. Give the seconds until the next."""
        if self._running and self._running.done():
            self._collect(self._running)
        if self._running or not (self._cut or self._wanted()):
            return float("inf")
        now_s = self._clock.steady_s()
        # A long `epoch_interval` must not let the backlog reach its bound.
        if now_s < self._not_before_s and (self._cut or self.log.file_bytes < LOG_FILE_BYTES):
            return self._not_before_s - now_s
        if self._cut is None:
            self._cut = self._take_cut(checkpoint=self._checkpoint_due())
            if self._cut.backlog:
                # Early by what a commit takes, so that a write just after this one shows in time.
                lead_s = min(self._commit_s, self._interval_s / 2)
                self._not_before_s = now_s + self._interval_s - lead_s
        self._running = self._executor.submit(
            commit, self._storage, self._state.manifest, self._cut
        )
        return float("inf")

    def keep_pace(self) -> None:
        """Wait a moment for the running commit, if writes have got far ahead of it.

        Senders are slowed down, which is better than that the backlog fills and they are refused.
        """
        if self._running and not self.problem and self._state.backlog.size_bytes > AHEAD_BYTES_MAX:
            wait([self._running], PACE_S)

    def commit_now(self, *, checkpoint: bool) -> None:
        """Make everything visible before returning, or raise OSError."""
        if self._running:
            wait([self._running])
            self._collect(self._running)
        if self._cut:
            self._finish(commit(self._storage, self._state.manifest, self._cut))
        self._cut = self._take_cut(checkpoint=checkpoint)
        self._finish(commit(self._storage, self._state.manifest, self._cut))

    def close(self) -> None:
        """Wait for a running commit, so that it cannot race the next writer's."""
        if self._running and not self._running.cancel():
            wait([self._running])
        self.log.close()

    def _wanted(self) -> bool:
        reloaded = self.catalog_version != self._state.manifest.catalog_version
        return bool(self._state.backlog or self.swaps) or reloaded or self._checkpoint_due()

    def _checkpoint_due(self) -> bool:
        old = self._clock.steady_s() - self._rolled_s >= LOG_FILE_LIFE_S
        return self.log.file_bytes >= (1 if old else LOG_FILE_BYTES)

    def _take_cut(self, *, checkpoint: bool) -> Cut:
        now_us = self._clock.now_us()
        if checkpoint:
            self.log.roll()
            self._rolled_s = self._clock.steady_s()
        swaps, self.swaps = self.swaps, []
        self.cuts_taken += 1
        self._cut_since_s, self._cut_at_s = self._backlog_since_s, self._clock.steady_s()
        return Cut(
            now_us,
            *self._state.take_backlog(),
            self.log.position,
            self._state.ledger.checkpoint(now_us) if checkpoint else None,
            self.catalog_version,
            self._expiries_s,
            swaps,
        )

    def _collect(self, running: Future[Manifest]) -> None:
        self._running = None
        try:
            self._finish(running.result())
        except OSError as error:
            if self.problem is None:
                logger.error("cannot store an epoch; retrying", extra={"error": str(error)})
            self.problem = "segments cannot be stored; see the writer's log"
            self._not_before_s = self._clock.steady_s() + RETRY_S

    def _finish(self, manifest: Manifest) -> None:
        if manifest.epoch != self._state.manifest.epoch:
            now_s = self._clock.steady_s()
            self._totals.visibility_latency.observe(now_s - self._cut_since_s)
            self._commit_s = now_s - self._cut_at_s
        self._state.manifest = manifest
        self.cuts_committed += 1
        self._cut = self.problem = None
