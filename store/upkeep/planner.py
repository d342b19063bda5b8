"""Which upkeep each table needs now. Tables at rest are looked at only now and then."""

from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from store.catalog import Catalog, Settings
from store.clock import Clock
from store.manifest import Manifest, Table
from store.schema import owner_path
from store.upkeep.expiry import check_interval_s
from store.upkeep.jobs import Expire, Merge, Publish
from store.upkeep.merge_policy import choose_merges

IDLE_AFTER_S = 5
REST_S = 30
EXPIRY_SEGMENTS_MAX = 16

AnyTask = Merge | Expire | Publish


class Track(Struct):
    """What the planner remembers of one table."""

    seen: Table
    written_s: float
    next_look_s: float = 0
    next_expiry_s: float = 0
    next_publication_s: float = 0
    not_before_s: float = 0  # after a failure
    published: Table | None = None


class Planner:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.tracks: dict[str, Track] = {}

    def plan(
        self, manifest: Manifest, catalog: Catalog, under_way: Iterable[AnyTask]
    ) -> Iterator[AnyTask]:
        now_s = self._clock.steady_s()
        expiries_s = catalog.expiries_s()
        running: dict[str, list[AnyTask]] = {}
        for task in under_way:
            running.setdefault(task.path, []).append(task)
        for path, table in manifest.tables.items():
            track = self.track(path, table)
            if table is not track.seen:
                if _writes(table) != _writes(track.seen):
                    track.written_s = now_s
                track.seen, track.next_look_s = table, 0
            if now_s >= max(track.next_look_s, track.not_before_s):
                age_s = expiries_s.get(owner_path(path))
                others = running.get(path, [])
                yield from self._look(path, track, others, age_s, manifest.epoch, catalog.settings)

    def track(self, path: str, table: Table) -> Track:
        if path not in self.tracks:
            self.tracks[path] = Track(table, self._clock.steady_s())
        return self.tracks[path]

    def look_again(self) -> None:
        """Forget the schedule, since the settings that it came from have changed."""
        for track in self.tracks.values():
            track.next_look_s = track.next_expiry_s = track.next_publication_s = 0

    def _look(
        self,
        path: str,
        track: Track,
        others: list[AnyTask],
        age_s: float | None,
        epoch: int,
        settings: Settings,
    ) -> list[AnyTask]:
        now_s, now_us, table = self._clock.steady_s(), self._clock.now_us(), track.seen
        kinds = {type(task) for task in others}
        idle = now_s - track.written_s >= IDLE_AFTER_S
        purge_after_s = min(settings.purge_after_s, age_s or settings.purge_after_s)
        rest_s = min(REST_S, purge_after_s / 2)

        runs = choose_merges(
            table,
            {s.name for task in others if isinstance(task, Merge) for s in task.table.segments},
            idle=idle,
            deleted_before_us=now_us - int((purge_after_s - rest_s) * 1e6),
            # Expiry empties the oldest segment bit by bit, and would have it rewritten many times.
            dead_share=0.1 if idle and age_s is None else 0.5,
        )
        tasks: list[AnyTask] = [Merge(path, replace(table, segments=run)) for run in runs]

        if age_s is not None:
            rest_s = min(rest_s, check_interval_s(age_s) / 2)
            cutoff_us = now_us - int(age_s * 1e6)
            old = tuple(segment for segment in table.segments if segment.oldest_us <= cutoff_us)
            if old and Expire not in kinds and now_s >= track.next_expiry_s:
                # A segment's `oldest_us` may be that of a row that has long been deleted.
                old = tuple(sorted(old, key=lambda segment: segment.newest_us))
                searched = replace(table, segments=old[:EXPIRY_SEGMENTS_MAX])
                tasks.append(Expire(path, searched, cutoff_us))
                if len(old) <= EXPIRY_SEGMENTS_MAX:
                    track.next_expiry_s = now_s + check_interval_s(age_s) / 2

        unpublished = table is not track.published
        if unpublished and Publish not in kinds and now_s >= track.next_publication_s:
            tasks.append(Publish(path, table, epoch, settings.retain_files_s))
            # The other half of the interval is for the job to wait and to run.
            track.next_publication_s = now_s + settings.publish_interval_s / 2

        at_rest = idle and not (tasks or others or unpublished)
        track.next_look_s = now_s + rest_s if at_rest else 0
        return tasks


def _writes(table: Table) -> tuple[int, int]:
    return table.next_row_id, table.live_count
