"""Reading a request's body: whole, uncompressed, within its limit and within the memory budget."""

import asyncio
from concurrent.futures import Executor

import pyarrow as pa
from falcon.asgi import Request

from api.codes import refuse
from api.exchange import Exchange

SMALL_BYTES = 64 << 10  # up to here, work on a body costs less than handing it to a thread

_CODECS = {"": None, "identity": None, "gzip": "gzip", "x-gzip": "gzip", "zstd": "zstd"}
_STRIDE_BYTES = 1 << 20


class Budget:
    """The bytes of bodies that a listener holds in this process.

    Bytes count as they arrive, not as they are announced, so a silent connection holds none.
    Small bodies may use a reserve that large ones cannot reach.
    """

    def __init__(self, limit_bytes: int) -> None:
        self.limit_bytes = limit_bytes
        self.reserve_bytes = limit_bytes // 4
        self.used_bytes = 0


class Hold:
    """One request's part of a budget."""

    __slots__ = ("_budget", "_size_bytes")

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._size_bytes = 0

    def check(self, size_bytes: int) -> None:
        """Raise 503 unless it could be this large now. Alone, it may be as large as it likes."""
        budget = self._budget
        others_bytes = budget.used_bytes - self._size_bytes
        room_bytes = budget.limit_bytes + budget.reserve_bytes * (size_bytes <= SMALL_BYTES)
        if others_bytes + size_bytes > room_bytes and others_bytes > budget.reserve_bytes:
            raise refuse("overloaded")

    def resize(self, size_bytes: int) -> None:
        if size_bytes > self._size_bytes:
            self.check(size_bytes)
        self._budget.used_bytes += size_bytes - self._size_bytes
        self._size_bytes = size_bytes


def media_type(request: Request) -> str:
    return (request.content_type or "").partition(";")[0].strip().lower()


async def read_body(request: Request, limit_bytes: int, hold: Hold, threads: Executor) -> bytes:
    """Give the body, or raise Refusal as early as can be. The caller releases `hold`."""
    encoding = (request.get_header("content-encoding") or "").lower()
    if encoding not in _CODECS:
        raise refuse("unsupported_encoding")
    if (request.get_header("transfer-encoding") or "chunked").lower() != "chunked":
        raise refuse("unsupported_encoding")
    declared_bytes = int((request.get_header("content-length") or "").lstrip("0") or 0)
    if declared_bytes > limit_bytes:
        raise refuse("body_too_large", limit=limit_bytes)
    hold.check(declared_bytes)
    data = await _receive(request.scope["exchange"], limit_bytes, hold)
    if (codec := _CODECS[encoding]) is None:
        return data
    if len(data) <= SMALL_BYTES:
        small = expand(data, codec, min(limit_bytes, SMALL_BYTES))
        if small is not None:
            hold.resize(len(small))
            return small
    loop = asyncio.get_running_loop()
    large = await loop.run_in_executor(threads, expand, data, codec, limit_bytes)
    if large is None:
        raise refuse("body_too_large", limit=limit_bytes)
    hold.resize(len(large))
    return large


async def _receive(exchange: Exchange, limit_bytes: int, hold: Hold) -> bytes:
    parts: list[bytes] = []
    size_bytes = 0
    while pieces := await exchange.read():
        # Joined at once, since a chunk of one byte takes forty as an object.
        parts.append(b"".join(pieces))
        size_bytes += len(parts[-1])
        if size_bytes > limit_bytes:
            raise refuse("body_too_large", limit=limit_bytes)
        hold.resize(size_bytes)
        if exchange.complete:
            break
    return b"".join(parts)


def expand(data: bytes, codec: str, limit_bytes: int) -> bytes | None:
    """Decompress every member of a stream, or give None as soon as that passes the limit."""
    if not data:  # Arrow would read this as an empty stream, and a PUT would empty its table
        raise refuse("invalid_encoding", encoding=codec)
    parts = []
    left_bytes = limit_bytes + 1
    try:
        with pa.CompressedInputStream(pa.BufferReader(data), codec) as stream:
            while left_bytes and (part := stream.read(min(left_bytes, _STRIDE_BYTES))):
                parts.append(part)
                left_bytes -= len(part)
    except (OSError, pa.ArrowException):
        raise refuse("invalid_encoding", encoding=codec) from None
    return b"".join(parts) if left_bytes else None
