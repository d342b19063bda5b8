"""Send a file's chunks in order, so that a second run neither skips nor doubles a row.

The loader keeps no state: a batch's idempotency key is the load's id and the number of rows before
the batch. So equal batches at two places both land, and for a key that it knows, the server says
whether the body is the same:

1. The same: those rows are there already.
2. Another: the first reply says how many rows that batch had. Send exactly that many again. If
   these are the same, the file has only grown or is cut elsewhere, and the load goes on after them.
3. Still another: rows that were loaded have changed since. Stop, and let the user choose.
"""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from hashlib import sha256
from uuid import uuid4

from rowgate.client import events_path, garbage_lines, rows_path, table_path
from rowgate.failures import KeyReused, Refused, RowgateError
from rowgate.loader.chunks import Chunk
from rowgate.terminal import counted, inert
from rowgate.transport import Reply, Transport

PROBLEMS_SHOWN_MAX = 20
BATCH_OFFSET = re.compile(r"(?<=^malformed JSON) at byte \d+")  # means nothing in the file


@dataclass(frozen=True)
class Target:
    name: str
    is_space: bool


class Load:
    """One run. Its counts stay right when `run` raises."""

    def __init__(self, transport: Transport, target: Target, load_id: str | None) -> None:
        self.target = target
        self.rows = 0  # of the file, that are known to be stored
        self.replayed = 0  # of those, sent by an earlier run
        self.unchanged = 0  # of those, skipped by an upsert table
        self.garbage = 0
        self._transport = transport
        self._id = load_id

    def run(self, chunks: Iterator[Chunk], on_batch: Callable[[], None]) -> None:
        if self._is_upsert():
            # Nothing can double there, and a replay would hide what others wrote in between.
            self._id = uuid4().hex
        pending, following = next(chunks, None), next(chunks, None)
        if pending and not self._id:
            self._id = sha256(pending[:1].body()).hexdigest()
        rows_max: int | None = None
        rows_first_sent: int | None = None  # case 2
        while pending:
            while following and len(pending) < (rows_first_sent or 0):
                pending, following = pending + following, next(chunks, None)
            batch = pending[: rows_first_sent or rows_max]
            try:
                reply = self._send(batch, last=not following and len(batch) == len(pending))
            except KeyReused as reused:
                if rows_first_sent is not None:
                    raise self._changed(batch) from reused
                rows_first_sent = self._stored(reused.first_reply)
                continue
            except Refused as refused:
                if refused.status != 413 or len(batch) == 1 or rows_first_sent:
                    raise self._located(refused, batch) from refused
                rows_max = len(batch) // 2
                continue
            self._count(batch, reply)
            on_batch()
            pending, rows_first_sent = pending[len(batch) :], None
            if not pending:
                pending, following = following, next(chunks, None)

    def _is_upsert(self) -> bool:
        if self.target.is_space:
            return False
        try:
            # Unlike the table's description, this is shown to a token that may only write.
            paths = self._transport.call("GET", "/v1/openapi.json").json()["paths"]
        except Refused as refused:
            if refused.status == 401:
                raise
            return False  # the public listener, which has no upsert tables
        write = paths.get(f"{table_path(self.target.name)}/rows", {}).get("post", {})
        return bool(write.get("x-rowgate-key"))

    def _send(self, batch: Chunk, last: bool) -> Reply:
        path = (events_path if self.target.is_space else rows_path)(self.target.name, last)
        key = f"load-{sha256(os.fsencode(self._id or '')).hexdigest()[:32]}-{self.rows}"
        headers = {"Content-Type": batch.media_type}
        return self._transport.call("POST", path, batch.body(), headers, key)

    def _stored(self, reply: dict[str, int]) -> int:
        return reply["appendedLines" if self.target.is_space else "written"]

    def _count(self, batch: Chunk, reply: Reply) -> None:
        self.rows += len(batch)
        if reply.replayed:
            self.replayed += len(batch)
        else:
            self.unchanged += max(len(batch) - self._stored(reply.json()), 0)
            self.garbage += garbage_lines(reply)

    def _changed(self, batch: Chunk) -> RowgateError:
        return RowgateError(
            f"other rows were loaded from here in the last 24 hours: the difference is between "
            f"{batch.place(0, self.rows)} and {batch.place(len(batch) - 1, self.rows)}.\n"
            "If this is a new file, load all of it with --id and a new name. If it is the same "
            "file, undo the change: those rows are stored already."
        )

    def _located(self, refused: Refused, batch: Chunk) -> RowgateError:
        if refused.status == 413:
            return RowgateError(f"{batch.place(0, self.rows)}: {refused.message}")
        if not refused.problems:
            return refused
        total = refused.reply["problem_count"]
        lines = [counted(total, "problem")]
        for problem in refused.problems[:PROBLEMS_SHOWN_MAX]:
            place = None if problem.row is None else batch.place(problem.row, self.rows)
            message = BATCH_OFFSET.sub("", problem.message)
            lines.append(inert(": ".join(filter(None, (place, problem.column, message)))))
        if total > PROBLEMS_SHOWN_MAX:
            lines.append(f"and {total - PROBLEMS_SHOWN_MAX:,} more")
        return RowgateError("\n  ".join(lines))
