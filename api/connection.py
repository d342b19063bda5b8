"""HTTP/1.1 on one socket, for uvicorn to run: httptools parses, and this bounds time and memory.

uvicorn's own protocol has no deadline or size limit for headers, asks for the body before a
request can be refused, and takes a request with `Upgrade: h2c` to have no body.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import unquote

import httptools
from uvicorn.config import Config
from uvicorn.server import ServerState

from api.codes import refusal_body, refuse
from api.exchange import Exchange, Headers
from api.refusal import Refusal

if TYPE_CHECKING:
    from api.front import Front

HEAD_BYTES_MAX = 32 << 10
IDLE_S = 75  # longer than proxies keep an idle connection, so that they are the ones to close it
BYTES_PER_SECOND_MIN = 1024  # a body or a reply that moves more slowly runs out of time
LINGER_S = 30
LAST_CALL_S = 0.1
PIPELINED_MAX = 128
TICK_S = 0.5

_ASGI = {"version": "3.0", "spec_version": "2.3"}
_STATUS_LINES = {s.value: f"HTTP/1.1 {s.value} {s.phrase}\r\n".encode() for s in HTTPStatus}
# Every read is parsed before the next, so all connections share a buffer. A connection gets only
# its small part until a route wants its body: waiting connections then hold little.
_BUFFER = memoryview(bytearray(512 << 10))
_SMALL_BUFFER = _BUFFER[: 32 << 10]


class Connection(asyncio.BufferedProtocol):
    def __init__(
        self,
        config: Config,
        server_state: ServerState,
        app_state: dict[str, Any],
        on_close: Callable[[], object],
    ) -> None:
        self._app = config.loaded_app
        self._server, self._on_close = server_state, on_close
        self._front: Front = app_state["front"]
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpRequestParser(self)
        self._exchanges: deque[Exchange] = deque()  # the first one is being served
        self._arriving: Exchange | None = None  # the one whose body the parser is in
        self._url = b""
        self._headers: Headers = []
        self._head_bytes = 0
        self._unparsed_bytes = 0  # read since the parser last gave a head or a piece of body
        self._in_head = False
        self._paused = False
        self._deaf = False  # takes no more requests, and drops whatever arrives
        self._peer_done = False
        self._stopping = False
        self._unsent_bytes = 0
        self._deadline_s = self._loop.time() + self._front.read_timeout_s

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._local = transport.get_extra_info("sockname")[:2]
        self._peer = (transport.get_extra_info("peername") or ("", 0))[:2]
        self._listener = "public" if self._local[1] == self._front.public_port else "main"
        self._server.connections.add(cast(Any, self))
        self._timer = self._loop.call_later(TICK_S, self._tick)

    def connection_lost(self, exc: Exception | None) -> None:
        self._server.connections.discard(cast(Any, self))
        self._on_close()
        self._timer.cancel()
        self._stop_hearing(refuse("incomplete_body"))
        self._exchanges.clear()
        del self._parser  # it refers back to this connection

    def eof_received(self) -> bool:
        self._peer_done = True
        self._stop_hearing(refuse("incomplete_body"))
        return bool(self._exchanges)  # a client may stop sending and still wait for its reply

    def shutdown(self) -> None:
        """Close after the next reply. An idle client's request may be on its way already."""
        self._stopping = True
        if not (self._exchanges or self._in_head or self._unsent_bytes):
            self._deadline_s = self._loop.time() + LAST_CALL_S

    def get_buffer(self, sizehint: int) -> memoryview:
        wanted = self._arriving is not None and self._arriving.waiter is not None
        return _BUFFER if wanted or self._deaf else _SMALL_BUFFER

    def buffer_updated(self, nbytes: int) -> None:
        if not self._deaf:
            self._unparsed_bytes += nbytes
            self._parse(_BUFFER[:nbytes])

    def _parse(self, data: bytes | memoryview) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            # The parser stopped after the head. Go on as if no upgrade had been asked for.
            head = b"".join(b"%b: %b\r\n" % pair for pair in self._headers if pair[0] != b"upgrade")
            line = b"%b %b HTTP/1.1\r\n" % (self._parser.get_method(), self._url)
            self._parser = httptools.HttpRequestParser(self)
            self._parse(b"".join((line, head, b"\r\n", data[upgrade.args[0] :])))
        except httptools.HttpParserError as error:
            cause = error.__context__
            self._reject(cause if isinstance(cause, Refusal) else refuse("malformed_request"))
        else:
            if self._unparsed_bytes > HEAD_BYTES_MAX + len(data):
                self._reject(refuse("headers_too_large", limit=HEAD_BYTES_MAX))

    def on_message_begin(self) -> None:
        self._url, self._headers, self._head_bytes, self._in_head = b"", [], 0, True
        if not self._exchanges:
            self._deadline_s = self._loop.time() + self._front.read_timeout_s

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._in_head:  # trailers are not headers
            self._head_bytes += len(name) + len(value) + 4
            self._headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        parser = self._parser
        method = parser.get_method().decode()
        if self._head_bytes + len(self._url) > HEAD_BYTES_MAX:
            raise refuse("headers_too_large", limit=HEAD_BYTES_MAX)
        version = parser.get_http_version()
        if (
            len(self._exchanges) >= PIPELINED_MAX
        ):  # those before it are answered, and then it closes
            raise refuse("overloaded")
        if method == "CONNECT" or version not in ("1.1", "1.0") or not self._url.isascii():
            raise refuse("malformed_request")
        if parser.should_upgrade():
            return
        url = httptools.parse_url(self._url)
        scope = {
            "type": "http",
            "asgi": _ASGI,
            "http_version": version,
            "method": method,
            "path": unquote((url.path or b"/").decode()),
            "query_string": url.query or b"",
            "headers": self._headers,
            "server": self._local,
            "client": self._peer,
            "listener": self._listener,
        }
        keep_alive = version == "1.1" and parser.should_keep_alive()
        self._arriving = scope["exchange"] = exchange = Exchange(self, scope, keep_alive)
        self._in_head, self._unparsed_bytes = False, 0
        self._exchanges.append(exchange)
        if len(self._exchanges) == 1 and not self._unsent_bytes:
            self._serve(exchange)
        else:
            self._pause()

    def on_body(self, piece: bytes) -> None:
        exchange = cast(Exchange, self._arriving)
        self._unparsed_bytes = 0
        exchange.pieces.append(piece)
        exchange.unread_bytes += len(piece)
        if exchange.waiter is not None:
            self._grant_time(len(piece))
            exchange.wake()
        elif exchange.unread_bytes >= len(_SMALL_BUFFER):
            self._pause()

    def on_message_complete(self) -> None:
        if exchange := self._arriving:
            self._arriving = None
            exchange.complete = True
            if exchange.started:
                self._deadline_s = math.inf
            exchange.wake()

    def want_body(self, exchange: Exchange) -> None:
        if self._deadline_s == math.inf:
            self._deadline_s = self._loop.time() + self._front.read_timeout_s
            expected = b"".join(value for name, value in self._headers if name == b"expect")
            if expected.lower() == b"100-continue" and exchange.scope["http_version"] == "1.1":
                self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        self._resume()

    def respond(self, exchange: Exchange, status: int, headers: Headers, body: bytes) -> None:
        exchange.answered = True
        exchange.pieces = []
        exchange.scope.pop("exchange", None)  # so that no cycle waits for the garbage collector
        if self._transport.is_closing():
            return
        self._exchanges.popleft()
        last = self._stopping or (self._deaf and not self._exchanges)
        stays_open = exchange.keep_alive and exchange.complete and not last
        self._write(status, headers, body, stays_open)
        if not stays_open:
            self._close(gently=not exchange.complete or self._in_head or bool(self._exchanges))
        elif not self._unsent_bytes:
            self._go_on()

    def _write(self, status: int, headers: Headers, body: bytes, stays_open: bool) -> None:
        self._front.count_request(self._listener, status)
        lines = [b"%b: %b\r\n" % pair for pair in (*self._server.default_headers, *headers)]
        end = b"\r\n" if stays_open else b"connection: close\r\n\r\n"
        self._transport.writelines((b"".join((_STATUS_LINES[status], *lines, end)), body))
        self._deadline_s = self._loop.time() + self._front.read_timeout_s

    def pause_writing(self) -> None:
        self._unsent_bytes = self._transport.get_write_buffer_size()

    def resume_writing(self) -> None:
        self._unsent_bytes = 0
        if not self._transport.is_closing():
            self._go_on()

    def _go_on(self) -> None:
        if self._exchanges:
            self._serve(self._exchanges[0])
            return
        if not self._in_head and not self._deaf:
            self._deadline_s = self._loop.time() + (LAST_CALL_S if self._stopping else IDLE_S)
        self._resume()

    def _serve(self, exchange: Exchange) -> None:
        if exchange.started:
            return
        exchange.started, self._deadline_s = True, math.inf
        task = self._loop.create_task(self._run(exchange))
        self._server.tasks.add(task)
        task.add_done_callback(self._server.tasks.discard)

    async def _run(self, exchange: Exchange) -> None:
        try:
            await self._app(exchange.scope, exchange.receive, exchange.send)
        finally:
            if not exchange.answered:
                self._transport.abort()

    def _reject(self, refusal: Refusal) -> None:
        """Answer bytes that are not a request, once those before them are answered."""
        self._stop_hearing(refusal)
        if not self._exchanges:
            body = refusal_body(refusal)
            length = str(len(body)).encode()
            headers = [(b"content-type", b"application/json"), (b"content-length", length)]
            self._write(refusal.status, headers, body, stays_open=False)
            self._close(gently=True)

    def _stop_hearing(self, refusal: Refusal) -> None:
        self._deaf = True
        if self._arriving:
            self._arriving.fail(refusal)
            self._arriving = None

    def _close(self, gently: bool) -> None:
        """Closing on unread bytes resets the connection, and the client would lose its reply."""
        self._deaf, self._in_head, self._arriving = True, False, None
        self._exchanges.clear()
        if gently and not self._peer_done:
            self._deadline_s = self._loop.time() + min(LINGER_S, 3 * self._front.read_timeout_s)
            self._transport.write_eof()
            self._resume()
        else:
            self._transport.close()

    def _grant_time(self, moved_bytes: int) -> None:
        earned_s = self._deadline_s + moved_bytes / BYTES_PER_SECOND_MIN
        self._deadline_s = min(earned_s, self._loop.time() + self._front.read_timeout_s)

    def _tick(self) -> None:
        self._timer = self._loop.call_later(TICK_S, self._tick)
        if self._unsent_bytes:
            left_bytes = self._transport.get_write_buffer_size()
            self._grant_time(max(0, self._unsent_bytes - left_bytes))
            self._unsent_bytes = max(left_bytes, 1)
        if self._loop.time() < self._deadline_s:
            return
        self._deadline_s = math.inf
        if self._unsent_bytes or not (self._exchanges or self._in_head):
            self._transport.abort()
        else:
            self._reject(refuse("request_timeout"))

    def _pause(self) -> None:
        if not self._paused:
            self._paused = True
            self._transport.pause_reading()

    def _resume(self) -> None:
        if self._paused and not self._transport.is_closing():
            self._paused = False
            self._transport.resume_reading()
