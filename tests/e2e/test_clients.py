"""The Python client, and the status, query and load commands, against a real server."""

import gzip
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import uuid4

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from rowgate import Client, KeyReused, Refused
from rowgate.loader import columnar, read
from rowgate.remote import commands
from tests.harness import ROWGATE, eventually, sha256

CONFIG = f"""
epoch_interval = "20ms"
[tables.log.columns]
run = "string"
n = "int64"
[tables.items]
key = ["id"]
[tables.items.columns]
id = "int64"
price = "decimal(38,20)?"
day = "date?"
at = "timestamp?"
weight = "float64?"
[spaces.app]
[credentials.all]
token_sha256 = "{sha256("all")}"
tables = ["*"]
spaces = ["app"]
operations = ["write", "delete", "replace", "read", "monitor"]
[credentials.small]
token_sha256 = "{sha256("small")}"
tables = ["*"]
limits = {{ batch_rows = 7, body = "1KiB" }}
"""


@pytest.fixture(scope="module")
def server(serve_module):
    return serve_module(CONFIG, workers=0, token="all")


@pytest.fixture
def client(server):
    with Client(server.url, "all") as client:
        yield client


@pytest.fixture
def rowgate(server, monkeypatch):
    """Run a command in this process, with chunks of a few rows."""
    monkeypatch.setattr(read, "CHUNK_BYTES", 1024)
    monkeypatch.setattr(columnar, "CHUNK_BYTES", 1024)
    monkeypatch.setattr(columnar, "READ_ROWS", 8)

    def run(name, *arguments, exit_code=0):
        command = next(command for command in commands if command.name == name)
        env = {"ROWGATE_URL": server.url, "ROWGATE_TOKEN": "all"}
        result = CliRunner().invoke(command, map(str, arguments), env=env, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.output

    return run


class Log:
    """A file of rows for the append table, told apart from other tests' rows."""

    def __init__(self, server, path):
        self.server, self.path, self.run = server, path, uuid4().hex

    def rows(self, numbers):
        return [{"run": self.run, "n": n} for n in numbers]

    def save(self, numbers, form="ndjson"):
        rows = self.rows(numbers)
        if form in ("ndjson", "json"):
            lines = "\n".join(map(json.dumps, rows))
            self.path.write_text(lines if form == "ndjson" else json.dumps(rows, indent=1))
        else:
            frame = pl.DataFrame(rows).with_columns(pl.col("run").cast(pl.Categorical))
            getattr(frame, f"write_{form}")(self.path)
        return self.path

    def stored(self):
        rows = self.server.sql("select n from log where run = ? order by n", params=[self.run])
        return [row["n"] for row in rows]


@pytest.fixture
def log(server, tmp_path):
    return Log(server, tmp_path / "rows")


def test_python_values_come_back_as_they_went(client):
    row = {
        "id": 2**63 - 1,
        "price": Decimal("1E-20"),
        "day": date(2027, 1, 4),
        "at": datetime(2027, 1, 4, 9, 30, 0, 1, UTC),
        "weight": 0.1,
    }
    client.replace("items", [row, {"id": 1}])
    deleted = client.delete("items", [{"id": 1}, {"id": 2}], visible=True)
    assert (deleted.replaced, deleted.missing) == (1, 1)
    assert client.query_arrow("from items").to_pylist() == [row]
    assert (
        client.query("select id from items where day = ?", [row["day"]]).rows[0]["id"] == row["id"]
    )


@pytest.mark.parametrize("frame", [pa.Table.from_pylist, pd.DataFrame, pl.DataFrame])
def test_frames_are_written_as_arrow(client, log, frame):
    client.write("log", frame(log.rows(range(3))), visible=True)
    assert log.stored() == [0, 1, 2]


def test_a_filtered_pandas_frame_leaves_its_row_numbers_behind(client, log):
    client.write("log", pd.DataFrame(log.rows(range(5))).iloc[[0, 1, 4]], visible=True)
    assert log.stored() == [0, 1, 4]


@pytest.mark.parametrize("wrong", [{"weight": float("nan")}, {"at": datetime(2027, 1, 4)}])
def test_a_doubtful_value_is_refused_with_its_row(client, wrong):
    with pytest.raises(Refused) as raised:
        client.write("items", [{"id": 1}, {"id": 2} | wrong])
    assert [problem.row for problem in raised.value.problems] == [1]


def test_a_key_is_replayed_for_the_same_rows_only(client, log):
    assert not client.write("log", log.rows([1]), idempotency_key=log.run).replayed
    assert client.write("log", log.rows([1]), idempotency_key=log.run, visible=True).replayed
    with pytest.raises(KeyReused):
        client.write("log", log.rows([2]), idempotency_key=log.run)
    assert log.stored() == [1]


def test_threads_share_a_client(client, log):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: client.write("log", log.rows([n]), visible=True), range(40)))
    assert log.stored() == list(range(40))


def test_events_add_up_and_garbage_is_counted(client):
    paid = [{"event": "paid", "properties": {"sum": Decimal(sum)}} for sum in ("1.50", "2")]
    assert client.append("app", [*paid, {}], visible=True).garbage_lines == 1
    assert client.query("select sum(sum) s from evt_paid", space="app").rows == [{"s": 3.5}]


def test_query_prints_stored_text_inertly(rowgate):
    output = rowgate("query", "select chr(27) || '[2J[red]' || chr(10) as t, 5 as num, null as z")
    assert output.splitlines()[2] == r"\x1b[2J[red]\n    5  NULL"


def test_query_writes_other_formats(rowgate, tmp_path):
    assert json.loads(rowgate("query", "select 1 a", "--format", "json"))["rows"] == [{"a": 1}]
    assert json.loads(rowgate("query", "select 1 a", "--format", "ndjson")) == {"a": 1}
    rowgate("query", "select 1.50 a", "-o", tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == [{"a": Decimal("1.50")}]


def test_status_reports_the_writer_or_the_missing_token(rowgate):
    assert "working" in rowgate("status")
    assert "ROWGATE_TOKEN" in rowgate("status", "--token", "wrong", exit_code=1)


@pytest.mark.parametrize("form", ["ndjson", "json", "parquet", "ipc", "ipc_stream"])
def test_a_second_load_adds_only_what_the_file_has_gained(rowgate, log, form):
    assert "Loaded 50 rows" in rowgate("load", "log", log.save(range(50), form))
    log.save(range(90), form)
    log.path.write_bytes(gzip.compress(log.path.read_bytes()))
    output = rowgate("load", "log", log.path)
    assert "Loaded 40 rows" in output and "earlier run: 50 rows" in output
    assert "Loaded 0 rows" in rowgate("load", "log", log.path)
    assert log.stored() == list(range(90))


def test_equal_batches_all_land_and_a_new_id_loads_them_again(rowgate, log):
    rowgate("load", "log", log.save([7] * 100))
    rowgate("load", "log", log.path, "--id", log.run)
    assert log.stored() == [7] * 200


def test_a_mended_file_goes_on_even_if_its_layout_changed(rowgate, log):
    log.save([*range(70), "x", *range(71, 100)])
    assert "line 71: n: " in rowgate("load", "log", log.path, exit_code=1)
    assert 0 < len(eventually(log.stored)) < 70
    log.path.write_text(log.save(range(100)).read_text().replace("\n", "\r\n" * 20))
    rowgate("load", "log", log.path)
    assert log.stored() == list(range(100))


@pytest.mark.parametrize("numbers", [[-1, *range(1, 50)], range(49), [*range(30), *range(31, 60)]])
def test_a_change_to_loaded_rows_stops_the_load(rowgate, log, numbers):
    rowgate("load", "log", log.save(range(50)))
    assert "--id" in rowgate("load", "log", log.save(numbers), exit_code=1)
    assert log.stored() == list(range(50))


def test_batches_shrink_to_the_limits_of_a_write_only_token(rowgate, log):
    rowgate("load", "log", log.save(range(60)), "--token", "small")
    assert "Loaded 0 rows" in rowgate("load", "log", log.path, "--token", "small")
    assert log.stored() == list(range(60))


def test_upserts_keep_file_order_and_digits_and_are_never_skipped(rowgate, client, tmp_path):
    path = tmp_path / "items.json"
    rows = (f'{{"id": 1, "price": {n}.00000000000000000001}}' for n in range(60))
    path.write_text(f"[{','.join(rows)}]")
    for token in ("all", "all", "small", "small"):  # "small" may write, but not read
        client.replace("items", [])
        rowgate("load", "items", path, "--token", token)
        assert client.query("select price from items").rows == [{"price": f"59.{'0' * 19}1"}]


def test_events_load_from_lines_and_from_parquet(rowgate, server, tmp_path):
    event = {"event": "seen", "properties": {"n": 1}}
    (tmp_path / "lines").write_text(f"[INFO] no event\n{json.dumps(event)}\n")
    assert "1 bad line" in rowgate("load", "--space", "app", tmp_path / "lines")
    pq.write_table(pa.Table.from_pylist([event | {"nonce": None}]), tmp_path / "parquet")
    rowgate("load", "--space", "app", tmp_path / "parquet")
    assert server.sql("select n from evt_seen", "app") == [{"n": 1}] * 2


def test_a_killed_load_from_a_pipe_goes_on_where_it_stopped(server, log):
    content = log.save(range(250_000)).read_bytes()
    command = [*ROWGATE, "load", "log", "-", "--url", server.url, "--token", "all"]
    count = "select count(*) as rows, count(distinct n) as different from log where run = ?"
    with subprocess.Popen(command, stdin=subprocess.PIPE) as first:
        try:
            first.stdin.write(content[:-100])
            first.stdin.flush()
            eventually(lambda: server.sql(count, params=[log.run])[0]["rows"])
        finally:
            first.kill()
    assert b"earlier run" in subprocess.check_output(command, input=content)
    assert server.sql(count, params=[log.run]) == [{"rows": 250_000, "different": 250_000}]
