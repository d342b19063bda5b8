"""A loopback proxy in front of a test's Redis, which can lose what Redis answers."""

import socket
import threading
from contextlib import contextmanager, suppress

from tests.harness import free_port


class Proxy:
    """Set `redis_port`, then use it in a `with`."""

    def __init__(self):
        self.port, self.redis_port = free_port(), None
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self._loses = None
        self._deafened = set()
        self._lock = threading.Lock()
        self._closing = False

    def __enter__(self):
        self._listener = socket.create_server(("127.0.0.1", self.port))
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self._accepting.start()
        return self

    def __exit__(self, *_):
        self._closing = True
        socket.create_connection(("127.0.0.1", self.port)).close()
        self._accepting.join()
        self._listener.close()

    @contextmanager
    def dropping_replies(self, loses, cut=True):
        """Let commands through, but no reply from the first for which `loses()` is true.

        TCP leaves no gaps, so a connection that has lost a reply stays deaf. The value is the set
        of those connections, which `cut` closes at the end.
        """
        self._deafened = deafened = set()
        self._loses = loses
        try:
            yield deafened
        finally:
            with self._lock:
                self._loses = None
            for client in deafened if cut else ():
                _cut(client)

    def _accept(self):
        while not self._closing:
            client, _ = self._listener.accept()
            threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        address = ("127.0.0.1", self.redis_port)
        with client, suppress(OSError), socket.create_connection(address) as redis:
            for end in (client, redis):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            commands = threading.Thread(target=_pass_commands, args=[client, redis], daemon=True)
            commands.start()
            with suppress(OSError):
                self._pass_replies(redis, client)
            _cut(client)
            commands.join()

    def _pass_replies(self, redis, client):
        deaf = False
        while data := redis.recv(1 << 16):
            with self._lock:
                if self._loses and self._loses():
                    deaf = True
                    self._deafened.add(client)
            if not deaf:
                client.sendall(data)


def _pass_commands(client, redis):
    with suppress(OSError):
        while data := client.recv(1 << 16):
            redis.sendall(data)
    _cut(redis)


def _cut(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
