"""The only code that removes data files, and that moves prepared Delta versions into place.

It runs in rounds beside the writer's main loop. A file goes when, at the start of a round, neither
the manifest, an open job nor the newest Delta version names it, no epoch to come can, and its grace
has passed. Graces are not stored: after a restart every unnamed file gets the longest one.
"""

import logging
from posixpath import basename, dirname

from msgspec import Struct

from store import delta
from store import manifest as manifests
from store.catalog import Settings
from store.clock import Clock
from store.disk import TEMPORARY_SUFFIX, Disk
from store.errors import Damaged
from store.manifest import Manifest, Table
from store.upkeep.jobs import STAGING
from store.write import ledger, log
from store.write.commit import own_manifests, written_by_epoch

BACKUP_LOCK = "backup.lock"  # held shared by whoever needs all files to stay
SEARCH_INTERVAL_S = 300
READER_MARGIN_S = 30  # beyond the query deadline, for the wait before a query starts
ROUND_S = 1
_DELTA_LOG = "_delta_log"

logger = logging.getLogger("rowgate")


class Round(Struct, frozen=True):
    manifest: Manifest
    settings: Settings
    open_job_ids: frozenset[str]
    job_inputs: list[tuple[str, Table]]
    publications: dict[str, delta.Publication]
    dropped: list[str]


class Tidy:
    def __init__(self, local: Disk, storage: Disk, clock: Clock) -> None:
        self._local, self._storage, self._clock = local, storage, clock
        self._kept_until_s: dict[str, float] = {}  # files to look at again, and when
        self._in_delta: dict[str, frozenset[str]] = {}  # by table
        self._tables: dict[str, Table] = {}
        self._trimmed_to = -1
        self._next_search_s = 0.0

    def run(self, work: Round) -> set[str]:
        """Do one round, and give the tables that were published. What fails is left for later."""
        published: set[str] = set()
        try:
            self._note_retired(work)
            if work.publications or work.dropped:
                own_manifests(self._storage, work.manifest)
            for path, publication in work.publications.items():
                if self._publish(path, publication, work.settings):
                    published.add(path)
            with self._local.lock(BACKUP_LOCK, shared=False, wait=False) as no_backup:
                for path in work.dropped:
                    self._in_delta.pop(path, None)
                    self._storage.erase(path if no_backup else f"{path}/{_DELTA_LOG}")
                if no_backup:
                    self._trim_log(work.manifest)
                    self._search(work)
                    self._remove_due(work)
        except OSError as error:
            logger.warning("clean-up failed; it will be tried again", extra={"error": str(error)})
        return published

    def _keep(self, files: set[str] | frozenset[str], duration_s: float) -> None:
        until_s = self._clock.steady_s() + duration_s
        for file in sorted(files):
            self._kept_until_s[file] = max(until_s, self._kept_until_s.get(file, 0))

    def _note_retired(self, work: Round) -> None:
        for path, table in self._tables.items():
            if (now := work.manifest.tables.get(path)) is not table:
                self._keep(_files(path, table) - _files(path, now), _reader_grace_s(work.settings))
        self._tables = work.manifest.tables

    def _publish(self, path: str, publication: delta.Publication, settings: Settings) -> bool:
        before = self._named_by_delta(path)
        if before is None:
            return False
        self._keep(before - publication.files, settings.retain_files_s)
        del self._in_delta[path]  # unknown, should a move fail
        for source, target in publication.moves:
            self._storage.move(source, target)
        self._in_delta[path] = publication.files
        for file in publication.removals:
            self._storage.remove(file)
        for directory in sorted({dirname(source) for source, _ in publication.moves}):
            self._storage.erase(directory)
        return True

    def _named_by_delta(self, path: str) -> frozenset[str] | None:
        if path not in self._in_delta:
            # A crash may have left its newest version unsynced, and the next one will rest on that.
            if self._storage.walk(directory := f"{path}/{_DELTA_LOG}"):
                self._storage.sync_directory(directory)
            try:
                self._in_delta[path] = delta.named_files(self._storage, path)
            except Damaged as error:
                logger.error(
                    "Delta log unreadable; its files are kept", extra={"error": str(error)}
                )
        return self._in_delta.get(path)

    def _trim_log(self, manifest: Manifest) -> None:
        position = manifest.checkpoint_position
        if position == self._trimmed_to:
            return
        for disk, directory, first_kept in (
            (self._local, log.DIRECTORY, log.log_path(position + 1)),
            (self._storage, ledger.DIRECTORY, ledger.checkpoint_path(position)),
        ):
            for file in disk.walk(directory):
                if file < first_kept:
                    disk.remove(file)
        self._trimmed_to = position

    def _search(self, work: Round) -> None:
        """Find what crashes, failed commits and abandoned jobs have left behind."""
        if self._clock.steady_s() < self._next_search_s:
            return
        found = {
            file for root in ("tables", "spaces", STAGING) for file in self._storage.walk(root)
        }
        for directory in (manifests.DIRECTORY, ledger.DIRECTORY):
            found |= {f for f in self._storage.walk(directory) if f.endswith(TEMPORARY_SUFFIX)}
        found -= self._kept_until_s.keys()
        for path, table in work.manifest.tables.items():
            found -= _files(path, table)
        unnamed = {file for file in found if not _is_live_delta_log(file, work.manifest)}
        self._keep(unnamed, max(_reader_grace_s(work.settings), work.settings.retain_files_s))
        self._next_search_s = self._clock.steady_s() + SEARCH_INTERVAL_S

    def _remove_due(self, work: Round) -> None:
        now_s = self._clock.steady_s()
        due = [file for file, until_s in self._kept_until_s.items() if until_s <= now_s]
        if not due:
            return
        own_manifests(self._storage, work.manifest)
        read_by_jobs = {file for path, table in work.job_inputs for file in _files(path, table)}
        live = {path: _files(path, work.manifest.tables.get(path)) for path in map(dirname, due)}
        for file in due:
            path = dirname(file)
            in_delta = self._named_by_delta(path) if path in work.manifest.tables else frozenset()
            if _is_coming(file, work) or file in read_by_jobs or in_delta is None:
                self._keep({file}, _reader_grace_s(work.settings))
                continue
            # A file that is still named comes back here when it ceases to be.
            if not (
                file in live[path] or file in in_delta or _is_live_delta_log(file, work.manifest)
            ):
                self._storage.remove(file)
            del self._kept_until_s[file]
            if self._clock.steady_s() > now_s + ROUND_S:
                break


def _files(path: str, table: Table | None) -> set[str]:
    return {f"{path}/{segment.name}" for segment in table.segments} if table else set()


def _is_coming(file: str, work: Round) -> bool:
    """Tell whether an open job or an epoch to come made a file, and may yet name it."""
    name = file.split("/")[1] if file.startswith(STAGING) else basename(file)
    job_id = name.partition("-")[0]
    return job_id in work.open_job_ids or written_by_epoch(name) > work.manifest.epoch


def _is_live_delta_log(file: str, manifest: Manifest) -> bool:
    path, found, _ = file.partition(f"/{_DELTA_LOG}/")
    return bool(found) and path in manifest.tables


def _reader_grace_s(settings: Settings) -> float:
    return settings.query.timeout_s + READER_MARGIN_S
