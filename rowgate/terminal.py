"""Replies as plain text for a terminal. Stored text can neither style it nor move its cursor."""

import json
import re
from typing import Any

# C0 and C1 controls, line separators, lone surrogates, and the marks that reorder a line.
CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# One long value must not pad every other row to its width. It is still shown whole.
PADDED_CELLS_MAX = 80
NUMERIC = re.compile(r"(u?(tiny|small|big|huge)?int(eger)?|float|double|decimal)\d*(\(.*\))?", re.I)


def inert(text: str) -> str:
    return CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def result_table(reply: bytes) -> str:
    from rich.cells import cell_len

    result = json.loads(reply)
    columns = []
    for column in result["columns"]:
        name = column["name"]
        cells = [inert(name), *(_cell(row[name]) for row in result["rows"])]
        width = min(max(map(cell_len, cells)), PADDED_CELLS_MAX)
        pad = str.rjust if NUMERIC.fullmatch(column["type"]) else str.ljust
        cells = [pad(cell, width + len(cell) - cell_len(cell)) for cell in cells]
        columns.append([cells[0], "─" * width, *cells[1:]])
    lines = ["  ".join(cells).rstrip(" ") for cells in zip(*columns, strict=True)]
    return "\n".join(
        [*lines, f"({counted(len(result['rows']), 'row')}, epoch {result['epoch']})\n"]
    )


def status_report(status: dict[str, Any]) -> str:
    queue, writer, jobs = status["queue"], status["writer"], status["jobs"]
    health = "not running"
    if writer["alive"]:
        health = f"{writer['problem'] or 'working'} (seen {writer['heartbeat_age_s']:.1f} s ago)"
    lines = {
        "writer": health,
        "epoch": _figure(status["epoch"]),
        "queue": f"{queue['depth']} of {queue['slots']} slots, {counted(queue['bytes'], 'byte')}",
        "ingest": f"{_figure(status['rows_per_second'])} rows/s",
        "unpublished": f"{_figure(status['unpublished_rows'])} rows",
        "segments": _figure(status["segments"]),
        "workers": _figure(jobs["workers"]) + (", behind" if status["upkeep_behind"] else ""),
        "jobs": ", ".join(
            f"{_figure(jobs[name])} {name}" for name in ("pending", "done", "failed")
        ),
    }
    return "\n".join(f"{name:<13}{inert(text)}" for name, text in lines.items())


def _figure(value: float | None) -> str:
    return "?" if value is None else f"{value:,.0f}"


def _cell(value: object) -> str:
    if value is None:
        return "NULL"
    return inert(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
