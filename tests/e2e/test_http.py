"""Bodies, connections, the full queue, and what a front-end says of itself."""

import gzip
import json
import random
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count

import pyarrow as pa
import pytest
from openapi_spec_validator import validate

from tests.harness import eventually

CONFIG = """
open_to_localhost = true
epoch_interval = "20ms"
read_timeout = "1s"
limits = { body = "2MiB" }
tables.items = { key = ["id"], columns = { id = "int64", label = "string?" } }
tables.notes.columns = { label = "string" }
tables.typed.columns = { a = "decimal(5,2)?", b = "date", c = "timestamp?", d = "float64?" }
spaces.site = {}
spaces.tiny = { storage_limit = "20B" }
"""
ITEMS = "/v1/tables/items/rows"
NDJSON = {"Content-Type": "Application/X-NDJSON; charset=utf-8"}
ids = count(1)


@pytest.fixture(scope="module")
def server(serve_module):
    server = serve_module(CONFIG, workers=0, processes=2, start=False)
    for package in ("api", "store"):  # the user's own, in the directory that rowgate starts from
        (server.directory / package).mkdir()
        (server.directory / package / "__init__.py").write_text("raise SystemExit('shadowed')")
    return server.start()


def lines(row_count):
    return "".join(f'{{"id": {next(ids)}}}\n' for _ in range(row_count)).encode()


def head(*headers, method="POST", path=ITEMS):
    start = [f"{method} {path} HTTP/1.1", "Host: localhost", "Content-Type: application/x-ndjson"]
    return "\r\n".join([*start, *headers, "", ""]).encode()


def connect(server, sent=b""):
    connection = socket.create_connection(("127.0.0.1", server.webs[0].port), timeout=30)
    connection.sendall(sent)
    return connection


def replies_on(connection):
    """Read until the server closes, and give each reply's status and JSON."""
    replies = []
    with connection, connection.makefile("rb") as stream:
        while status_line := stream.readline():
            headers = dict(line.split(b": ") for line in iter(stream.readline, b"\r\n"))
            body = stream.read(int(headers[b"content-length"]))
            replies.append((int(status_line.split()[1]), json.loads(body)))
    return replies


def exchange(server, sent):
    connection = connect(server, sent)
    connection.shutdown(socket.SHUT_WR)
    return replies_on(connection)


@pytest.mark.parametrize("row_count", [3, 30_000])
@pytest.mark.parametrize("encoding", ["identity", "gzip", "ZSTD"])
def test_chunked_and_compressed_bodies_arrive_whole(server, encoding, row_count):
    halves = [lines(1), lines(row_count - 1)]
    if encoding != "identity":
        halves = [pa.compress(half, encoding.lower(), asbytes=True) for half in halves]
    reply = server.post(ITEMS, iter(halves), headers=NDJSON | {"Content-Encoding": encoding})
    assert reply.json["written"] == row_count


@pytest.mark.parametrize(
    "rest",
    [
        ("Content-Length: 50", b'{"id": 1}\n'),
        ("Content-Length: 50", b""),
        ("Transfer-Encoding: chunked", b'a\r\n{"id": 1}\n\r\n'),
        ("Transfer-Encoding: chunked", b'a\r\n{"id": 1}\n\r\nnot a size\r\n'),
        ("Content-Encoding: gzip", "Content-Length: 0", b""),
        ("Content-Encoding: gzip", "Content-Length: 26", gzip.compress(b'{"id": 1}\n')[:26]),
        ("Connection: Upgrade", "Upgrade: h2c", "Transfer-Encoding: chunked", b""),
    ],
)
def test_a_cut_off_put_changes_nothing_and_keeps_its_key(server, rest):
    *headers, body = rest
    key, kept = f"cut-{next(ids)}", {"id": next(ids), "label": None}
    server.write("items", [kept])
    [(status, _)] = exchange(server, head(*headers, f"Idempotency-Key: {key}", method="PUT") + body)
    assert status == 400
    retry = server.write("items", [kept], key=key)
    assert (retry.json["written"], retry.headers["Idempotent-Replayed"]) == (0, None)


def test_pipelined_requests_and_an_offered_upgrade_are_served_in_order(server):
    sent = b""
    for row_count in (1, 5000, 2, 3):
        upgrade = ["Connection: Upgrade", "Upgrade: h2c"] * (row_count == 2)
        body = lines(row_count)
        sent += head(f"Content-Length: {len(body)}", *upgrade) + body
    assert [reply["written"] for _, reply in exchange(server, sent)] == [1, 5000, 2, 3]


def test_a_long_pipeline_is_answered_in_part_and_closed(server):
    replies = replies_on(connect(server, b"GET /healthz HTTP/1.1\r\n\r\n" * 1000))
    assert replies == [(200, {"status": "ok"})] * 128


def test_the_body_is_asked_for_only_if_the_headers_pass(server):
    refused = connect(server, head("Expect: 100-continue", "Content-Length: 3000000"))
    assert [reply["error"] for _, reply in replies_on(refused)] == ["body_too_large"]
    body = lines(1)
    asking = head("Expect: 100-continue", f"Content-Length: {len(body)}", "Connection: close")
    accepted = connect(server, asking)
    assert accepted.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    accepted.sendall(body)
    assert replies_on(accepted)[0][1]["written"] == 1


def test_the_body_limit_holds_as_sent_and_as_decoded(server):
    large = b"\n" * (20 << 20)
    zipped = NDJSON | {"Content-Encoding": "gzip"}
    for body, headers in ((large, NDJSON), (iter([large]), NDJSON), (gzip.compress(large), zipped)):
        assert server.post(ITEMS, body, headers=headers).json["error"] == "body_too_large"


def test_slow_and_silent_connections_time_out_and_starve_nobody(server):
    with ExitStack() as stack:
        starts = [b"", b"POST /v1/ta", head("Content-Length: 2000000") + b"{"] * 70
        idle = [stack.enter_context(connect(server, start)) for start in starts]
        assert server.post(ITEMS, lines(30_000), headers=NDJSON).status == 200
        trickle = stack.enter_context(connect(server, head("Content-Length: 2000000")))
        trickle.settimeout(0.1)

        def answered():
            trickle.sendall(b"\n")
            try:
                return trickle.recv(100)
            except TimeoutError:
                return None

        assert eventually(answered).startswith(b"HTTP/1.1 408")
        statuses = [[status for status, _ in replies_on(connection)] for connection in idle]
    assert statuses == [[], [408], [408]] * 70


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"\x16\x03\x01 not http", 400),
        (head(path="/v1/tables?x=\xe9", method="GET"), 400),
        (head("Content-Length: 1", "Transfer-Encoding: chunked"), 400),
        (head("X: " + "y" * 40_000), 431),
        (b"GET / HTTP/1.1\r\nX: " + b"y" * 1_000_000, 431),
        (head("Transfer-Encoding: chunked") + b"0\r\n" + b"X: y\r\n" * 400_000, 431),
        (head(path="/nowhere"), 404),
        (head(path="/console/..%2Fapp.py", method="GET"), 404),
        (head(path="/v1/tables/nothing/rows"), 404),
        (head(path="/v1/Spaces/AppendRecords?spaceName=nothing"), 404),
        (head(method="PATCH"), 405),
        (head(method="PUT", path="/v1/tables/notes/rows"), 405),
        (head("Content-Encoding: br"), 415),
        (head().replace(b"x-ndjson", b"xml"), 415),
        (head("Idempotency-Key: " + "k" * 256), 400),
        (head(path=ITEMS + "?wait=soon"), 400),
        (head(path=ITEMS + "?wiat=visible"), 400),
        (head(path="/v1/Spaces/AppendRecords"), 400),
        (head(path="/v1/Spaces/AppendRecords?spaceName=site&fireAndForget=no"), 400),
        (head(path="/v1/tables/items/preview?limit=10001", method="GET"), 400),
        (head("X-Forwarded-For: 127.0.0.1"), 401),
        (head("Origin: http://localhost:1"), 401),
        (head().replace(b"localhost", b"localhost.example.com"), 401),
        (head().replace(b"HTTP/1.1", b"HTTP/1.0"), 401),
    ],
    ids=lambda value: repr(value)[:60],
)
def test_every_refusal_is_json(server, sent, status):
    [(given, body)] = exchange(server, sent)
    assert (given, set(body)) == (status, {"error", "message"})


def test_mangled_requests_never_fail_the_server(server):
    chance = random.Random(7)
    chunked = head("Transfer-Encoding: chunked", path="/v1/tables/notes/rows?wait=visible")
    good = chunked + b"2\r\n{}\r\n0\r\n\r\n" + head(method="GET", path="/v1/tables/notes")
    for _ in range(300):
        sent = bytearray(good)
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(sent))
            sent[at : at + chance.randrange(4)] = chance.randbytes(chance.randrange(3))
        assert all(status < 500 for status, _ in exchange(server, sent)), sent
    assert "Traceback" not in server.webs[0].log


def test_a_known_key_is_replayed_ahead_of_a_400_and_a_402(server):
    first = server.write("notes", [{"label": "once"}], key="known")
    again = server.write("notes", [{"label": 1}], key="known")
    assert (again.json, again.headers["Idempotent-Mismatch"]) == (first.json, "true")
    assert server.write("notes", [{"label": 1}], key="unknown").status == 400

    events = [{"event": "longer_than_the_limit"}]
    first = server.send_events("tiny", events, key="known")
    again = server.send_events("tiny", events, key="known")
    assert (again.json, again.headers["Idempotent-Replayed"]) == (first.json, "true")
    for options in ({"key": "unknown"}, {"visible": False}):
        full = server.send_events("tiny", events, **options).json
        assert (full["usedBytes"], full["limitBytes"]) == (first.json["appendedBytes"], 20)
    assert "storage_limit" in server.get(full["upgradeUrl"].removeprefix(server.url)).text


def test_a_paused_writer_fills_64_slots_and_then_loses_and_doubles_nothing(server):
    def send(number):
        label = 0 if number % 10 == 0 else f"paused {number}" + " " * 70_000 * (number % 10 == 1)
        return server.write("notes", [{"label": label}], visible=False)

    server.writer.pause()
    with ThreadPoolExecutor(100) as pool:
        try:
            sent = [pool.submit(send, number) for number in range(100)]
            eventually(lambda: sum(each.done() for each in sent) == 36)
            assert server.redis.llen("rowgate:queue") == 64
            assert server.get("/v1/status").json["queue"]["depth"] == 64
        finally:
            server.writer.resume()
    replies = [each.result() for each in sent]
    assert sorted(reply.status for reply in replies) == [200] * 64 + [400] * 10 + [503] * 26
    assert {reply.headers["Retry-After"] for reply in replies if reply.status == 503} == {"1"}
    server.write("notes", [])
    stored = server.sql(
        "select trim(label[8:])::int n from notes where label ^@ 'paused' order by n"
    )
    assert [row["n"] for row in stored] == [n for n, r in enumerate(replies) if r.status == 200]


def test_a_damaged_manifest_is_a_503_that_names_it(server):
    damaged = server.data_dir / "manifests" / f"{10**19}.manifest"
    damaged.write_bytes(b"damaged")
    try:
        reply = server.get("/v1/tables")
    finally:
        damaged.unlink()
    assert reply.status == 503
    assert f" manifests/{damaged.name}" in reply.json["message"]


def test_the_openapi_document_is_valid_and_the_server_keeps_to_it(server, tmp_path):
    validate(server.get("/v1/openapi.json").json)
    checks = "not_a_server_error,status_code_conformance,content_type_conformance"
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/v1/openapi.json"]
    command += ["--checks", f"{checks},response_schema_conformance", "--phases", "fuzzing"]
    command += ["--seed", "1", "--max-examples", "5", "--no-color"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr
