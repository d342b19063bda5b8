"""Credentials, limits and the public listener, across two front-ends."""

import itertools
import json
import os
import shutil
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import Queue

import pytest

from tests.harness import eventually, free_port, sha256

PAGE_PORT = free_port()
PAGE, FOREIGN = f"http://127.0.0.1:{PAGE_PORT}", f"http://localhost:{PAGE_PORT}"
EVENTS = "/v1/Spaces/AppendRecords?spaceName="
CREDENTIALS = {
    "admin": 'tables = ["*"]\nspaces = ["*"]\n'
    'operations = ["write", "delete", "replace", "read", "monitor"]',
    "writer": 'tables = ["items", "clicks"]\nspaces = ["site"]',
    "deleter": 'tables = ["items"]\noperations = ["delete"]',
    "replacer": 'tables = ["items"]\noperations = ["replace"]',
    "reader": 'tables = ["items"]\nspaces = ["site"]\noperations = ["read"]',
    "watcher": 'operations = ["monitor"]',
    "page": f'public = true\norigins = ["{PAGE}"]\ntables = ["clicks"]\nspaces = ["site"]',
    "anywhere": 'public = true\ntables = ["clicks"]',
    "hourly": 'tables = ["clicks"]\nlimits = { rate = "40/h" }',
    "brisk": 'tables = ["clicks"]\nlimits = { rate = "10/s" }',
    "varied": 'tables = ["*"]\nspaces = ["site"]\nlimits = { new_values = "4/h" }',
    "small": 'tables = ["clicks"]\nlimits = { rate = "2/h", batch_rows = 2, body = "100B" }',
    "once": 'public = true\nspaces = ["site"]\nlimits = { rate = "1/h" }',
    "doomed": 'tables = ["clicks"]',
}


def token(name):
    return f"s3cret-{name}"


def config(credentials=CREDENTIALS):
    sections = [
        f'[credentials.{name}]\ntoken_sha256 = "{sha256(token(name))}"\n{lines}\n'
        for name, lines in credentials.items()
    ]
    return """
        epoch_interval = "20ms"
        trusted_proxies = ["127.0.0.1", "10.0.0.0/8"]
        tables.items = { key = ["id"], columns = { id = "string", label = "string?" } }
        tables.clicks.columns = { label = "string" }
        tables.private.columns = { label = "string" }
        spaces.site = {}
        spaces.office = {}
    """ + "".join(sections)


@pytest.fixture(scope="module")
def server(serve_module):
    return serve_module(config(), web=2, workers=0, public=True, token=token("admin"))


def click(listener, name, labels, **options):
    rows = [{"label": label} for label in labels]
    return listener.write("clicks", rows, visible=False, token=token(name), **options)


# Each call: who may make it on the main port, and on the public port what those two tokens get.
READERS = {"admin", "reader"}
CALLS = [
    ("POST", "/v1/tables/clicks/rows", {"admin", "writer"}, {"page": 200, "anywhere": 200}),
    ("POST", "/v1/tables/items/rows", {"admin", "writer"}, {"page": 404, "anywhere": 404}),
    ("POST", "/v1/tables/private/rows", {"admin"}, {"page": 404, "anywhere": 404}),
    ("POST", EVENTS + "site", {"admin", "writer"}, {"page": 200, "anywhere": 403}),
    ("POST", EVENTS + "office", {"admin"}, {"page": 404, "anywhere": 404}),
    ("DELETE", "/v1/tables/items/rows", {"admin", "deleter"}, 405),
    ("PUT", "/v1/tables/items/rows", {"admin", "replacer"}, 405),
    ("GET", "/v1/tables", READERS, 404),
    ("GET", "/v1/tables/items", READERS, 404),
    ("GET", "/v1/tables/private", {"admin"}, 404),
    ("GET", "/v1/tables/items/preview", READERS, 404),
    ("GET", "/v1/tables/private/preview", {"admin"}, 404),
    ("GET", "/v1/spaces", READERS, 404),
    ("GET", "/v1/spaces/site", READERS, 404),
    ("GET", "/v1/spaces/office", {"admin"}, 404),
    ("POST", "/v1/query", READERS, 404),
    ("GET", "/v1/status", {"admin", "watcher"}, 404),
    ("GET", "/metrics", {"admin", "watcher"}, 404),
]
PRIVATE_CALLERS = ["admin", "writer", "deleter", "replacer", "reader", "watcher"]


@pytest.mark.parametrize(("method", "path", "allowed", "in_public"), CALLS)
def test_credential_operation_listener_and_origin(server, method, path, allowed, in_public):
    body = None if method == "GET" else {"sql": "select 1"} if path == "/v1/query" else []
    callers = [*PRIVATE_CALLERS, "page", "anywhere", "unknown", None]
    cases = itertools.product(callers, (False, True), (None, PAGE, FOREIGN), server.webs)
    for caller, public, origin, web in cases:
        if not public:
            expected = 200 if caller in allowed else 403 if caller in PRIVATE_CALLERS else 401
        elif isinstance(in_public, int):
            expected = in_public
        else:
            expected = 403 if caller == "page" and origin != PAGE else in_public.get(caller, 401)
        reply = (web.public if public else web).request(
            method,
            path,
            json=body,
            token=caller and token(caller),
            headers={"Origin": origin} if origin else {},
        )
        assert reply.status == expected, (caller, public, origin, reply.text)
        assert reply.headers["Access-Control-Allow-Origin"] == (origin if public else None)
        assert expected == 200 or {"error", "message"} <= set(reply.json)


def test_a_hidden_table_looks_exactly_like_a_missing_one_in_public(server):
    hidden, missing = (
        server.public.write(name, [], token=token("anywhere")) for name in ("private", "nothing")
    )
    assert (hidden.status, hidden.body) == (missing.status, missing.body)


def test_a_token_in_the_url_works_only_in_public(server):
    def status(listener, name):
        return listener.write("clicks", [], token=None, params={"token": token(name)}).status

    assert status(server.public, "anywhere") == 200
    assert status(server.public, "admin") == status(server, "admin") == 401


def test_lists_and_openapi_show_only_what_the_credential_may_use(server):
    def get(path, name):
        return server.get(path, token=token(name))

    assert [table["name"] for table in get("/v1/tables", "reader").json["tables"]] == ["items"]
    assert [space["name"] for space in get("/v1/spaces", "reader").json["spaces"]] == ["site"]
    document = get("/v1/openapi.json", "deleter")
    assert {path: list(item) for path, item in document.json["paths"].items()} == {
        "/v1/tables/items/rows": ["delete"],
        "/v1/openapi.json": ["get"],
        "/healthz": ["get"],
        "/readyz": ["get"],
    }
    assert not any(name in get("/v1/openapi.json", "writer").text for name in ("office", "private"))


def test_a_rate_is_exact_across_front_ends(server):
    with ThreadPoolExecutor(16) as pool:
        sent = pool.map(lambda n: click(server.webs[n % 2], "hourly", ["a", "b"]), range(60))
        replies = list(sent)
    assert sorted(reply.status for reply in replies) == [200] * 20 + [429] * 40
    waits_s = {int(reply.headers["Retry-After"]) for reply in replies if reply.status == 429}
    assert all(150 < wait_s <= 180 for wait_s in waits_s)  # two rows at 40 an hour


def test_a_large_batch_runs_into_debt_and_retry_after_is_true(server):
    assert click(server.webs[0], "brisk", ["a"] * 19).status == 200
    refused = click(server.webs[1], "brisk", ["a"] * 10)
    assert (refused.status, refused.json["error"]) == (429, "rate_limited")
    time.sleep(int(refused.headers["Retry-After"]))
    assert click(server.webs[1], "brisk", ["a"] * 10).status == 200


def test_refused_batches_use_up_no_allowance(server):
    assert click(server, "small", ["a"] * 3).json["error"] == "too_many_rows"
    assert click(server, "small", ["a" * 100]).json["error"] == "body_too_large"
    assert click(server, "small", [1]).status == 400
    assert click(server, "small", ["a"]).status == 200
    assert click(server, "small", ["a", "b"]).status == 429
    assert click(server, "small", []).status == 200  # which counts as one
    assert click(server, "small", []).status == 429


def test_new_values_count_once_for_each_column_and_keys_not_at_all(server):
    first, second = server.webs
    varied = token("varied")
    assert click(first, "varied", ["a", "b", "a"]).status == 200
    assert click(second, "varied", ["a", "c", "d", "e"]).json["error"] == "new_values_limited"
    rows = [{"id": str(n), "label": "a"} for n in range(5000)]
    assert second.write("items", rows, token=varied).status == 200
    assert click(second, "varied", ["e"]).status == 200
    assert click(first, "varied", ["c"]).status == 429  # the refused batch taught it nothing
    assert first.send_events("site", [{"event": "novel"}], token=varied).status == 429
    assert click(first, "varied", ["a", "b", "e"]).status == 200
    assert click(first, "varied", map(str, range(100_001))).json["error"] == "too_many_values"


def test_a_public_flood_leaves_private_writers_their_48_slots(server):
    eventually(lambda: server.redis.llen("rowgate:queue") == 0)
    server.writer.pause()
    with ThreadPoolExecutor(130) as pool:
        try:
            webs = server.webs
            flood = [pool.submit(click, webs[n % 2].public, "anywhere", ["x"]) for n in range(80)]
            eventually(lambda: sum(sent.done() for sent in flood) == 64)
            assert server.redis.llen("rowgate:queue") == 16
            private = [pool.submit(click, webs[n % 2], "writer", ["y"]) for n in range(48)]
            eventually(lambda: server.redis.llen("rowgate:queue") == 64)
        finally:
            server.writer.resume()
    assert sorted(sent.result().status for sent in flood) == [200] * 16 + [429] * 64
    assert [sent.result().status for sent in private] == [200] * 48


def test_unfinished_public_bodies_fill_only_their_own_budget(server):
    head = (
        f"POST /v1/tables/clicks/rows?token={token('anywhere')} HTTP/1.1\r\n"
        "Content-Type: application/json\r\nContent-Length: 1000001\r\n\r\n"
    )
    large = ["x" * 900_000]
    with ExitStack() as stack:
        for _ in range(40):
            connection = socket.create_connection(("127.0.0.1", server.webs[0].public_port))
            stack.enter_context(connection).sendall(head.encode() + b" " * 1_000_000)
            connection.settimeout(0.005)
            with suppress(TimeoutError):  # which lets the server read it before the next comes
                connection.recv(1)
        eventually(
            lambda: click(server.public, "anywhere", large).json.get("error") == "overloaded"
        )
        assert click(server.public, "anywhere", ["small"]).status == 200
        assert click(server, "writer", large).status == 200
    eventually(lambda: click(server.public, "anywhere", large).status == 200)


def test_forwarded_addresses_are_believed_only_as_far_as_trusted_proxies_reach(server):
    chains = ["9.9.9.9, 8.8.8.8, 10.1.1.1", "[2001:db8::1]:443", "::ffff:8.8.4.4", "8.8.8.8, junk"]
    for number, chain in enumerate(chains):
        server.send_events(
            "office",
            [{"event": "visit", "properties": {"n": number}}],
            params={"trackIpAddress": "true"},
            headers={"X-Forwarded-For": chain},
        )
    rows = server.sql("select ip from evt_visit order by n", "office")
    assert [row["ip"] for row in rows] == ["8.8.8.8", "2001:db8::1", "8.8.4.4", None]


SCRIPT = """<script type="module">
const [base, page, once] = %s;
const events = `${base}/v1/Spaces/AppendRecords?spaceName=site`;
const rows = `${base}/v1/tables/clicks/rows`;
const post = async (url, token, body) => {
  const headers = {"Authorization": `Bearer ${token}`, "Content-Type": "application/json",
                   "Idempotency-Key": crypto.randomUUID()};
  const reply = await fetch(url, {method: "POST", headers, body});
  return [reply.status, (await reply.json()).error ?? null, reply.headers.has("Retry-After")];
};
const seen = [await post(rows, page, `[{"label": "fetch ${origin}"}]`)];
const event = JSON.stringify({event: "beacon", attrs: {at: origin}});
navigator.sendBeacon(`${events}&token=${page}`, event);
const blob = new Blob([`[{"label": "blob ${origin}"}]`], {type: "application/json"});
navigator.sendBeacon(`${rows}?token=${page}`, blob);
seen.push(await post(events, once, '{"event": "limited"}'));
await fetch("/", {method: "POST", body: JSON.stringify(seen)});
if (location.hostname == "localhost") location.hostname = "127.0.0.1";
</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_a_real_browser_can_fetch_send_beacons_and_read_refusals(server, tmp_path):
    page = (SCRIPT % json.dumps([server.public_url, token("page"), token("once")])).encode()
    reports = Queue()

    class Pages(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n" + page)

        def do_POST(self):
            reports.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.wfile.write(b"HTTP/1.0 204 No Content\r\n\r\n")

    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"]
    flags += [f"--user-data-dir={tmp_path}", *["--no-sandbox"] * (os.geteuid() == 0)]
    browser = server.add_process("chromium", ["chromium", *flags, FOREIGN])
    with ThreadingHTTPServer(("127.0.0.1", PAGE_PORT), Pages) as pages:
        threading.Thread(target=pages.serve_forever, args=(0.02,)).start()
        try:
            browser.start()
            assert reports.get(timeout=60) == [[403, "forbidden", False], [200, None, False]]
            assert reports.get(timeout=60) == [[200, None, False], [429, "rate_limited", True]]
            labels = "select label from clicks where label like '% http%' order by 1"
            expected = [{"label": f"blob {PAGE}"}, {"label": f"fetch {PAGE}"}]
            eventually(lambda: server.sql(labels) == expected)
            beacons = "select properties ->> 'at' as page from all_events where event = 'beacon'"
            eventually(lambda: server.sql(beacons, "site") == [{"page": PAGE}])
        finally:
            browser.kill()
            pages.shutdown()


def test_revoking_a_token_stops_it_everywhere_even_inside_a_body(server):
    def revoke_midway():
        yield b'[{"label": '
        remaining = {name: lines for name, lines in CREDENTIALS.items() if name != "doomed"}
        assert server.reload(config(remaining)).returncode == 0
        eventually(lambda: all(click(web, "doomed", []).status == 401 for web in server.webs), 1)
        yield b'"late"}]'

    assert click(server, "doomed", []).status == 200
    headers = {"Content-Type": "application/json"}
    path = "/v1/tables/clicks/rows"
    assert server.post(path, revoke_midway(), headers=headers, token=token("doomed")).status == 401


def test_tokens_are_in_no_log_metric_reply_or_redis_value(server):
    url_token = {"token": token("page"), token("admin"): "1", "wait": token("admin")}
    texts = [
        listener.post(path, params=url_token, token=token(name)).text
        for listener, name in ((server, "admin"), (server.public, "anywhere"), (server, "wrong"))
        for path in ("/v1/tables/clicks/rows", EVENTS + "site", "/nowhere")
    ]
    server.redis.config_set("rdbcompression", "no")
    texts += [repr((key, server.redis.dump(key))) for key in server.redis.scan_iter()]
    assert "s3cret" not in "".join([*texts, server.logs(), server.get("/metrics").text])
