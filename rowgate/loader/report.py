"""Run a load beside its reader, with a progress bar, and say how it ended."""

import os
import sys
from collections.abc import Generator
from contextlib import closing, suppress
from queue import Empty, Queue
from threading import Event, Thread

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from rowgate.failures import OutcomeUnknown, Refused, RowgateError, Unavailable
from rowgate.loader.chunks import Chunk
from rowgate.loader.read import is_regular, read_chunks
from rowgate.loader.send import Load, Target
from rowgate.terminal import counted
from rowgate.transport import Transport

RESUME = "Run the same command within 24 hours to go on; nothing will be doubled."


def load_and_report(transport: Transport, target: Target, path: str, load_id: str | None) -> None:
    if not load_id and is_regular(path):
        load_id = os.path.realpath(path)
    load = Load(transport, target, load_id)
    bar = Progress(
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.fields[rows]:,} rows"),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        disable=not sys.stderr.isatty(),
    )
    task = bar.add_task("", total=None, rows=0)
    # The reader is ahead of the server, so its end is not yet the load's.
    chunks = read_chunks(
        path, target.is_space, lambda share: bar.update(task, total=1, completed=share * 0.99)
    )
    try:
        with bar, closing(_read_ahead(chunks)) as ahead:
            load.run(ahead, on_batch=lambda: bar.update(task, rows=load.rows))
    except KeyboardInterrupt:
        click.echo(f"Stopped after {counted(load.rows, 'row')}. {RESUME}", err=True)
        sys.exit(130)
    except OutcomeUnknown as error:
        stored = f"{counted(load.rows, 'row')} loaded, and perhaps one more batch."
        raise RowgateError(f"{error.cause}\n{stored} {RESUME}") from error
    except RowgateError as error:
        about_server = isinstance(error, Refused | Unavailable)
        if about_server and not load.rows:
            raise
        source = "" if about_server else "standard input: " if path == "-" else f"{path}: "
        stored = "This run loaded nothing."
        if load.rows:
            stored = f"Stopped after {counted(load.rows, 'row')}. {RESUME}"
        raise RowgateError(f"{source}{error}\n{stored}") from error
    click.echo(_summary(load))


def _read_ahead(chunks: Generator[Chunk, None, None]) -> Generator[Chunk, None, None]:
    """Read in a thread, a chunk ahead. It is a daemon, because a pipe can block it for ever."""
    queue: Queue[Chunk | Exception | None] = Queue(1)
    stopped = Event()

    def read() -> None:
        try:
            with closing(chunks):
                for chunk in chunks:
                    queue.put(chunk)
                    if stopped.is_set():
                        return
            queue.put(None)
        except Exception as error:
            queue.put(error)

    reader = Thread(target=read, daemon=True)
    reader.start()
    try:
        while (item := queue.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        stopped.set()
        with suppress(Empty):
            queue.get_nowait()
        reader.join(timeout=1)


def _summary(load: Load) -> str:
    noun = "event" if load.target.is_space else "row"
    fresh = load.rows - load.replayed - load.unchanged - load.garbage
    lines = [f"Loaded {counted(fresh, noun)} into {load.target.name}."]
    if load.replayed:
        lines.append(
            f"Already there from an earlier run: {counted(load.replayed, noun)}. "
            "To load them a second time, add --id and a new name."
        )
    if load.unchanged:
        lines.append(f"Already there, or repeated in the file: {counted(load.unchanged, noun)}.")
    if load.garbage:
        lines.append(f"Kept in all_errors, with the reason: {counted(load.garbage, 'bad line')}.")
    return "\n".join(lines)
