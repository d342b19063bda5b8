"""A front-end's way into the queue: it keeps a link open, and lets requests wait for room."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from redis.exceptions import RedisError

from store.queue.keys import Keys
from store.queue.link import Link, open_pool
from store.queue.offer import Denial, Terms

RECONNECT_S = 0.1
LOOK_INTERVAL_S = 0.004

log = logging.getLogger("rowgate")


@dataclass
class Load:
    """What the queue held at one look, and what this process has set out to add since."""

    slots: int = 0
    size_bytes: int = 0
    public_slots: int = 0
    public_bytes: int = 0

    def add(self, size_bytes: int, public: bool) -> None:
        self.slots += 1
        self.size_bytes += size_bytes
        self.public_slots += public
        self.public_bytes += size_bytes * public

    def denial(self, terms: Terms, size_bytes: int) -> Denial | None:
        if terms.public and (
            self.public_slots >= terms.public_slots
            or self.public_bytes + size_bytes > terms.public_bytes
        ):
            return Denial("public_full")
        if self.slots >= terms.slots or self.size_bytes + size_bytes > terms.bytes:
            return Denial("full")
        return None


def measure(tickets: list[bytes]) -> Load:
    load = Load()
    for ticket in tickets:
        *_, size, flags = (b":" + ticket).split(b":")
        load.add(int(size) if size.isdigit() else 0, b"p" in flags)
    return load


class Outbox:
    def __init__(self, url: str, keys: Keys, on_news: Callable[[], None]) -> None:
        self.keys = keys
        self._pool = open_pool(url, timeout_s=None)
        self._on_news = on_news
        self._look: asyncio.Task[Load | None] | None = None
        self.link = Link(self._pool, keys, on_news)

    async def run(self) -> None:
        """Keep a link open until cancelled."""
        said = False
        while True:
            try:
                await self.link.serve(on_open=self._on_news)
                said = False
            except (RedisError, OSError) as error:
                if not said:
                    log.warning("waiting for Redis", extra={"error": str(error) or "timed out"})
                said = True
                await asyncio.sleep(RECONNECT_S)
            self.link = Link(self._pool, self.keys, self._on_news)

    async def wait_for_room(self, terms: Terms, size_bytes: int, until_s: float) -> Denial | None:
        """Wait until a push is worth trying, or else say why not. This reserves nothing.

        All who wait share one look at the tickets, so a full queue costs Redis very little.
        """
        denial: Denial | None = Denial("public_full" if terms.public else "full")
        with suppress(TimeoutError):
            async with asyncio.timeout_at(until_s):
                while denial:
                    if self._look is None or self._look.done():
                        self._look = asyncio.create_task(self._look_soon())
                    load = await asyncio.shield(self._look)
                    denial = load.denial(terms, size_bytes) if load else Denial("away")
                    if load and not denial:
                        load.add(size_bytes, terms.public)
        return denial if denial is None or self.link.alive else Denial("away")

    async def _look_soon(self) -> Load | None:
        await asyncio.sleep(LOOK_INTERVAL_S)
        tickets = await self.link.call("LRANGE", self.keys.queue, 0, -1)
        return None if isinstance(tickets, RedisError) else measure(tickets)
