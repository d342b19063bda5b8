"""The front-end's side of a read: wait for a turn, fix the epoch, and hand the work on."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import msgspec

from api import codes
from api.query.codes import damaged, refuse
from api.query.messages import Job
from api.query.mirror import Mirror
from api.query.preview import preview_body
from api.query.request import QueryRequest, parse_request, reply_type
from api.query.runner import Runner
from api.query.scope import check_access, resolve, stored_table
from api.query.turns import Turns
from api.refusal import Refusal
from api.snapshot import stored_files
from store.catalog import Catalog, Credential, QueryLimits
from store.disk import Disk
from store.errors import Damaged, OperatorError
from store.manifest import Manifest
from store.schema import table_path

IDLE_MAX_S = 300.0
_THREADS_MAX = 256  # started on demand; the turns are the real limit

log = logging.getLogger("rowgate")


class Queries:
    """One for each front-end process, used from one event loop. It starts nothing until asked."""

    def __init__(self) -> None:
        # Threads of their own, so that slow reads never hold up the parsing of writes.
        self._threads = ThreadPoolExecutor(_THREADS_MAX, "query")
        self._query_turns, self._preview_turns = Turns(), Turns()
        self._idle: dict[Runner, asyncio.TimerHandle] = {}
        self._busy: set[Runner] = set()
        self._mirror = Mirror()

    async def run(
        self,
        data_dir: Path,
        catalog: Catalog,
        credential: Credential | None,
        body: bytes,
        accept: str,
    ) -> tuple[str, bytes]:
        """Answer a query with a media type and a body, or raise Refusal.

        Without a credential, the caller may read everything.
        """
        request, media_type = parse_request(body), reply_type(accept)
        check_access(catalog, credential, request.space)
        async with self._query_turns.take(catalog.settings.query.concurrency):
            with self._runner(catalog.settings.query) as runner:
                work = partial(
                    self._query, runner, data_dir, catalog, credential, request, media_type
                )
                return media_type, await self._in_thread(work)

    async def preview(self, data_dir: Path, catalog: Catalog, table: str, limit: int) -> bytes:
        """Give the JSON of the newest rows of a table in the catalog, or raise Refusal."""

        def work() -> bytes:
            with self._snapshot(data_dir, catalog) as (disk, manifest):
                stored = stored_table(manifest, catalog, table)
                bytes_max = catalog.settings.query.result_bytes
                path = table_path(table)
                return preview_body(disk, path, stored, limit, manifest.epoch, bytes_max)

        async with self._preview_turns.take(catalog.settings.query.concurrency):
            return await self._in_thread(work)

    async def close(self) -> None:
        for runner in self._busy:
            runner.kill()
        for runner in list(self._idle):
            self._retire(runner)
        await asyncio.to_thread(self._threads.shutdown)
        self._mirror.close()

    def _query(
        self,
        runner: Runner,
        data_dir: Path,
        catalog: Catalog,
        credential: Credential | None,
        request: QueryRequest,
        media_type: str,
    ) -> bytes:
        runner.wait_until_ready()
        # The clock starts before the manifest is read: its files are kept for at least this long.
        deadline = time.monotonic() + runner.limits.timeout_s
        names = runner.names(request.sql, deadline)
        with self._snapshot(data_dir, catalog) as (disk, manifest):
            relations = resolve(names, manifest, catalog, credential, request.space)
            with self._mirror.local_root(disk, relations, deadline) as root:
                if (left_s := deadline - time.monotonic()) <= 0:
                    raise refuse("query_timeout", limit=runner.limits.timeout_s)
                params = msgspec.json.encode(request.params)
                job = Job(request.sql, params, relations, root, manifest.epoch, media_type, left_s)
                return runner.run(job, deadline)

    @contextmanager
    def _snapshot(self, data_dir: Path, catalog: Catalog) -> Iterator[tuple[Disk, Manifest]]:
        """Give the current manifest, and turn trouble with the store into a 503."""
        root = ""
        try:
            stored = stored_files(data_dir, catalog)
            root = stored.disk.location("")
            yield stored.disk, stored.manifest()
        except Refusal as refusal:
            if refusal.status == 503:
                log.error("read failed", extra={"error": refusal.message})
            raise
        except Damaged as error:
            log.error("read failed", extra={"error": str(error)})
            raise damaged(error, root) from None
        except (OSError, OperatorError) as error:
            log.error("read failed", extra={"error": str(error)})
            raise codes.refuse("storage_unavailable", problem="see the server's log") from None

    async def _in_thread(self, work: Callable[[], bytes]) -> bytes:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    @contextmanager
    def _runner(self, limits: QueryLimits) -> Iterator[Runner]:
        for stale in [idle for idle in self._idle if idle.limits != limits or not idle.is_alive]:
            self._retire(stale)
        if self._idle:
            runner, timer = self._idle.popitem()  # the last used, so that spare ones time out
            timer.cancel()
        else:
            runner = Runner(limits)
        self._busy.add(runner)
        is_in_step = False
        try:
            yield runner
            is_in_step = True
        except Refusal:
            is_in_step = True
            raise
        finally:
            self._busy.remove(runner)
            if is_in_step:
                loop = asyncio.get_running_loop()
                self._idle[runner] = loop.call_later(IDLE_MAX_S, self._retire, runner)
            else:
                runner.kill()  # cancelled: nobody would read its answer

    def _retire(self, runner: Runner) -> None:
        self._idle.pop(runner).cancel()
        runner.stop()
