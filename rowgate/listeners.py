"""The addresses on which a front-end listens."""

import errno
import socket
from contextlib import closing
from http.client import HTTPConnection, HTTPException

from msgspec import Struct

from store.errors import OperatorError

_LOOPBACK_FOR_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Listeners(Struct, frozen=True):
    host: str
    port: int
    public_port: int | None

    def url(self, port: int) -> str:
        """Give the URL by which this machine reaches one of the ports."""
        return f"http://{self._authority(port)}"

    def check_free(self) -> None:
        """Raise OperatorError unless the ports can be bound now."""
        if self.port == self.public_port:
            raise OperatorError(f"--port and --public-port are both {self.port}; change one")
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        for flag, port in (("--port", self.port), ("--public-port", self.public_port)):
            if port is None:
                continue
            try:
                with socket.socket(family) as probe:
                    probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                    probe.bind((self.host, port))
            except OSError as error:
                culprit = flag if error.errno in (errno.EADDRINUSE, errno.EACCES) else "--host"
                raise OperatorError(
                    f"cannot listen on {self.host} port {port}: {error.strerror}; "
                    f"choose another with {culprit}"
                ) from None

    def ready(self) -> bool:
        """Ask /readyz. Blocks for up to a second."""
        try:
            with closing(HTTPConnection(self._authority(self.port), timeout=1)) as connection:
                connection.request("GET", "/readyz")
                return connection.getresponse().status == 200
        except (OSError, HTTPException):
            return False

    def _authority(self, port: int) -> str:
        host = _LOOPBACK_FOR_WILDCARD.get(self.host, self.host)
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
