"""The state of one front-end process, from its start to its stop."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from falcon.asgi import Request

from api.access import Access
from api.body import Budget
from api.codes import refuse
from api.intake import Intake
from api.query import Queries
from store.catalog import MIB, Catalog, Credential, Settings
from store.deployment import Deployment
from store.queue.follower import Follower
from store.queue.keys import Keys
from store.queue.outbox import Outbox
from store.queue.spool import Spool

BODIES_BYTES = 192 * MIB
PUBLIC_BODIES_BYTES = 32 * MIB
FIRST_CONTACT_S = 0.25


class Front:
    """It is made before the fork. What needs an event loop or threads is made at start-up."""

    def __init__(
        self, deployment: Deployment, on_loopback: bool, port: int, public_port: int | None = None
    ) -> None:
        self.deployment = deployment
        self.port = port
        self.public_port = public_port
        self.read_timeout_s = Settings().read_timeout_s
        self.budgets = {False: Budget(BODIES_BYTES), True: Budget(PUBLIC_BODIES_BYTES)}
        self._on_loopback = on_loopback
        self._access: Access | None = None

    async def process_startup(self, scope: dict[str, Any], event: object) -> None:
        scope["state"]["front"] = self
        url, keys = self.deployment.redis_url, Keys(self.deployment.prefix)
        self.threads = ThreadPoolExecutor(min(max(os.cpu_count() or 1, 2), 4), "decode")
        self.queries = Queries()
        self.follower = Follower(url, keys)
        self.outbox = Outbox(url, keys, self.follower.poke)
        self._spool = Spool(self.deployment.data_dir)
        self.intake = Intake(self.outbox, self._spool, self.threads)
        self._knows_config = asyncio.Event()
        self._tasks = [
            asyncio.create_task(self.outbox.run()),
            asyncio.create_task(self.follower.run(self._adopt, self._forget_lost_pushes)),
        ]
        # A process that joins a running installation should not greet its first callers with 503.
        with suppress(TimeoutError):
            await asyncio.wait_for(self._knows_config.wait(), FIRST_CONTACT_S)

    async def process_shutdown(self, scope: object, event: object) -> None:
        # redis-py uses wait_for, which on Python 3.11 can swallow a cancellation.
        while running := [task for task in self._tasks if task.cancel()]:
            await asyncio.wait(running, timeout=0.1)
        await self.follower.close()
        await self.queries.close()
        self.threads.shutdown(cancel_futures=True)
        self._spool.close()

    def access(self) -> Access:
        if self._access is None:
            raise refuse("not_ready", problem="the config has not come from the writer yet")
        return self._access

    def identify(self, request: Request) -> tuple[Access, Credential]:
        access = self.access()
        return access, access.identify(request)

    def count_request(self, listener: str, status: int) -> None:
        self.follower.counts[f"{listener} {status}"] += 1

    def _adopt(self, catalog: Catalog) -> None:
        self._access = Access(catalog, self._on_loopback)
        self.read_timeout_s = catalog.settings.read_timeout_s
        self._knows_config.set()

    def _forget_lost_pushes(self, mirror: bytes) -> None:
        self.outbox.link.forget_pushes_before(mirror)
