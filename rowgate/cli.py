"""The `rowgate` command. Each subcommand imports what it needs, so that `--help` is quick."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rowgate import flags, remote
from store.errors import OperatorError

if TYPE_CHECKING:
    from store.deployment import Deployment


@click.group(
    commands=remote.commands,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(package_name="rowgate")
def rowgate() -> None:
    """Send rows or events over HTTP; query them as Parquet tables. Start with `rowgate up`."""


def main() -> None:
    # Child processes must not import an `api` or `store` from the working directory.
    os.environ["PYTHONSAFEPATH"] = "1"
    try:
        rowgate(prog_name="rowgate")
    except (OperatorError, OSError) as error:
        from store.logs import redact

        message, last_words = redact(str(error)), os.environ.get(flags.LAST_WORDS_VARIABLE)
        if last_words and isinstance(error, OperatorError):
            Path(last_words).write_text(message)
        else:
            click.echo(f"Error: {message}", err=True)
        sys.exit(1)


def _deployment(data_dir: Path, redis_url: str | None, prefix: str) -> "Deployment":
    from rowgate.private_redis import find_url
    from store.deployment import Deployment

    return Deployment(data_dir, redis_url or find_url(data_dir), prefix)


@rowgate.command()
@flags.config
@flags.data_dir
@flags.redis_url
@flags.prefix
@flags.host
@flags.port
@flags.public_port
@flags.web
@click.option("--workers", default=1, type=flags.PROCESS_COUNT, metavar="N", help="Upkeep workers.")
@click.option("--ephemeral", is_flag=True, help="Use a data directory that is deleted on exit.")
def up(
    config: Path,
    data_dir: Path,
    redis_url: str | None,
    prefix: str,
    host: str,
    port: int,
    public_port: int | None,
    web: int,
    workers: int,
    ephemeral: bool,
) -> None:
    """Run everything on this machine, until Ctrl-C."""
    from rowgate.listeners import Listeners
    from rowgate.up import run_up
    from store.deployment import Deployment
    from store.logs import configure_logging

    configure_logging("up")
    wanted = Deployment(data_dir, redis_url or "", prefix)
    run_up(config, wanted, Listeners(host, port, public_port), web, workers, ephemeral)


@rowgate.command()
@flags.data_dir
@flags.redis_url
@flags.prefix
@flags.host
@flags.port
@flags.public_port
@flags.web
def web(
    data_dir: Path,
    redis_url: str | None,
    prefix: str,
    host: str,
    port: int,
    public_port: int | None,
    web: int,
) -> None:
    """Run a front-end: it takes writes and answers reads."""
    from api.server import run_web
    from store.logs import configure_logging

    configure_logging("web")
    run_web(_deployment(data_dir, redis_url, prefix), host, port, public_port, web)


@rowgate.command()
@flags.config
@flags.data_dir
@flags.redis_url
@flags.prefix
def writer(config: Path, data_dir: Path, redis_url: str | None, prefix: str) -> None:
    """Run the writer. A second one waits as a standby."""
    from store.logs import configure_logging
    from workers.writer import run_writer

    configure_logging("writer")
    run_writer(_deployment(data_dir, redis_url, prefix), config)


@rowgate.command()
@flags.data_dir
@flags.redis_url
@flags.prefix
def worker(data_dir: Path, redis_url: str | None, prefix: str) -> None:
    """Run a worker: it compacts, expires and publishes."""
    from store.logs import configure_logging
    from workers.worker import run_worker

    configure_logging("worker")
    run_worker(_deployment(data_dir, redis_url, prefix))


@rowgate.command()
@flags.config
def check(config: Path) -> None:
    """Validate the config file."""
    from store.config.load import load_config

    catalog = load_config(config)
    click.echo(
        f"{config} is valid. Tables: {len(catalog.tables)}, spaces: {len(catalog.spaces)}, "
        f"credentials: {len(catalog.credentials)}."
    )


@rowgate.command()
@flags.data_dir
@flags.redis_url
@flags.prefix
@click.option("--yes", is_flag=True, help="Accept an expire_after that deletes stored rows.")
def reload(data_dir: Path, redis_url: str | None, prefix: str, yes: bool) -> None:
    """Make the running writer load its config file again."""
    from store.queue.commands import Reload, send_command

    click.echo(send_command(_deployment(data_dir, redis_url, prefix), Reload(yes)))


@rowgate.command()
@click.argument("name", default="backend")
@click.option("--public", is_flag=True, help="Make a token to ship in a web page.")
def token(name: str, public: bool) -> None:
    """Print a new token, and the config lines for it."""
    from rowgate.tokens import describe_new_token

    click.echo(describe_new_token(name, public))


@rowgate.command()
@flags.data_dir
def verify(data_dir: Path) -> None:
    """Check every stored file."""
    from store.verify import verify

    report = verify(data_dir)
    for problem in report.problems:
        click.echo(problem)
    summary = f"Files checked: {report.files}. Problems: {len(report.problems)}."
    if report.problems:
        raise OperatorError(summary)
    click.echo(summary)


@rowgate.command()
@click.argument("target", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@flags.data_dir
def backup(target: Path, data_dir: Path) -> None:
    """Make DIR a consistent copy of the data directory."""
    from store.backup import backup

    click.echo(backup(data_dir, target))


@rowgate.command()
@click.argument("name")
@flags.data_dir
@flags.redis_url
@flags.prefix
def drop(name: str, data_dir: Path, redis_url: str | None, prefix: str) -> None:
    """Delete the data of a table or space that left the config."""
    from store.queue.commands import Drop, send_command

    click.echo(send_command(_deployment(data_dir, redis_url, prefix), Drop(name)))
