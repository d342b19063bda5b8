"""How a call to the server can fail, sorted by the caller's next move."""

from dataclasses import dataclass
from typing import Any

PROBLEMS_SHOWN_MAX = 5


@dataclass(frozen=True)
class Problem:
    """One fault in a refused batch. `row` counts from 0."""

    row: int | None
    column: str | None
    message: str

    def __str__(self) -> str:
        row = None if self.row is None else f"row {self.row}"
        return ": ".join(part for part in (row, self.column, self.message) if part)


class RowgateError(Exception):
    """The base of every failure that the client reports."""


class Refused(RowgateError):
    """Nothing was written, and the same request would be refused again: change it."""

    def __init__(self, status: int, reply: dict[str, Any]) -> None:
        super().__init__(status, reply)
        self.status = status
        self.reply = reply
        self.code: str = reply["error"]
        self.message: str = reply["message"]
        self.problems = [
            Problem(problem.get("row"), problem.get("column"), problem["message"])
            for problem in reply.get("problems", ())
        ]

    def __str__(self) -> str:
        shown = map(str, self.problems[:PROBLEMS_SHOWN_MAX])
        return "\n  ".join([f"{self.message} ({self.status} {self.code})", *shown])


class KeyReused(RowgateError):
    """Nothing was written: the idempotency key was spent on another batch. Take a new key."""

    def __init__(self, idempotency_key: str, first_reply: dict[str, int]) -> None:
        super().__init__(idempotency_key, first_reply)
        self.idempotency_key = idempotency_key
        self.first_reply = first_reply

    def __str__(self) -> str:
        return f"the key {self.idempotency_key!r} was used for another batch; nothing was written"


class Unavailable(RowgateError):
    """Nothing was written: the server was away or busy. Send the same request later."""


class OutcomeUnknown(RowgateError):
    """The batch may have landed, or may still land. Send it again with `idempotency_key`."""

    def __init__(self, cause: str, idempotency_key: str) -> None:
        super().__init__(cause, idempotency_key)
        self.cause = cause
        self.idempotency_key = idempotency_key

    def __str__(self) -> str:
        return f"{self.cause}; the batch may have landed: retry with key {self.idempotency_key!r}"
