"""One origin: a connection that pushes parcels in order, and one that hears the writer's replies.

- Nothing is ever sent twice. After any connection error the link is dead, and its owner makes a
  new one with a new origin.
- A push gets its sequence and is written to the socket with no await in between.
"""

import asyncio
import logging
import secrets
from collections import deque
from collections.abc import Callable
from hashlib import sha1
from importlib.resources import files
from typing import Any

import msgspec
from redis.asyncio import ConnectionPool
from redis.asyncio.connection import AbstractConnection
from redis.exceptions import NoScriptError, RedisError, ResponseError

from store.parcel import Reply
from store.queue.connection import pack_command
from store.queue.keys import Keys
from store.queue.offer import Answer, Denial, Offer, Terms

CONNECT_TIMEOUT_S = 2
DURABILITY_TRUSTED_S = 1

_SCRIPT = files(__package__).joinpath("push.lua").read_bytes()
_SCRIPT_SHA = sha1(_SCRIPT, usedforsecurity=False).hexdigest()
_encode = msgspec.msgpack.Encoder().encode
_decode_replies = msgspec.msgpack.Decoder(list[Reply]).decode

log = logging.getLogger("rowgate")


def open_pool(url: str, timeout_s: float | None) -> ConnectionPool:
    """Give connections that never repeat a command, whatever options the URL holds."""
    pool = ConnectionPool.from_url(url)
    options: dict[str, Any] = pool.connection_kwargs | {
        "protocol": 2,
        "retry_on_timeout": False,
        "retry_on_error": [],
        "health_check_interval": 0,
        "decode_responses": False,
        "socket_timeout": timeout_s,
        "socket_connect_timeout": CONNECT_TIMEOUT_S,
    }
    options = {name: value for name, value in options.items() if "maint" not in name}
    return ConnectionPool(pool.connection_class, max_connections=4096, **options)


class _Push:
    __slots__ = ("answers", "decided", "mirror", "timer")

    def __init__(self, answers: list[asyncio.Future[Answer]], timer: asyncio.TimerHandle) -> None:
        self.answers = dict(enumerate(answers))  # those still open, by index
        self.timer = timer
        self.decided = False
        self.mirror = b""


class Link:
    def __init__(self, pool: ConnectionPool, keys: Keys, on_news: Callable[[], None]) -> None:
        self._keys = keys
        self._on_news = on_news
        self._origin = secrets.token_hex(8)
        self._sequence = 0
        self._commands: AbstractConnection = pool.make_connection()  # type: ignore[no-untyped-call]
        self._subscription: AbstractConnection = pool.make_connection()  # type: ignore[no-untyped-call]
        self._loop = asyncio.get_running_loop()
        self._results: deque[asyncio.Future[Any]] = deque()
        self._pushes: dict[int, _Push] = {}
        self._broken = asyncio.Event()
        self._durable = False
        self._durable_until_s = 0.0
        script_keys = (keys.queue, keys.parcels, keys.closed, keys.usage, keys.store, keys.mirror)
        self._call = ("EVALSHA", _SCRIPT_SHA, len(script_keys) + 1, *script_keys, keys.idle)
        self._subscribed = False
        self._heard = False
        self._echo: asyncio.Task[None] | None = None

    @property
    def alive(self) -> bool:
        return self._subscribed and self._commands.is_connected and not self._broken.is_set()

    async def serve(self, on_open: Callable[[], None]) -> None:
        """Connect, and return once the link is dead. Raise RedisError or OSError for no link."""
        readers = []
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                await self._commands.send_command("SCRIPT", "LOAD", _SCRIPT)
                await self._commands.read_response()
                for channel in (self._keys.replies(self._origin), self._keys.news):
                    await self._subscription.send_command("SUBSCRIBE", channel)
                    await self._subscription.read_response()
            for read in (self._read_results, self._read_messages):
                readers.append(asyncio.create_task(read()))
                readers[-1].add_done_callback(self._on_reader_end)
            self._subscribed = True
            on_open()
            await self._broken.wait()
        finally:
            self._broken.set()
            for reader in readers:
                reader.cancel()
            for sequence in list(self._pushes):
                self._give_up(sequence, Denial("lost"))
            for result in self._results:
                if not result.done():
                    result.set_result(RedisError("the connection was lost"))
            await self._commands.disconnect(nowait=True)
            await self._subscription.disconnect(nowait=True)

    def abandon(self) -> None:
        self._broken.set()

    async def call(self, *command: str | bytes | int) -> Any:
        """Send a command and give its result. An error is given too, not raised."""
        if not self.alive:
            return RedisError("the connection was lost")
        result = self._loop.create_future()
        self._results.append(result)
        try:
            await self._commands.send_packed_command(pack_command(command), False)
        except RedisError:
            self.abandon()
        return await result

    async def is_durable(self) -> bool:
        """Tell whether Redis, as seen just now on this connection, keeps all that it confirms."""
        if self._loop.time() >= self._durable_until_s:
            names = ("appendonly", "appendfsync", "no-appendfsync-on-rewrite", "maxmemory*")
            watchdog = self._loop.call_later(CONNECT_TIMEOUT_S, self.abandon)
            settings = await self.call("CONFIG", "GET", *names)
            info = await self.call("INFO", "replication", "persistence")
            watchdog.cancel()
            self._durable = _keeps_everything(settings, info)
            self._durable_until_s = self._loop.time() + DURABILITY_TRUSTED_S
        return self._durable

    async def push(
        self,
        terms: Terms,
        offers: list[Offer],
        parcel: bytes,
        answers: list[asyncio.Future[Answer]],
        early: bool,
        timeout_s: float,
    ) -> dict[int, Denial]:
        """Offer a parcel, and give the requests that were not queued, by index.

        The answers of all others get set: at once if `early`, or else when the writer replies.
        """
        if not self.alive:
            return dict.fromkeys(range(len(offers)), Denial("away"))
        self._sequence = sequence = self._sequence + 1
        # A reply can overtake the script's result, since it comes on the other connection.
        timer = self._loop.call_later(timeout_s, self._time_out, sequence)
        push = self._pushes[sequence] = _Push(answers, timer)
        parcel_id = f"{self._origin}:{sequence}"
        result = await self.call(
            *self._call, _encode(terms), _encode(offers), parcel_id, int(early), parcel
        )
        push.decided = True
        if isinstance(result, NoScriptError):
            await self.call("SCRIPT", "LOAD", _SCRIPT)
            result = b"", [(index, b"away", 0, b"") for index in range(len(offers))]
        elif isinstance(result, RedisError):
            log.error("push failed", extra={"error": str(result)})
            self._give_up(sequence, Denial("lost"))
            return {}
        push.mirror, denied = result
        denials = {
            index: Denial(reason.decode(), amount, detail.decode(errors="replace"))
            for index, reason, amount, detail in denied
            if push.answers.pop(index, None) is not None
        }
        if early or not push.answers:
            self._settle(sequence, None)
        return denials

    def forget_pushes_before(self, mirror: bytes) -> None:
        """Stop waiting for the parcels that were queued before Redis lost its data."""
        for sequence, push in list(self._pushes.items()):
            if push.mirror not in (b"", mirror):
                self._give_up(sequence, Denial("lost"))

    def _time_out(self, sequence: int) -> None:
        self._give_up(sequence, Denial("timeout"))
        if self._echo is None or self._echo.done():
            self._echo = self._loop.create_task(self._check_echo())

    async def _check_echo(self) -> None:
        """Tell a silent writer from a subscription that died without a word."""
        self._heard = False
        self._loop.call_later(CONNECT_TIMEOUT_S, self._abandon_if_deaf)
        await self.call("PUBLISH", self._keys.replies(self._origin), _encode([]))
        await asyncio.sleep(CONNECT_TIMEOUT_S)

    def _abandon_if_deaf(self) -> None:
        if not self._heard:
            self.abandon()

    def _give_up(self, sequence: int, denial: Denial) -> None:
        if sequence in self._pushes and not self._pushes[sequence].decided:
            self.abandon()  # Redis hangs, and every later command would wait behind this one
        self._settle(sequence, denial)

    def _settle(self, sequence: int, answer: Answer) -> None:
        if push := self._pushes.pop(sequence, None):
            push.timer.cancel()
            for future in push.answers.values():
                if not future.done():
                    future.set_result(answer)
            push.answers.clear()

    def _deliver(self, reply: Reply) -> None:
        if push := self._pushes.get(reply.sequence):
            future = push.answers.pop(reply.index, None)
            if future is not None and not future.done():
                future.set_result(reply)
            if push.decided and not push.answers:
                self._settle(reply.sequence, None)

    async def _read_results(self) -> None:
        while True:
            try:
                value = await self._commands.read_response()
            except ResponseError as error:
                value = error
            result = self._results.popleft()
            if not result.done():
                result.set_result(value)

    async def _read_messages(self) -> None:
        news = self._keys.news.encode()
        while True:
            _, channel, message = await self._subscription.read_response()
            self._heard = True
            if channel == news:
                self._on_news()
            else:
                for reply in _decode_replies(message):
                    self._deliver(reply)

    def _on_reader_end(self, reader: asyncio.Task[None]) -> None:
        if not reader.cancelled():
            log.warning("Redis lost", extra={"error": str(reader.exception())})
        self.abandon()


def _keeps_everything(settings: list[bytes] | RedisError, info: bytes | RedisError) -> bool:
    if isinstance(settings, RedisError) or isinstance(info, RedisError):
        return False
    facts = dict(zip(settings[::2], settings[1::2], strict=True))
    facts.update(line.partition(b":")[::2] for line in info.splitlines())
    wanted = {
        b"appendonly": b"yes",
        b"appendfsync": b"always",
        b"no-appendfsync-on-rewrite": b"no",
        b"role": b"master",
        b"connected_slaves": b"0",
        # The file that was only just switched on holds nothing until its first rewrite ends.
        b"aof_rewrite_in_progress": b"0",
        b"aof_rewrite_scheduled": b"0",
    }
    evicts = facts.get(b"maxmemory-policy") != b"noeviction" and facts.get(b"maxmemory") != b"0"
    return not evicts and wanted.items() <= facts.items()
