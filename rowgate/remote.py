"""The commands that are clients of the HTTP API: status, query and load."""

import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from rowgate.client import run_query
from rowgate.encoding import ARROW, JSON, NDJSON
from rowgate.failures import Refused, RowgateError
from rowgate.terminal import inert, result_table, status_report
from rowgate.transport import URL_DEFAULT, Transport

ACCEPT = {"table": JSON, "json": JSON, "ndjson": NDJSON, "parquet": ARROW}


def remote(deadline_s: int) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command its Transport, and turn failures into messages."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @click.option(
            "--url", envvar="ROWGATE_URL", default=URL_DEFAULT, show_default=True, show_envvar=True
        )
        @click.option("--token", envvar="ROWGATE_TOKEN", show_envvar=True)
        @click.option(
            "--deadline",
            type=click.FloatRange(0, 86_400, min_open=True),
            default=deadline_s,
            show_default=True,
            metavar="SECONDS",
            help="How long to keep trying one request.",
        )
        @wraps(command)
        def run(url: str, token: str | None, deadline: float, **options: Any) -> None:
            try:
                transport = Transport(url, token, deadline, await_server=False)
            except ValueError as error:
                raise click.UsageError(str(error)) from error
            try:
                command(transport, **options)
            except RowgateError as error:
                message = "\n".join(map(inert, str(error).split("\n")))
                if isinstance(error, Refused) and error.status == 401:
                    message += "\nGive a token with --token or ROWGATE_TOKEN."
                raise click.ClickException(message) from error
            finally:
                transport.close()

        return run

    return decorate


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print the server's reply as it is.")
@remote(deadline_s=5)
def status(transport: Transport, as_json: bool) -> None:
    """Show the queue, epoch, writer and jobs.

    Exits with 1 unless the writer is working.
    """
    reply = transport.call("GET", "/v1/status")
    state = reply.json()
    click.echo(reply.body if as_json else status_report(state))
    if not state["writer"]["alive"] or state["writer"]["problem"]:
        sys.exit(1)


@click.command()
@click.argument("sql")
@click.option("--space", help="Bring this space's views into scope.")
@click.option(
    "--format",
    "form",
    type=click.Choice(list(ACCEPT)),
    help="[default: by the ending of --output, or else table]",
)
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, allow_dash=True),
    default="-",
    help="Write to this file.",
)
@remote(deadline_s=300)
def query(transport: Transport, sql: str, space: str | None, form: str | None, output: str) -> None:
    """Run one read-only SQL statement.

    With - as SQL, the statement is read from standard input.
    """
    ending = Path(output).suffix.lower().lstrip(".").replace("jsonl", "ndjson")
    form = form or (ending if ending in ACCEPT else "table")
    if form == "parquet" and output == "-" and sys.stdout.isatty():
        raise click.UsageError("Parquet is not for a terminal; add --output FILE")
    if sql == "-":
        sql = sys.stdin.read().removeprefix("\ufeff")
    reply = run_query(transport, sql, None, space, ACCEPT[form])
    if form == "table":
        content = result_table(reply.body).encode()
    elif form == "parquet":
        content = _as_parquet(reply.body)
    else:
        content = reply.body + (b"\n" if form == "json" else b"")
    try:
        with click.open_file(output, "wb") as file:
            file.write(content)
    except BrokenPipeError:
        raise  # click ends quietly, as `| head` expects
    except OSError as error:
        raise click.ClickException(f"cannot write {output}: {error.strerror}") from error


@click.command()
@click.argument("names", nargs=-1, metavar="[TABLE] FILE")
@click.option("--space", help="Load events into this space, in place of a TABLE.")
@click.option(
    "--id",
    "load_id",
    help="What the server remembers this load by. A new one loads the same rows again.  "
    "[default: the file's path]",
)
@remote(deadline_s=600)
def load(
    transport: Transport, names: tuple[str, ...], space: str | None, load_id: str | None
) -> None:
    """Load a file into a table or space.

    FILE is NDJSON, JSON, Parquet or Arrow, gzipped or not; - is standard input. Returns when the
    rows are visible. Run again within 24 hours, it goes on where it stopped and doubles nothing.
    """
    from rowgate.loader.report import load_and_report
    from rowgate.loader.send import Target

    if len(names) != (1 if space else 2):
        raise click.UsageError("give TABLE FILE, or --space SPACE FILE; - is standard input")
    load_and_report(transport, Target(space or names[0], bool(space)), names[-1], load_id)


def _as_parquet(arrow_stream: bytes) -> bytes:
    import pyarrow as pa
    import pyarrow.parquet as pq

    sink = pa.BufferOutputStream()
    try:
        pq.write_table(pa.ipc.open_stream(arrow_stream).read_all(), sink, compression="zstd")
    except pa.ArrowNotImplementedError as error:
        raise RowgateError(f"Parquet cannot hold a column; cast it in the SQL: {error}") from error
    return bytes(sink.getvalue())


commands: list[click.Command] = [status, query, load]
