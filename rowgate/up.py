"""`rowgate up`: the Procfile's processes and a private Redis, under one supervisor."""

import fcntl
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.resources import files
from pathlib import Path

import click

from rowgate import private_redis
from rowgate.greeting import greeting
from rowgate.listeners import Listeners
from rowgate.supervisor import Child, Supervisor
from store.config.load import load_config
from store.deployment import Deployment
from store.errors import OperatorError

LOCK_NAME = "up.lock"
STOP_TIMEOUT_S = 40  # longer than a front-end gives the requests in flight
WORKER_STOP_TIMEOUT_S = 5  # a job that is cut short is simply planned again

_ROWGATE = [sys.executable, "-P", "-m", "rowgate"]


def run_up(
    config_path: Path,
    wanted: Deployment,
    listeners: Listeners,
    web: int,
    workers: int,
    ephemeral: bool,
) -> None:
    """Run until a signal says stop. An empty `wanted.redis_url` asks for the private Redis."""
    with ExitStack() as stack:
        # The lock is released last, when the processes that it stands for have gone.
        if not ephemeral:
            stack.enter_context(_sole_use(wanted.data_dir))
        listeners.check_free()
        if not config_path.exists():
            _write_starter_config(config_path, wanted.data_dir)
        catalog = load_config(config_path)

        scratch_dir = Path(tempfile.mkdtemp(prefix="rowgate-")).resolve()
        supervisor = stack.enter_context(Supervisor(scratch_dir))
        data_dir = scratch_dir / "data" if ephemeral else wanted.data_dir
        data_dir.mkdir(exist_ok=True)
        if not wanted.redis_url:
            command = private_redis.prepare(data_dir, scratch_dir)
            redis = Child("redis", command, 2, STOP_TIMEOUT_S, False, private_redis.log(data_dir))
            if not supervisor.start([redis], {}, private_redis.socket_path(data_dir).exists):
                return
        redis_url = wanted.redis_url or private_redis.url(data_dir)
        deployment = Deployment(data_dir, redis_url, wanted.prefix)

        # Variables, not flags: anybody can read a command line, and the URL may hold a password.
        environment = {
            "REDIS_URL": redis_url,
            "ROWGATE_CONFIG": str(config_path.absolute()),
            "ROWGATE_DATA_DIR": str(data_dir),
            "ROWGATE_PREFIX": wanted.prefix,
            "ROWGATE_HOST": listeners.host,
            "PORT": str(listeners.port),
            "ROWGATE_PUBLIC_PORT": str(listeners.public_port or ""),
            "ROWGATE_WEB": str(web),
        }
        if supervisor.start(_processes(workers), environment, listeners.ready):
            click.echo(greeting(catalog, deployment, listeners, ephemeral))
            supervisor.keep_running()


def _processes(workers: int) -> Iterator[Child]:
    # Front-ends stop first, so that the writer can still answer the requests in flight.
    yield Child("web", [*_ROWGATE, "web"], 0, STOP_TIMEOUT_S)
    yield Child("writer", [*_ROWGATE, "writer"], 1, STOP_TIMEOUT_S, essential=True)
    for number in range(1, workers + 1):
        yield Child(f"worker-{number}", [*_ROWGATE, "worker"], 1, WORKER_STOP_TIMEOUT_S)


@contextmanager
def _sole_use(data_dir: Path) -> Iterator[None]:
    data_dir.mkdir(parents=True, exist_ok=True)
    with (data_dir / LOCK_NAME).open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OperatorError(
                f"another `rowgate up` is using {data_dir}; stop it, or choose another --data-dir"
            ) from None
        yield


def _write_starter_config(config_path: Path, data_dir: Path) -> None:
    # The starter config asks for no token, so it must never be put in front of existing data.
    if (data_dir / "log").exists():
        raise OperatorError(
            f"{config_path} is missing, but {data_dir} holds data; name its config with --config"
        )
    config_path.write_text(files("rowgate").joinpath("starter.toml").read_text())
    click.echo(f"Wrote a starter config to {config_path}.")
