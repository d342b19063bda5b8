"""The flags that several commands share, each with its environment variable."""

import os
from pathlib import Path

import click

# Names a file that takes a fatal message in place of standard error. `rowgate up` reads it.
LAST_WORDS_VARIABLE = "ROWGATE_LAST_WORDS"
WEB_PROCESSES_DEFAULT_MAX = 8  # each costs memory, and all of them feed one writer
PROCESS_COUNT = click.IntRange(1, 256)
_PORT = click.IntRange(1, 65535)


def _cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, WEB_PROCESSES_DEFAULT_MAX)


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
    help="redis://, rediss:// or unix://. Without it: the private Redis of `rowgate up`.",
)
prefix = click.option(
    "--prefix",
    envvar="ROWGATE_PREFIX",
    show_envvar=True,
    default="rowgate",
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
