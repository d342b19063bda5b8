"""One request on a connection: its body as it arrives, and the ASGI callables that answer it."""

import asyncio
from collections.abc import Mapping
from typing import Any, Protocol

from api.refusal import Refusal

# Falcon awaits a first event before it routes. This one comes at once and asks for no body, so
# that a request can be refused for its headers alone. Routes read the body with `Exchange.read`.
_NO_BODY_YET = {"type": "http.request", "body": b"", "more_body": True}

Headers = list[tuple[bytes, bytes]]


class Carrier(Protocol):
    def want_body(self, exchange: "Exchange") -> None: ...
    def respond(self, exchange: "Exchange", status: int, headers: Headers, body: bytes) -> None: ...


class Exchange:
    __slots__ = (
        "_carrier",
        "_start",
        "answered",
        "complete",
        "failure",
        "keep_alive",
        "pieces",
        "scope",
        "started",
        "unread_bytes",
        "waiter",
    )

    def __init__(self, carrier: Carrier, scope: dict[str, Any], keep_alive: bool) -> None:
        self._carrier = carrier
        self.scope = scope
        self.keep_alive = keep_alive
        self.pieces: list[bytes] = []
        self.unread_bytes = 0
        self.complete = False  # the whole body has arrived
        self.started = False
        self.answered = False
        self.failure: Refusal | None = None
        self.waiter: asyncio.Future[None] | None = None

    async def read(self) -> list[bytes]:
        """Give the next pieces of the body, or none at its true end. Raise Refusal if it is cut."""
        while not self.pieces and not self.complete:
            if self.failure:
                raise self.failure
            self.waiter = asyncio.get_running_loop().create_future()
            self._carrier.want_body(self)
            await self.waiter
        pieces, self.pieces, self.unread_bytes = self.pieces, [], 0
        return pieces

    def wake(self) -> None:
        if self.waiter is not None:
            if not self.waiter.done():
                self.waiter.set_result(None)
            self.waiter = None

    def fail(self, failure: Refusal) -> None:
        self.failure = self.failure or failure
        self.wake()

    async def receive(self) -> Mapping[str, Any]:
        return _NO_BODY_YET

    async def send(self, event: Mapping[str, Any]) -> None:
        """Send head and body in one write. No route streams its reply."""
        if event["type"] == "http.response.start":
            self._start = event
        else:
            start = self._start
            self._carrier.respond(self, start["status"], start["headers"], event.get("body", b""))
