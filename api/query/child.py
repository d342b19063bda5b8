"""A query process. It answers its front-end over standard input, one statement at a time."""

import os
import resource
import signal
import sys
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from threading import Thread
from typing import NoReturn

import duckdb
import msgspec
import pyarrow as pa

from api.query import engine
from api.query.codes import damaged, refuse
from api.query.messages import Failure, Job, Names, Result, Statement
from api.query.statement import Inspector
from api.refusal import Refusal
from store.catalog import MIB, QueryLimits
from store.errors import Damaged
from store.process import tune_process

_SLACK_BYTES = 64 * MIB  # stacks, and allocators that reserve memory in large steps
_RECURSION_MAX = 10_000  # room for the tree of the deepest expression that DuckDB takes
_QUESTIONS = msgspec.msgpack.Decoder(Statement | Job)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the front-end says when to stop
    Thread(target=_exit_with, args=(os.getppid(),), daemon=True).start()
    tune_process()
    sys.setrecursionlimit(_RECURSION_MAX)
    with suppress(EOFError, ConnectionError):
        _serve(Connection(0), msgspec.json.decode(sys.argv[1], type=QueryLimits))
    os._exit(0)


def _serve(pipe: Connection, limits: QueryLimits) -> NoReturn:
    parser = engine.new_database(limits)
    engine.lock(parser, [])
    inspector = Inspector(parser)
    inspector.names("select 1")  # loads what is loaded lazily, before the limit is set
    database = engine.new_database(limits)
    idle_bytes = _data_bytes()
    _confine(idle_bytes + _SLACK_BYTES + limits.memory_bytes)
    # Allocators keep what a large query took, and the kernel goes on counting it.
    spent_bytes = idle_bytes + _SLACK_BYTES // 2 + limits.memory_bytes // 8
    pipe.send_bytes(b"ready")
    while True:
        question = _QUESTIONS.decode(pipe.recv_bytes())
        answer: Names | Result | Failure
        try:
            if isinstance(question, Statement):
                answer = inspector.names(question.sql)
            else:
                inspector.check_bound(question.relations)
                body = engine.run_job(database, question, limits)
                answer = Result(_data_bytes() > spent_bytes)
        except Exception as error:
            refusal = _refusal(error, question.root if isinstance(question, Job) else "", limits)
            is_broken = refusal.code in ("query_out_of_memory", "query_unavailable")
            answer = Failure(
                refusal.code, refusal.message, is_broken or _data_bytes() > spent_bytes
            )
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


def _data_bytes() -> int:
    """Give the memory that RLIMIT_DATA counts. Only Linux tells, and only Linux enforces it."""
    if sys.platform != "linux":
        return 0
    return int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()


def _confine(data_bytes_max: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
    if sys.platform == "linux":
        with suppress(ValueError):  # the operator's own limit is lower still
            resource.setrlimit(resource.RLIMIT_DATA, (data_bytes_max, data_bytes_max))


def _refusal(error: Exception, root: str, limits: QueryLimits) -> Refusal:
    text = str(error)
    if isinstance(error, Refusal):
        return error
    if isinstance(error, Damaged):
        return damaged(error, root)
    if isinstance(error, TimeoutError) or text.upper().startswith("INTERRUPT ERROR"):
        return refuse("query_timeout", limit=limits.timeout_s)
    if isinstance(error, MemoryError) or text.startswith("Out of Memory") or "bad_alloc" in text:
        return refuse("query_out_of_memory", limit=limits.memory_bytes // MIB)
    if isinstance(error, RecursionError):
        return refuse("invalid_sql", problem="The statement or its result is nested too deeply.")
    if isinstance(error, duckdb.Error | pa.ArrowException):
        store = f"{os.path.realpath(root)}/" if root else ""
        return refuse("invalid_sql", problem=text.replace(store, ""))
    with suppress(OSError):
        traceback.print_exception(error)
    return refuse("query_unavailable", problem=f"failed with {type(error).__name__}")


if __name__ == "__main__":
    main()
