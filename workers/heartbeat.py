"""The status that the writer reports from its work loop."""

from collections import Counter, deque

from store.status import WriterStatus
from store.upkeep.open_jobs import Upkeep
from store.write.writer import Writer

INTERVAL_S = 1
RATE_WINDOW_S = 10


class Heartbeat:
    def __init__(self, writer: Writer, upkeep: Upkeep) -> None:
        self._writer, self._upkeep = writer, upkeep
        self._recent: deque[tuple[float, Counter[str]]] = deque()

    def status(self) -> WriterStatus:
        writer, now_s = self._writer, self._writer.clock.steady_s()
        self._recent.append((now_s, writer.rows_by_path))
        writer.rows_by_path = Counter()
        while now_s - self._recent[0][0] >= RATE_WINDOW_S:
            self._recent.popleft()
        rows: Counter[str] = Counter()
        for _, counts in self._recent:
            rows.update(counts)
        manifest = writer.state.manifest
        return WriterStatus(
            writer.clock.now_us(),
            manifest.epoch,
            *writer.epochs.unpublished(),
            segments=sum(len(table.segments) for table in manifest.tables.values()),
            jobs_pending=len(self._upkeep.waiting()),
            upkeep_behind=self._upkeep.behind(),
            problem=writer.refusing() or writer.epochs.problem,
            rows_per_second={path: count / RATE_WINDOW_S for path, count in rows.items()},
            totals=writer.totals,
        )
