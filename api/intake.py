"""Getting requests into the queue: small ones together, large ones in threads.

Small requests for one target form a lane, which has one push in flight. Those that arrive in the
meantime make up the next parcel, so a lone request waits for nobody.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Coroutine
from concurrent.futures import Executor
from functools import partial
from http import HTTPStatus
from typing import Any

from api.body import SMALL_BYTES
from api.codes import refuse
from api.packing import NOTHING, Entry, Packed, Target, decode, pack, storage_limit_bytes
from api.refusal import Refusal
from api.rows.body import ARROW, RowsBody, held_to_its_size
from store.catalog import Catalog
from store.parcel import Reply
from store.queue.keys import SLOTS
from store.queue.offer import WORTH_WAITING, Answer, Denial, Terms
from store.queue.outbox import Outbox
from store.queue.spool import Spool, is_note

PATIENCE_S = 0.25  # how long a request waits for a slot
GROUP_BYTES = 512 << 10
GATHERING_TURNS_MAX = 24
QUIET_TURNS = 4

log = logging.getLogger("rowgate")


class Intake:
    def __init__(self, outbox: Outbox, spool: Spool, threads: Executor) -> None:
        self._outbox = outbox
        self._spool = spool
        self._threads = threads
        self._loop = asyncio.get_running_loop()
        self._lanes: dict[tuple[int, Target], deque[Entry]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._crowded: set[bool] = set()  # the values of `public` whose last push found no room

    def submit(self, catalog: Catalog, target: Target, entry: Entry) -> None:
        """See to it that the entry gets its answer, or a Refusal as its exception."""
        if entry.body_bytes > SMALL_BYTES or target.action == "replace":
            self._start(self._send(catalog, target, [entry], in_thread=True))
            return
        if isinstance(entry.body, RowsBody) and entry.body.media_type == ARROW:
            # A few bytes of Arrow can stand for the largest batch, which would hold up the lane.
            entry.full_body, entry.body = entry.body, held_to_its_size(entry.body)
        name = (id(catalog), target)
        if (lane := self._lanes.get(name)) is None:
            lane = self._lanes[name] = deque()
            self._start(self._drain(catalog, target, lane))
        lane.append(entry)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _drain(self, catalog: Catalog, target: Target, lane: deque[Entry]) -> None:
        try:
            while lane:
                await _gather(lane)
                entries: list[Entry] = []
                size_bytes = 0
                while lane and len(entries) < SLOTS and size_bytes < GROUP_BYTES:
                    entries.append(lane.popleft())
                    size_bytes += entries[-1].body_bytes
                await self._send(catalog, target, entries, in_thread=False)
        finally:
            del self._lanes[id(catalog), target]

    async def _send(
        self, catalog: Catalog, target: Target, entries: list[Entry], in_thread: bool
    ) -> None:
        keys = self._outbox.keys
        terms = Terms(
            catalog.store_id,
            target.path,
            target.public,
            catalog.settings.public_slots,
            storage_limit_bytes(catalog, target),
            keys.wake,
            keys.limits,
        )
        try:
            if in_thread:
                packed = await self._decode_large(catalog, target, terms, entries[0])
            else:
                packed = self._decode_small(catalog, target, entries)
        except Exception as error:
            if len(entries) > 1:
                for entry in entries:  # so that the one at fault does not take the others with it
                    entry.values = ""
                    await self._send(catalog, target, [entry], in_thread)
            elif isinstance(error, Refusal):
                _fail(entries[0], error)
            else:
                log.exception("decoding failed", extra={"path": target.path})
                _fail(entries[0], refuse("internal_error"))
        else:
            try:
                await self._push(catalog, target, terms, packed)
            except Exception:
                log.exception("push failed", extra={"path": target.path})
                for entry in entries:
                    _deny(entry, Denial("lost"))

    def _decode_small(self, catalog: Catalog, target: Target, entries: list[Entry]) -> Packed:
        packed, refused = decode(self._spool, catalog, target, entries)
        for entry, refusal in refused:
            if entry.full_body and refusal.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
                entry.body, entry.values = entry.full_body, ""
                self._start(self._send(catalog, target, [entry], in_thread=True))
            else:
                _fail(entry, refusal)
        return packed

    async def _decode_large(
        self, catalog: Catalog, target: Target, terms: Terms, entry: Entry
    ) -> Packed:
        if target.public in self._crowded and entry.body_bytes > SMALL_BYTES:
            until_s = entry.patience_ends_s
            if denial := await self._outbox.wait_for_room(terms, entry.body_bytes // 2, until_s):
                _deny(entry, denial)
                return NOTHING
        patience_s = entry.patience_ends_s - self._loop.time()
        decoding = self._loop.run_in_executor(
            self._threads, decode, self._spool, catalog, target, [entry]
        )
        packed, refused = await decoding
        entry.patience_ends_s = self._loop.time() + patience_s
        if refused:
            raise refused[0][1]
        room_bytes = terms.public_bytes if target.public else terms.bytes
        try:
            if packed.size_bytes >= room_bytes:
                raise refuse("body_too_large", limit=room_bytes)
            entry.hold.resize(packed.size_bytes)
        except Refusal:
            self._spool.release(packed.parcel)
            raise
        return packed

    async def _push(self, catalog: Catalog, target: Target, terms: Terms, packed: Packed) -> None:
        while packed.entries:
            link = self._outbox.link
            early = target.early and link.alive and await link.is_durable()
            answers = [entry.answer for entry in packed.entries]
            timeout_s = catalog.settings.write_timeout_s
            denials = await link.push(
                terms, packed.offers, packed.parcel, answers, early, timeout_s
            )
            waiting = []
            for index, entry in enumerate(packed.entries):
                if (denial := denials.get(index)) is None:
                    entry.hold.resize(0)
                elif denial.reason in WORTH_WAITING:
                    waiting.append(index)
                else:
                    _deny(entry, denial)
            if waiting:
                self._crowded.add(target.public)
                waiting = await self._wait(terms, packed, waiting, denials)
            else:
                self._crowded.discard(target.public)
            if len(waiting) < len(packed.entries):
                self._release(packed, denials)
                entries = [packed.entries[index] for index in waiting]
                packed = pack(self._spool, catalog, target, packed.rows, entries)

    def _release(self, packed: Packed, denials: dict[int, Denial]) -> None:
        """Let a spooled parcel's file go: now if nothing was queued, or else with an answer."""
        if not is_note(packed.parcel):
            return
        release = partial(self._spool.release, packed.parcel)
        queued = [entry for index, entry in enumerate(packed.entries) if index not in denials]
        if queued:
            queued[0].answer.add_done_callback(
                lambda answer: release(still_needed=not _is_reply(answer))
            )
        else:
            release()

    async def _wait(
        self, terms: Terms, packed: Packed, waiting: list[int], denials: dict[int, Denial]
    ) -> list[int]:
        """Give those that are worth pushing again, and refuse those whose patience runs out."""
        for position, index in enumerate(waiting):  # the oldest come first
            entry = packed.entries[index]
            denial: Denial | None = denials[index]
            if self._loop.time() < entry.patience_ends_s:
                size_bytes = packed.offers[index].size_bytes
                denial = await self._outbox.wait_for_room(terms, size_bytes, entry.patience_ends_s)
            if denial is None:
                return waiting[position:]
            _deny(entry, denial)
        return []


async def _gather(lane: deque[Entry]) -> None:
    """Under load, let the requests that have reached this process get as far as the lane.

    This waits for no timer. From its socket, a request takes a few turns of the event loop.
    """
    quiet_turns = 0
    for _ in range(GATHERING_TURNS_MAX):
        if not 1 < (count := len(lane)) < SLOTS // 2 or quiet_turns == QUIET_TURNS:
            return
        await asyncio.sleep(0)
        quiet_turns = quiet_turns + 1 if len(lane) == count else 0


def _is_reply(answer: asyncio.Future[Answer]) -> bool:
    return not answer.cancelled() and isinstance(answer.result(), Reply)


def _fail(entry: Entry, refusal: Refusal) -> None:
    entry.body = None
    if not entry.answer.done():
        entry.answer.set_exception(refusal)


def _deny(entry: Entry, denial: Denial) -> None:
    entry.body = None
    if not entry.answer.done():
        entry.answer.set_result(denial)
