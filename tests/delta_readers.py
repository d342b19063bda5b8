"""Reading a Delta table with other people's engines."""

import polars as pl
import pyarrow as pa
from deltalake import DeltaTable


def served_rows(server, relation):
    """Give all that `/v1/query` has in a table or view, as Python values."""
    accept = {"Accept": "application/vnd.apache.arrow.stream"}
    reply = server.post("/v1/query", json={"sql": f"select * from {relation}"}, headers=accept)
    assert reply.status == 200, reply.text
    return pa.ipc.open_stream(reply.body).read_all().to_pylist()


def with_polars(location, storage_options=None, version=None):
    return pl.read_delta(location, version=version, storage_options=storage_options).to_dicts()


def with_delta_rs(location, storage_options=None, version=None):
    table = DeltaTable(location, version=version, storage_options=storage_options)
    return pa.table(table.scan()).to_pylist()


def assert_engines_read(location, expected, **options):
    for read in (with_polars, with_delta_rs):
        rows = read(location, **options)
        assert _in_order(rows) == _in_order(expected), read.__name__


def _in_order(rows):
    # The types count too, since 1 == 1.0 == True.
    typed = ([(name, value, type(value)) for name, value in row.items()] for row in rows)
    return sorted(typed, key=lambda row: [str(value) for _, value, _ in row])
