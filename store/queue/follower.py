"""What a front-end knows of the writer's state, kept fresh from Redis.

It keeps what it last knew while Redis is away or empty, and never takes an older catalog.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import cast

import msgspec
from redis.asyncio import Redis
from redis.exceptions import RedisError

from store.catalog import Catalog
from store.queue.keys import Keys
from store.queue.link import open_pool
from store.queue.outbox import measure
from store.status import WriterStatus

POLL_S = 0.5
TIMEOUT_S = 2

_ADD_COUNTS = """
redis.set_repl(redis.REPL_NONE)
for at = 1, #ARGV, 2 do redis.call('HINCRBY', KEYS[1], ARGV[at], ARGV[at + 1]) end
"""

log = logging.getLogger("rowgate")


class Survey(msgspec.Struct, frozen=True):
    """One look at everything that is worth watching."""

    epoch: int
    depth: int
    queue_bytes: int
    writer: WriterStatus | None
    closed: str | None
    workers: int
    counts: dict[str, int]  # of all front-ends together


class Follower:
    def __init__(self, url: str, keys: Keys) -> None:
        self.catalog: Catalog | None = None
        self.epoch = 0
        self.counts: Counter[str] = Counter()  # not yet added to the totals in Redis
        self._keys = keys
        self._redis = Redis.from_pool(open_pool(url, TIMEOUT_S))
        self._mirror: bytes | None = None
        self._catalog_read: tuple[bytes | None, ...] = ()
        self._poked = asyncio.Event()
        self._advanced = asyncio.Event()

    def poke(self) -> None:
        self._poked.set()

    async def run(
        self, on_catalog: Callable[[Catalog], None], on_mirror: Callable[[bytes], None]
    ) -> None:
        """Follow the writer until cancelled."""
        while True:
            self._poked.clear()
            with suppress(RedisError, OSError):  # the outbox logs that Redis is away
                await self._refresh(on_catalog, on_mirror)
                await self._hand_in_counts()
            timer = asyncio.get_running_loop().call_later(POLL_S, self.poke)
            await self._poked.wait()
            timer.cancel()

    async def close(self) -> None:
        with suppress(RedisError, OSError):
            await self._hand_in_counts()
        await self._redis.aclose()

    async def reach(self, epoch: int) -> None:
        """Return once readers see this epoch. It may never return."""
        while self.epoch < epoch:
            await self._advanced.wait()

    async def survey(self) -> Survey | None:
        """Give the state of the whole installation, or None if Redis does not answer."""
        keys = self._keys
        try:
            with suppress(RedisError):  # a Redis that refuses writes can still be looked at
                await self._hand_in_counts()
            async with self._redis.pipeline(transaction=False) as pipeline:
                pipeline.mget(keys.epoch, keys.writer, keys.closed)
                pipeline.lrange(keys.queue, 0, -1)
                pipeline.hgetall(self._keys.counts)
                pipeline.smembers(f"rq:workers:{keys.jobs}")
                (epoch, writer, closed), tickets, counts, workers = await pipeline.execute()
            # A killed worker stays in the set, but its own key expires.
            workers_alive = await self._redis.exists(*workers) if workers else 0
        except (RedisError, OSError):
            return None
        return Survey(
            epoch=int(epoch or self.epoch),
            depth=len(tickets),
            queue_bytes=measure(tickets).size_bytes,
            writer=_decode_status(writer),
            closed=closed and closed.decode(),
            workers=workers_alive,
            counts={name.decode(): int(count) for name, count in counts.items()},
        )

    async def rows_per_second(self) -> dict[str, float]:
        """Give the writer's rates by path. Without Redis or a writer there are none."""
        with suppress(RedisError, OSError, TimeoutError):
            async with asyncio.timeout(POLL_S):
                if status := _decode_status(await self._redis.get(self._keys.writer)):
                    return status.rows_per_second
        return {}

    async def _refresh(
        self, on_catalog: Callable[[Catalog], None], on_mirror: Callable[[bytes], None]
    ) -> None:
        keys = self._keys
        values = await self._redis.mget(keys.epoch, keys.catalog_version, keys.store, keys.mirror)
        epoch, version, store, mirror = cast(list[bytes | None], values)
        if epoch and epoch.isdigit() and int(epoch) != self.epoch:
            self.epoch = int(epoch)
            self._advanced.set()
            self._advanced.clear()
        if mirror and mirror != self._mirror:
            self._mirror = mirror
            on_mirror(mirror)
        stamp = (version, store, mirror)
        if stamp != self._catalog_read and (encoded := await self._redis.get(keys.catalog)):
            self._catalog_read = stamp
            try:
                catalog = msgspec.json.decode(encoded, type=Catalog)
            except msgspec.DecodeError as error:
                log.error("config unreadable", extra={"error": str(error)})
                return
            known = self.catalog
            if not known or known.store_id != catalog.store_id or known.version < catalog.version:
                self.catalog = catalog
                on_catalog(catalog)

    async def _hand_in_counts(self) -> None:
        if counts := self.counts.copy():
            self.counts.clear()
            pairs = [part for pair in counts.items() for part in pair]
            try:
                await self._redis.eval(_ADD_COUNTS, 1, self._keys.counts, *pairs)
            except BaseException:
                self.counts.update(counts)
                raise


def _decode_status(encoded: bytes | str | None) -> WriterStatus | None:
    return msgspec.json.decode(encoded, type=WriterStatus) if encoded else None
