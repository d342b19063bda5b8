"""`rowgate writer`: hold the data directory, and keep the loop running through every fault.

- Redis fails: connect again, and put back what it may have lost.
- The disk fails under the log: throw the state away and recover, as after a crash.
- A person has to act: exit with the message.
"""

import logging
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from store.bucket import open_storage
from store.catalog import Catalog
from store.clock import Clock
from store.config.load import load_config
from store.deployment import Deployment
from store.disk import LocalDisk
from store.errors import ConfigError, OperatorError
from store.process import release_memory, tune_process
from store.queue.connection import RedisError
from store.queue.drain import Drain
from store.upkeep.open_jobs import Upkeep
from store.write.identity import read_identity
from store.write.writer import Poisoned, Writer
from workers.loop import Loop

WRITER_LOCK = "writer.lock"
RETRY_S = 0.2
REOPEN_S = 1

logger = logging.getLogger("rowgate")


class Background(ThreadPoolExecutor):
    """One thread for commits and one for tidying. Each wakes the loop when it has finished."""

    def __init__(self, wake: Callable[[], None]) -> None:
        super().__init__(2)
        self._wake = wake

    def submit(self, work: Callable[..., Any], /, *args: Any, **options: Any) -> Future[Any]:
        running = super().submit(work, *args, **options)
        running.add_done_callback(lambda _: self._wake())
        return running


def run_writer(deployment: Deployment, config_path: Path) -> None:
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    sys.setswitchinterval(0.001)  # a background thread must not hold up replies for long
    tune_process()
    local = LocalDisk(deployment.data_dir)
    try:
        local.make_root()
        standby = False
        while not stopping.is_set():
            with local.lock(WRITER_LOCK, shared=False, wait=False) as held:
                if held:
                    Process(deployment, config_path, stopping, standby).run()
                    return
            if not standby:
                logger.info("another writer holds the data directory; waiting as a standby")
            standby = True
            stopping.wait(RETRY_S)
    except OSError as error:
        raise OperatorError(f"cannot use the data directory: {error}") from None


class Process:
    def __init__(
        self, deployment: Deployment, config_path: Path, stopping: threading.Event, standby: bool
    ) -> None:
        self._deployment, self._config_path, self._stopping = deployment, config_path, stopping
        self._standby = standby
        self._running_config: Catalog | None = None
        self._poisoned: set[tuple[str, int]] = set()
        self._aside = Drain(deployment)  # for what is said outside the loop
        self._has_served = False

    def run(self) -> None:
        with closing(self._aside), Background(self._aside.wake) as background:
            while not self._stopping.is_set():
                try:
                    self._open_and_serve(background)
                except Poisoned as poison:
                    logger.exception("a batch could not be applied, and will be refused")
                    self._poisoned.add(poison.name)
                except PermissionError:
                    raise
                except OSError as error:
                    logger.error("storage failed; recovering", extra={"error": str(error)})
                    if self._has_served:
                        with suppress(RedisError):
                            self._aside.refuse("the disk is full or failing")
                    self._stopping.wait(REOPEN_S)

    def _open_and_serve(self, background: Background) -> None:
        with ExitStack() as opened:
            writer = self._open(background)
            opened.callback(writer.close)
            # Recovering from a fault keeps the running config, whatever the file says by then.
            opened.callback(lambda: setattr(self, "_running_config", writer.catalog))
            upkeep = opened.enter_context(closing(Upkeep(writer, background)))
            release_memory()
            logger.info("writer ready", extra={"epoch": writer.state.manifest.epoch})
            self._serve(Loop(writer, upkeep, self._config_path), writer)
            upkeep.finish()

    def _open(self, background: Background) -> Writer:
        data_dir = self._deployment.data_dir

        def open_with(config: Catalog) -> Writer:
            storage = open_storage(data_dir, config.settings.storage)
            return Writer(LocalDisk(data_dir), storage, config, Clock(), background)

        try:
            return open_with(self._running_config or load_config(self._config_path))
        except ConfigError as error:
            # A file that was refused, or is half edited, must not turn a crash into an outage.
            running = None
            if identity := read_identity(LocalDisk(data_dir)):
                with suppress(RedisError):
                    running = self._aside.running_catalog(
                        identity.writer_id, even_if_signed_off=self._standby
                    )
            if running is None:
                raise
            logger.error("config refused; the running one stays", extra={"reason": str(error)})
            return open_with(running)

    def _serve(self, loop: Loop, writer: Writer) -> None:
        trouble = ""
        while not self._stopping.is_set():
            try:
                with closing(Drain(self._deployment)) as drain:
                    self._has_served = True
                    loop.serve(drain, self._stopping, self._poisoned)
                    writer.epochs.commit_now(checkpoint=True)
                    drain.mirror(writer.catalog, writer.state.manifest.epoch)
                    drain.sign_off()
            except RedisError as error:
                if trouble != str(error):
                    trouble = str(error)
                    logger.warning("waiting for Redis", extra={"error": trouble})
                writer.epochs.step()  # what is logged becomes visible without Redis too
                self._stopping.wait(RETRY_S)
