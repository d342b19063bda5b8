"""Running the front-end: gunicorn forks and watches processes, each with one event loop."""

import gc
import logging
import os
import resource
import signal
import socket
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar

from gunicorn.app.base import BaseApplication
from uvicorn import Config, Server
from uvicorn_worker import UvicornWorker

from api.accept import Acceptor, Seats
from api.access import is_loopback
from api.app import create_app
from api.connection import Connection
from api.front import Front
from store.deployment import Deployment
from store.errors import OperatorError
from store.process import tune_process

BACKLOG = 4096
GRACE_S = 35  # for the requests in flight at SIGTERM; a little over the default write_timeout


class _Server(Server):
    """uvicorn's server, but with acceptors that share the connections out."""

    def __init__(self, config: Config, seats: Seats, seat: int) -> None:
        super().__init__(config)
        self._seats, self._seat = seats, seat

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        report = partial(self._is_ahead, 0)
        report()
        protocol = partial(Connection, self.config, self.server_state, self.lifespan.state, report)
        self._acceptors = [Acceptor(each, protocol, self._is_ahead) for each in sockets or []]

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._seats.leave(self._seat)
        for acceptor in self._acceptors:
            await acceptor.close()
        await super().shutdown(sockets)

    def _is_ahead(self, opening: int) -> bool:
        connections = len(self.server_state.connections) + opening
        return not self.should_exit and self._seats.report(self._seat, connections)


class Worker(UvicornWorker):  # type: ignore[misc]
    seats: Seats
    seat: int
    CONFIG_KWARGS: ClassVar[dict[str, Any]] = {
        "loop": "uvloop",
        "http": Connection,
        "ws": "none",
        "lifespan": "on",
        "interface": "asgi3",
        "proxy_headers": False,  # trusted_proxies decides, in api.access
        "server_header": False,
        "timeout_graceful_shutdown": GRACE_S,
    }

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.config.timeout_notify = 0  # call callback_notify every second

    async def _serve(self) -> None:
        self.config.app = self.wsgi
        self._install_sigquit_handler()
        await _Server(self.config, self.seats, self.seat).serve(self.sockets)

    async def callback_notify(self) -> None:
        self.notify()
        if os.getppid() != self.ppid:  # gunicorn was killed, and its successor needs the port
            signal.raise_signal(signal.SIGTERM)


class _Gunicorn(BaseApplication):  # type: ignore[misc]
    def __init__(self, front: Front, options: dict[str, object]) -> None:
        self._app = create_app(front)
        self._options = options
        super().__init__()

    def load_config(self) -> None:
        for name, value in self._options.items():
            self.cfg.set(name, value)

    def load(self) -> object:
        return self._app


def run_web(
    deployment: Deployment, host: str, port: int, public_port: int | None, processes: int
) -> None:
    """Serve until SIGTERM or SIGINT. Raise OperatorError if a port cannot be had."""
    if public_port == port:
        raise OperatorError("the public port must differ from the main port")
    _allow_many_connections()
    tune_process()
    listeners = [_listen(host, number) for number in (port, public_port) if number is not None]
    on_loopback = is_loopback(listeners[0].getsockname()[0])
    front = Front(deployment, on_loopback, *(listener.getsockname()[1] for listener in listeners))
    options: dict[str, object] = {
        "bind": [f"fd://{listener.detach()}" for listener in listeners],
        "workers": processes,
        "worker_class": Worker,
        "backlog": BACKLOG,
        "graceful_timeout": GRACE_S + 2,
        "timeout": 120,
        "loglevel": "warning",
        "control_socket_disable": True,
        "pre_fork": partial(_take_seat, Seats(processes)),
        "child_exit": lambda arbiter, worker: worker.seats.leave(worker.seat),
        "post_fork": lambda arbiter, worker: _log_through_root(arbiter),
        "on_starting": _log_through_root,
    }
    application = _Gunicorn(front, options)
    logging.getLogger("rowgate").info(
        "listening", extra={"host": host, "port": port, "public_port": public_port}
    )
    gc.freeze()  # what was imported stays shared after the fork, and is never scanned again
    gc.set_threshold(20_000)
    application.run()


def _take_seat(seats: Seats, arbiter: Any, worker: Worker) -> None:
    worker.seats = seats
    worker.seat = seats.vacant({sibling.seat for sibling in arbiter.WORKERS.values()})


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        problem = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise OperatorError(f"cannot listen on {host}:{port}: {problem}; choose another") from None


def _allow_many_connections() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # macOS reports a hard limit that it does not grant
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _log_through_root(arbiter: object) -> None:
    """Give the servers' own messages the format of all others."""
    for name in ("gunicorn.error", "uvicorn.error"):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [], True
        logger.setLevel(logging.WARNING)
