"""A limit on how many reads run at once, with a short and bounded wait for a turn."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from api.query.codes import refuse

WAIT_MAX_S = 5.0
WAITING_MAX = 64


class Turns:
    def __init__(self) -> None:
        self._count = 0
        self._free = asyncio.Semaphore(0)
        self._waiting = 0

    @asynccontextmanager
    async def take(self, count: int) -> AsyncIterator[None]:
        """Hold one of `count` turns, or raise a 503."""
        if count != self._count:
            self._count, self._free = count, asyncio.Semaphore(count)
        free = self._free
        self._waiting += 1
        try:
            async with asyncio.timeout(WAIT_MAX_S if self._waiting <= WAITING_MAX else 0):
                await free.acquire()
        except TimeoutError:
            raise refuse("queries_busy", limit=count) from None
        finally:
            self._waiting -= 1
        try:
            yield
        finally:
            free.release()
