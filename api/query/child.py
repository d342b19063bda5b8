"""A query process. It answers its front-end over standard input, one statement at a time."""

import os
import resource
import signal
import sys
import time
import traceback
import warnings
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from threading import Thread
from typing import NoReturn

import duckdb
import msgspec

from api.query import engine
from api.query.messages import (
    MAIN,
    Failure,
    Job,
    Names,
    Result,
    Statement,
    damaged,
    out_of_memory,
    timed_out,
)
from api.query.statement import Inspector
from api.refusal import Refusal
from store.catalog import QueryLimits
from store.errors import Damaged

_MESSAGE_CHARACTERS_MAX = 4000
_RECURSION_MAX = 10_000  # room for the tree of the deepest expression that DuckDB takes
_QUESTIONS = msgspec.msgpack.Decoder(Statement | Job)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the front-end says when to stop
    Thread(target=_exit_with, args=(os.getppid(),), daemon=True).start()
    sys.setrecursionlimit(_RECURSION_MAX)
    # The way that it advises has Python rewrite the statement, after it was inspected.
    warnings.filterwarnings("ignore", "Arrow output on a DB-API result")
    with suppress(EOFError, ConnectionError):
        _serve(Connection(0), msgspec.json.decode(sys.argv[1], type=QueryLimits))
    os._exit(0)


def _serve(pipe: Connection, limits: QueryLimits) -> NoReturn:
    parser = engine.new_database(limits)
    engine.lock(parser, [])
    inspector = Inspector(parser)
    names = inspector.names("select 1")  # loads all that is loaded lazily, before the limit is set
    database = engine.new_database(limits)
    _confine(limits.memory_bytes)
    pipe.send_bytes(b"ready")
    while True:
        question = _QUESTIONS.decode(pipe.recv_bytes())
        answer: Names | Result | Failure
        try:
            if isinstance(question, Statement):
                answer = names = inspector.names(question.sql)
            else:
                bound = {each.name.lower() for each in question.relations if each.schema == MAIN}
                inspector.check_bound(names, bound)
                answer, body = Result(), engine.run_job(database, question, limits)
        except Exception as error:
            answer = _failure(error, question, limits)
        pipe.send_bytes(msgspec.msgpack.encode(answer))
        if isinstance(answer, Result):
            pipe.send_bytes(body)
            del body
        if isinstance(question, Job):  # the next database is made while nobody waits for it
            database.close()
            database = engine.new_database(limits)


def _exit_with(parent_id: int) -> NoReturn:
    while os.getppid() == parent_id:
        time.sleep(0.5)
    os._exit(0)


def _confine(memory_bytes: int) -> None:
    """Have the kernel refuse memory past the limit, on top of what an idle process holds."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
    if sys.platform == "linux":
        idle_pages = int(Path("/proc/self/statm").read_text().split()[5])
        bytes_max = idle_pages * resource.getpagesize() + memory_bytes
        resource.setrlimit(resource.RLIMIT_DATA, (bytes_max, bytes_max))


def _failure(error: Exception, question: Statement | Job, limits: QueryLimits) -> Failure:
    root = question.root if isinstance(question, Job) else ""
    refusal = _refusal(error, root, limits)
    message = refusal.message.replace(f"{os.getcwd()}/", "") if root else refusal.message
    return Failure(refusal.status, refusal.code, message[:_MESSAGE_CHARACTERS_MAX])


def _refusal(error: Exception, root: str, limits: QueryLimits) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, Damaged):
        return damaged(error, root)
    if isinstance(error, TimeoutError | duckdb.InterruptException):
        return timed_out(limits.timeout_s)
    if isinstance(error, MemoryError | duckdb.OutOfMemoryException):
        return out_of_memory(limits.memory_bytes)
    if isinstance(error, RecursionError):
        return Refusal(400, "invalid_sql", "the statement or its result is nested too deeply")
    if isinstance(error, duckdb.Error):
        return Refusal(400, "invalid_sql", str(error))
    with suppress(OSError):
        traceback.print_exception(error)
    return Refusal(500, "internal_error", f"the query failed with {type(error).__name__}")


if __name__ == "__main__":
    main()
