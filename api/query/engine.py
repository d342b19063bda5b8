"""Run one job in a DuckDB database that is made for it, locked, and thrown away afterwards."""

import os
import time
from collections.abc import Iterator
from functools import partial
from itertools import count
from threading import Timer

import duckdb
import msgspec
import pyarrow as pa

from api.query.codes import refuse
from api.query.messages import ARROW, NDJSON, Job
from api.query.proofs import prove_files, segments
from api.query.spelling import json_reply, row_texts
from api.query.views import create_view, text_list
from store.catalog import MIB, QueryLimits

_BATCH_ROWS = 8192
_BYTES_PER_THREAD = 128 * MIB
_DUCKDB_SHARE = 0.75  # of the memory limit; the rest is for what it does not count, and the result


def _thread_count(limits: QueryLimits) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min(cores or 1, limits.memory_bytes // _BYTES_PER_THREAD))


def new_database(limits: QueryLimits) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(
        config={
            "threads": _thread_count(limits),
            "async_threads": 0,
            "memory_limit": f"{int(limits.memory_bytes * _DUCKDB_SHARE)}B",
            "temp_directory": "",
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "allow_persistent_secrets": False,
            "python_enable_replacements": False,
            "enable_external_file_cache": False,
        }
    )
    # By default, SHOW followed by the name of a setting gives its value.
    connection.execute("set global TimeZone = 'UTC'; set show_behavior = 'table'")
    return connection


def lock(connection: duckdb.DuckDBPyConnection, files: list[str]) -> None:
    connection.execute(
        f"set allowed_paths = {text_list(files)};"
        "set enable_external_access = false; set lock_configuration = true"
    )


def run_job(connection: duckdb.DuckDBPyConnection, job: Job, limits: QueryLimits) -> bytes:
    """Give the body of the reply. Raise Refusal, Damaged, TimeoutError or DuckDB's errors."""
    deadline = time.monotonic() + job.remaining_s
    alarm = Timer(job.remaining_s, connection.interrupt)
    alarm.start()
    try:
        prove_files(job, deadline)
        os.chdir(job.root)  # with relative paths, no message can show where the store is
        # Lossless Arrow marks 128-bit integers, JSON and the like, but few clients can read it.
        connection.execute(f"set global arrow_lossless_conversion = {job.media_type != ARROW}")
        lock(connection, [f"{path}/{segment.name}" for path, segment in segments(job)])
        try:
            for relation in job.relations:
                create_view(connection, relation)
            return _body(connection, job, limits.result_bytes)
        finally:
            prove_files(job, deadline)  # one that changed meanwhile voids the result or the error
    finally:
        alarm.cancel()
        alarm.join()


def _body(connection: duckdb.DuckDBPyConnection, job: Job, bytes_max: int) -> bytes:
    # Unlike `execute`, this streams, so a result that is too large is never computed whole.
    result = connection.sql(job.sql, params=msgspec.json.decode(job.params_json))
    names, types = _distinct(result.columns), [str(kind) for kind in result.types]
    if any("INTERVAL" in kind for kind in types):
        result = result.project(", ".join(map(_exportable, count(1), types)))
    reader = result.to_arrow_reader(_BATCH_ROWS)
    fields = [field.with_name(name) for field, name in zip(reader.schema, names, strict=True)]
    schema = pa.schema(fields, {"rowgate.epoch": str(job.epoch)})
    batches = _batches(reader, schema)
    if job.media_type == ARROW:
        return _arrow_stream(schema, batches, bytes_max)
    fallback = partial(_duckdb_json, connection)
    if job.media_type == NDJSON:
        return b"".join(row_texts(batches, "\n", bytes_max, fallback))
    columns = [{"name": name, "type": kind} for name, kind in zip(names, types, strict=True)]
    head = b'"columns":%b,' % msgspec.json.encode(columns)
    return json_reply(head, batches, job.epoch, bytes_max, fallback)


def _exportable(position: int, kind: str) -> str:
    """Select a column, but fail on hours that would silently overflow Arrow's nanoseconds."""
    column = f"#{position}"
    if "INTERVAL" not in kind:
        return column
    too_long = f"regexp_matches({column}::varchar, '[0-9]{{7}}:[0-9][0-9]:[0-9][0-9]')"
    problem = "an INTERVAL holds a million hours or more; cast it to VARCHAR"
    return f"coalesce(case when {too_long} then error('{problem}') end, {column})"


def _batches(reader: pa.RecordBatchReader, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    try:
        for batch in reader:
            yield pa.record_batch(batch.columns, schema=schema)
    except OSError as error:  # all that Arrow's stream keeps of DuckDB's error is its text
        raise duckdb.Error(str(error)) from None


def _distinct(names: list[str]) -> list[str]:
    """Number repeated names, as `id` and `id_1`: in an object, one would hide the other."""
    taken, repeats, distinct = set(names), dict[str, int](), []
    for name in names:
        unique = name
        if name in repeats:
            while unique in taken:
                repeats[name] += 1
                unique = f"{name}_{repeats[name]}"
            taken.add(unique)
        repeats.setdefault(name, 0)
        distinct.append(unique)
    return distinct


def _arrow_stream(schema: pa.Schema, batches: Iterator[pa.RecordBatch], bytes_max: int) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
            if sink.tell() > bytes_max:
                raise refuse("result_too_large", limit=bytes_max)
    return bytes(sink.getvalue())


def _duckdb_json(
    connection: duckdb.DuckDBPyConnection, field: pa.Field, values: pa.Array
) -> pa.Array:
    with connection.cursor() as cursor:
        rows = cursor.from_arrow(pa.table([values], schema=pa.schema([field.with_name("value")])))
        return rows.project("to_json(value)::varchar").to_arrow_table()[0].combine_chunks()
