"""moto's S3 server on loopback, behind a TCP proxy that can make it slow or away."""

import os
import socket
import socketserver
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from urllib.request import Request, urlopen
from xml.etree import ElementTree

BUCKET = "lake"


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, store_port):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.store_port = store_port
        self.mend()

    def mend(self):
        self.delay_s = 0
        self.cuts = lambda sent: False  # whether to hang up on these bytes from a client

    def go_away(self):
        self.cuts = lambda sent: True

    def environment(self):
        """Give variables under which an AWS client talks to this proxy and to nothing else."""
        url = f"http://127.0.0.1:{self.server_address[1]}"
        return {
            "AWS_ENDPOINT_URL": url,
            "AWS_ENDPOINT_URL_S3": url,
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def objects(self, prefix):
        """Give the ETag of each object by key, straight from the store."""
        with urlopen(f"http://127.0.0.1:{self.store_port}/{BUCKET}?prefix={prefix}") as reply:
            entries = ElementTree.parse(reply).findall("{*}Contents")
        return {entry.findtext("{*}Key"): entry.findtext("{*}ETag") for entry in entries}


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.store_port)) as store:
            replies = threading.Thread(target=self._answer, args=(store,), daemon=True)
            replies.start()
            with suppress(OSError):
                while (sent := self.request.recv(1 << 20)) and not self.server.cuts(sent):
                    time.sleep(self.server.delay_s)
                    store.sendall(sent)
            _hang_up(self.request)
            _hang_up(store)
            replies.join()

    def _answer(self, store):
        with suppress(OSError):
            while reply := store.recv(1 << 20):
                self.request.sendall(reply)
        _hang_up(self.request)


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


@contextmanager
def s3_server():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with Proxy(port) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, env=os.environ | proxy.environment(), **quiet) as store:
            try:
                _create_bucket(port)
                yield proxy
            finally:
                store.kill()
                proxy.shutdown()


def _create_bucket(port):
    deadline = time.monotonic() + 60
    while True:
        try:
            return urlopen(Request(f"http://127.0.0.1:{port}/{BUCKET}", method="PUT")).close()
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)
