"""One HTTP call, repeated until it has a verdict or its deadline has passed."""

import json
import random
import selectors
import ssl
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException, HTTPMessage, HTTPSConnection
from os import getpid
from typing import Any
from urllib.parse import urlsplit
from weakref import finalize

from rowgate.failures import KeyReused, OutcomeUnknown, Refused, Unavailable

URL_DEFAULT = "http://127.0.0.1:7070"
PAUSE_FIRST_S = 0.05
PAUSE_MAX_S = 5.0
CONNECT_TIMEOUT_S = 10.0
NOT_TAKEN = (408, 429, 503)
NO_VERDICT = (502, 504)


@dataclass(frozen=True)
class Reply:
    status: int
    headers: HTTPMessage
    body: bytes

    @property
    def replayed(self) -> bool:
        return self.headers.get("Idempotent-Replayed") == "true"

    def json(self) -> Any:
        return json.loads(self.body)


class _NotSent(Exception):
    """The server cannot have seen the whole request."""


class Transport:
    """Keep connections alive between calls. Safe to share between threads, and across a fork.

    With `await_server=False`, a server that has never answered is not waited for.
    """

    def __init__(
        self, url: str, token: str | None, deadline_s: float, *, await_server: bool = True
    ) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.username:
            raise ValueError(f"the URL must look like {URL_DEFAULT}")
        token = (token or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise ValueError("the token holds characters that no token has")
        self.url = url
        self._tls = ssl.create_default_context() if parts.scheme == "https" else None
        self._address = (parts.hostname, parts.port or (443 if self._tls else 80))
        self._prefix = parts.path.rstrip("/")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._deadline_s = deadline_s
        self._await_server = await_server
        self._idle: deque[tuple[int, HTTPConnection]] = deque()
        finalize(self, _close_all, self._idle)

    def close(self) -> None:
        _close_all(self._idle)

    def call(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        headers: dict[str, str] | None = None,
        idempotency_key: str | None = None,
    ) -> Reply:
        """Return the 200 reply. A call without an idempotency key must be a read."""
        headers = self._headers | (headers or {})
        if idempotency_key is not None:
            headers["Idempotency-Key"] = idempotency_key
        deadline = time.monotonic() + self._deadline_s
        backoff_s = PAUSE_FIRST_S
        in_doubt = False
        failure: Exception
        while True:
            pause_s = random.uniform(backoff_s / 2, backoff_s)
            backoff_s = min(backoff_s * 2, PAUSE_MAX_S)
            try:
                reply = self._attempt(method, self._prefix + path, body, headers, deadline)
            except _NotSent as error:
                failure = Unavailable(f"cannot reach {self.url}: {error}")
                untrusted = isinstance(error.__cause__, ssl.SSLCertVerificationError)
                if untrusted or not self._await_server:
                    break
            except (OSError, HTTPException) as error:
                failure = Unavailable(f"no reply from {self.url}: {error}")
                in_doubt = True
            else:
                self._await_server = True
                if reply.status == 200:
                    if idempotency_key and reply.headers.get("Idempotent-Mismatch") == "true":
                        raise KeyReused(idempotency_key, reply.json())
                    return reply
                failure = _refusal(reply)
                if reply.status >= 500 or reply.status in NOT_TAKEN:
                    failure = Unavailable(str(failure))
                    in_doubt |= reply.status not in NOT_TAKEN
                if reply.status not in NOT_TAKEN + NO_VERDICT:
                    break
                if (retry_after := reply.headers.get("Retry-After", "")).isdecimal():
                    pause_s += int(retry_after)
            if time.monotonic() + pause_s >= deadline:
                break
            time.sleep(pause_s)
        # A refusal speaks for its own attempt only: an earlier one may still have landed.
        if in_doubt and idempotency_key is not None:
            raise OutcomeUnknown(str(failure), idempotency_key) from failure
        raise failure

    def _attempt(
        self, method: str, path: str, body: bytes | None, headers: dict[str, str], deadline: float
    ) -> Reply:
        connection = self._connection(deadline)
        try:
            unsent = None
            try:
                connection.sock.settimeout(_left_s(deadline))
                connection.request(method, path, body, headers)
            except OSError as error:
                unsent = error  # A server that refuses a body early hangs up, but leaves a reply.
            try:
                if connection.sock is not None:
                    connection.sock.settimeout(_left_s(deadline))
                response = connection.getresponse()
                reply = Reply(response.status, response.headers, response.read())
            except (OSError, HTTPException):
                if unsent:
                    raise _NotSent(unsent) from unsent
                raise
        except BaseException:
            connection.close()
            raise
        if unsent or response.will_close:
            connection.close()
        else:
            self._idle.append((getpid(), connection))
        return reply

    def _connection(self, deadline: float) -> HTTPConnection:
        with suppress(IndexError):
            while True:
                owner, connection = self._idle.pop()
                if owner == getpid() and not _hung_up(connection):
                    return connection
                connection.close()
        timeout_s = min(_left_s(deadline), CONNECT_TIMEOUT_S)
        if self._tls:
            connection = HTTPSConnection(*self._address, timeout=timeout_s, context=self._tls)
        else:
            connection = HTTPConnection(*self._address, timeout=timeout_s)
        try:
            connection.connect()
        except OSError as error:
            connection.close()
            raise _NotSent(error) from error
        return connection


def _left_s(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0.001)


def _hung_up(connection: HTTPConnection) -> bool:
    with selectors.DefaultSelector() as selector:
        selector.register(connection.sock, selectors.EVENT_READ)
        return bool(selector.select(0))


def _close_all(idle: deque[tuple[int, HTTPConnection]]) -> None:
    with suppress(IndexError):
        while True:
            idle.pop()[1].close()


def _refusal(reply: Reply) -> Refused:
    try:
        return Refused(reply.status, reply.json())
    except (ValueError, KeyError, TypeError):
        message = "the reply is not rowgate's; check the URL and any proxy"
        return Refused(reply.status, {"error": "foreign_reply", "message": message})
