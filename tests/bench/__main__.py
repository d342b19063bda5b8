"""The benchmark's command line. It needs Linux, wrk and the `bench` extra."""

import json
import os
import platform
import re
import signal
import sys
import traceback
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import click

from tests.bench.figures import Options
from tests.bench.operations import keys, operations
from tests.bench.reads import reads
from tests.bench.report import chart, markdown
from tests.bench.service import limits, start, visibility, writer
from tests.bench.shapes import events, shapes
from tests.bench.side_by_side import cpu, side_by_side
from tests.bench.upkeep import soak, upkeep

SCENARIOS = (side_by_side, cpu, shapes, events, operations, keys, reads)
SCENARIOS += (start, visibility, limits, writer, upkeep, soak)
GROUPS = {scenario.__name__.replace("_", "-"): scenario for scenario in SCENARIOS}
LISTING = "\b\n" + "\n".join(f"{name:13}{group.__doc__}" for name, group in GROUPS.items())
POSITIVE = click.FloatRange(0, min_open=True)


@click.command(epilog=LISTING, context_settings={"show_default": True})
@click.argument("groups", nargs=-1, type=click.Choice([*GROUPS, "all"]), metavar="[GROUP]...")
@click.option("--line", "lines", multiple=True, help="Run only the loads that match this regex.")
@click.option("--rounds", type=click.IntRange(1), default=3)
@click.option("--seconds", type=POSITIVE, default=5, help="The length of one round.")
@click.option("--soak-seconds", type=POSITIVE, default=600)
@click.option("--scale", type=POSITIVE, default=1, help="Multiplies the sizes of large tables.")
@click.option("--output", type=click.Path(path_type=Path), default="dist/bench")
def main(groups, output, **choices):
    """Run groups of scenarios: side-by-side by default, or `all`, which is all but the soak.

    Each group is saved as OUTPUT/<group>.json. Servers keep their data under TMPDIR, which must be
    on a real disk. The exit status is 1 if a check failed; a missed aim is only reported.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that servers are stopped
    options, failed = Options(**choices), []
    if "all" in groups:
        groups = [name for name in GROUPS if name != "soak" or name in groups]
    output.mkdir(parents=True, exist_ok=True)
    for name in groups or ["side-by-side"]:
        rows = []
        try:
            for row in GROUPS[name](options):
                rows.append(row)
                click.echo(markdown([row]).splitlines()[-1], err=True)
        except Exception:
            traceback.print_exc()
            failed.append(name)
        if not rows:
            continue
        click.echo(f"\n## {name}\n\n{markdown(rows)}\n")
        result = {"machine": machine(), "options": asdict(options), "complete": name not in failed}
        (output / f"{name}.json").write_text(json.dumps(result | {"rows": rows}, indent=1) + "\n")
        if name == "side-by-side":
            (output / f"{name}.svg").write_text(chart(rows))
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


def machine():
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "cpu": models[0] if models else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_bytes": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        "python": platform.python_version(),
        **{name: version(name) for name in ("rowgate", "pyarrow", "duckdb", "chdb")},
    }


if __name__ == "__main__":
    main()
