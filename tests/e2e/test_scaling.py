"""Several machines' worth of processes on one: the compose topology, honcho, and a remote Redis."""

import itertools
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.harness import ROWGATE, Http, eventually, free_port
from tests.harness.process_table import children, descendants, survivors

ROOT = Path(__file__).parents[2]
TOKEN = "compose-token"

# What the nginx image puts around compose/nginx.conf, with its files kept in the test's directory.
NGINX_MAIN = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .;
    scgi_temp_path .;
    include site.conf;
}
"""


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


def order(name):
    texts = dict.fromkeys(("order_id", "customer_id", "product_id", "status"), name)
    return texts | {"ordered_at": "2027-01-04T09:30:00Z", "quantity": 1, "amount": "1.00"}


def start_proxy(server):
    """Run compose/nginx.conf, with loopback ports where it has Docker's addresses."""
    port, site = free_port(), (ROOT / "compose" / "nginx.conf").read_text()
    for old, new in {
        "resolver 127.0.0.11 valid=2s ipv6=off;": "",
        "listen 7070;": f"listen 127.0.0.1:{port};",
        "server web:7070 resolve max_fails=0;": " ".join(
            f"server 127.0.0.1:{web.port} max_fails=0;" for web in server.webs
        ),
    }.items():
        assert old in site
        site = site.replace(old, new)
    (server.directory / "site.conf").write_text(site)
    (server.directory / "nginx.conf").write_text(NGINX_MAIN)
    command = ["nginx", "-e", "stderr", "-p", server.directory, "-c", "nginx.conf"]
    nginx = server.add_process("nginx", command).start()
    proxy = Http(f"http://127.0.0.1:{port}", TOKEN)
    nginx.until(proxy.ready)
    return proxy


@needs("nginx")
def test_no_keyed_write_fails_while_front_ends_and_workers_come_and_go(serve):
    config = (ROOT / "compose" / "config" / "rowgate.toml").read_text()
    server = serve(config, web=2, token=TOKEN, env={"ROWGATE_TOKEN": TOKEN})
    later_web, later_worker = server.add_web(), server.add_worker()
    proxy = start_proxy(server)
    assert proxy.get("/v1/tables", token=None).status == 401
    replies, done = [], threading.Event()

    def write(client):
        for name in (f"{client}-{number}" for number in itertools.count()):
            replies.append(proxy.write("orders", [order(name)], visible=False, key=name))
            if done.wait(0.002):
                return

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, client) for client in range(4)]
        try:
            for change in (
                server.start,  # the later front-end and worker
                server.webs[0].stop,
                server.workers[0].stop,
                server.webs[1].kill,
                later_worker.kill,
            ):
                change()
                wanted = len(replies) + 40
                eventually(lambda wanted=wanted: len(replies) > wanted)
        finally:
            done.set()
    for writer in writers:
        writer.result()

    # No client retried. A write applied twice would have found its own row, and counted none.
    assert {(reply.status, reply.json.get("written")) for reply in replies} == {(200, 1)}
    assert proxy.write("orders", [order("last")]).status == 200
    assert proxy.sql("select count(*) as n from orders") == [{"n": len(replies) + 1}]

    later_web.kill()
    refusal = proxy.write("orders", [order("unheard")], key="unheard")
    assert (refusal.status, refusal.headers["Retry-After"]) == (504, "1")
    assert refusal.json["error"] == "outcome_unknown"


def test_honcho_runs_the_procfile_with_several_of_a_kind(serve):
    server = serve(web=0, workers=0, start=False)
    server.redis_server.start()
    port = free_port(count=2)
    command = [sys.executable, "-m", "honcho", "-f", ROOT / "Procfile", "-d", server.directory]
    honcho = server.add_process("honcho", [*command, "start", "-p", port, "-c", "web=2,worker=3"])
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    honcho.env |= {"PATH": path, "ROWGATE_WEB": 1}
    honcho.start()
    try:
        first, second = (Http(f"http://127.0.0.1:{port + offset}") for offset in range(2))
        honcho.until(lambda: first.ready() and second.ready())
        assert first.write("orders", [order("a")]).status == 200
        assert second.get("/v1/tables/orders").json["rows"] == 1
        eventually(lambda: second.get("/v1/status").json["jobs"]["workers"] == 3)
    finally:
        family = descendants(honcho.pid)
        honcho.stop()
    eventually(lambda: not survivors(family))


@needs("openssl")
def test_a_redis_with_tls_and_a_password_works_and_the_password_shows_nowhere(serve, tmp_path):
    key, certificate, tls_port = tmp_path / "key.pem", tmp_path / "cert.pem", free_port()
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=redis -days 2"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    tls = {"port": tls_port, "key-file": key, "cert-file": certificate, "auth-clients": "no"}
    options = {f"tls-{name}": value for name, value in tls.items()} | {
        "requirepass": "p@ss/hunter2"
    }
    url = f"rediss://:p%40ss%2Fhunter2@127.0.0.1:{tls_port}/0?ssl_ca_certs={certificate}"
    server = serve(web=0, workers=0, start=False, redis_options=options, env={"REDIS_URL": url})
    server.redis_server.start()
    port = free_port()
    up = server.add_process("up", [*ROWGATE, "up", "--port", port, "--web", 1]).start()
    web = Http(f"http://127.0.0.1:{port}")

    up.until(lambda: "LLEN" in up.log)
    assert web.write("orders", [order("a")]).status == 200
    eventually(lambda: web.get("/v1/status").json["jobs"]["done"])
    assert len(children(up.pid)) == 4  # and no Redis of its own
    command_lines = descendants(up.pid)
    server.redis_server.kill()
    eventually(lambda: not web.ready())
    complaint = server.run("reload").stderr
    assert "Redis" in complaint
    assert up.stop() == 0
    assert "hunter2" not in f"{up.log} {command_lines} {complaint}"
