"""Retries, against a server that follows a script."""

import json
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from rowgate import Client, OutcomeUnknown, Refused, Unavailable
from tests.harness import free_port

WRITTEN = {"written": 1, "replaced": 0, "missing": 0, "epoch": 1}
HANG_UP = "hang up"


class Scripted(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.keys.append(self.headers["Idempotency-Key"])
        self.server.peers.add(self.client_address)
        status = self.server.script.pop(0)
        if status == HANG_UP:
            self.close_connection = True
            return
        body = json.dumps(WRITTEN if status == 200 else {"error": "no", "message": "no"}).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Retry-After", str(self.server.retry_after_s))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.keys, server.peers, server.retry_after_s = [], set(), 0
        Thread(target=server.serve_forever, args=(0.01,)).start()
        with Client(f"http://127.0.0.1:{server.server_port}") as server.client:
            yield server
        server.shutdown()


def test_retries_keep_their_key_and_the_next_batch_gets_another(server):
    server.script = [429, 503, 504, HANG_UP, 200, 200]
    assert server.client.write("t", [{}]).written == 1
    server.client.write("t", [{}])
    assert len(set(server.keys[:5])) == 1
    assert server.keys[5] != server.keys[0]
    assert len(server.peers) == 2


@pytest.mark.parametrize(
    ("status", "failure"),
    [(400, Refused), (429, Unavailable), (503, Unavailable), (500, OutcomeUnknown)],
)
def test_a_retry_after_beyond_the_deadline_ends_the_call(server, status, failure):
    server.script, server.retry_after_s = [status, 200], 3600
    with pytest.raises(failure):
        server.client.write("t", [{}])


@pytest.mark.parametrize("first", [504, HANG_UP])
def test_a_refusal_does_not_settle_an_earlier_doubt(server, first):
    server.script = [first, 401]
    with pytest.raises(OutcomeUnknown) as raised:
        server.client.write("t", [{}])
    assert raised.value.idempotency_key == server.keys[0]


def test_a_server_that_was_never_reached_has_written_nothing():
    with pytest.raises(Unavailable, match="cannot reach"):
        Client(f"http://127.0.0.1:{free_port()}", deadline_s=0.1).write("t", [{}])


def test_importing_the_client_loads_only_the_standard_library():
    script = (
        "import sys; before = set(sys.modules); import rowgate;"
        "new = {name.split('.')[0] for name in set(sys.modules) - before};"
        "print(new - sys.stdlib_module_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "{'rowgate'}\n"
