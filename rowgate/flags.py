"""The flags that several commands share, each with its environment variable."""

import os
import re
from pathlib import Path

import click

from store.errors import OperatorError

# Names a file that takes a fatal message in place of standard error. `rowgate up` reads it.
LAST_WORDS_VARIABLE = "ROWGATE_LAST_WORDS"
WEB_PROCESSES_DEFAULT_MAX = 8  # each costs memory, and all of them feed one writer
PROCESS_COUNT = click.IntRange(1, 256)
_PORT = click.IntRange(1, 65535)
_LOGIN = r"(?:[^/?#\[\]]*@)?"
_ADDRESS = r"(?:[\w.-]*|\[[0-9A-Fa-f:.]+\])(?::[0-9]{1,5})?(?:/[0-9]*)?"
_REDIS_URL = rf"(?:rediss?://{_LOGIN}{_ADDRESS}|unix://{_LOGIN}/[^?#]+)(?:\?[^#]*)?"


def _cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, WEB_PROCESSES_DEFAULT_MAX)


def _checked_redis_url(_: click.Context, __: click.Parameter, url: str | None) -> str | None:
    # Checked here because a library's complaint about it would quote a part of the password.
    if url and not re.fullmatch(_REDIS_URL, url):
        raise OperatorError(
            "--redis-url (REDIS_URL) must look like redis://user:password@host:6379/0, "
            "rediss://... or unix:///path, with the password percent-encoded"
        )
    return url


def _checked_prefix(_: click.Context, __: click.Parameter, prefix: str) -> str:
    if not re.fullmatch("[A-Za-z0-9_.:-]{1,64}", prefix):
        raise OperatorError("--prefix (ROWGATE_PREFIX) takes up to 64 letters, digits and _ . : -")
    return prefix


config = click.option(
    "--config",
    envvar="ROWGATE_CONFIG",
    show_envvar=True,
    default="rowgate.toml",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The config file.",
)
data_dir = click.option(
    "--data-dir",
    envvar="ROWGATE_DATA_DIR",
    show_envvar=True,
    default="rowgate-data",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="Where the log and the tables are stored.",
)
redis_url = click.option(
    "--redis-url",
    envvar="REDIS_URL",
    show_envvar=True,
    metavar="URL",
    callback=_checked_redis_url,
    help="redis://, rediss:// or unix://. Without it: the private Redis of `rowgate up`.",
)
prefix = click.option(
    "--prefix",
    envvar="ROWGATE_PREFIX",
    show_envvar=True,
    default="rowgate",
    callback=_checked_prefix,
    help="Starts every Redis key, so that installations can share a Redis.",
)
host = click.option(
    "--host",
    envvar="ROWGATE_HOST",
    show_envvar=True,
    default="127.0.0.1",
    help="The address to listen on.",
)
port = click.option(
    "--port",
    envvar="PORT",
    show_envvar=True,
    default=7070,
    type=_PORT,
    metavar="PORT",
    help="The main port.",
)
public_port = click.option(
    "--public-port",
    envvar="ROWGATE_PUBLIC_PORT",
    show_envvar=True,
    type=_PORT,
    metavar="PORT",
    help="A second port, for browsers with public credentials.",
)
web = click.option(
    "--web",
    envvar="ROWGATE_WEB",
    show_envvar=True,
    default=_cores,
    show_default=f"one for each core, up to {WEB_PROCESSES_DEFAULT_MAX}",
    type=PROCESS_COUNT,
    metavar="N",
    help="Front-end processes.",
)
