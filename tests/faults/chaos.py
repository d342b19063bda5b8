"""Deal faults to real processes under load, and judge what is stored afterwards.

    python -m tests.faults.chaos --faults 200 --seed 1

The seed fixes the faults and their order. It cannot fix where each one strikes.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from random import Random

from tests.faults.clients import Clients
from tests.faults.faults import KINDS, WRITE_TIMEOUT_S, Faults
from tests.faults.oracle import CONFIG, Oracle
from tests.faults.proxy import Proxy
from tests.harness import Server, eventually

SETTINGS = f'write_timeout = "{WRITE_TIMEOUT_S}s"\npublish_interval = "1s"\n'
JUDGE_EVERY = 20  # faults


@dataclass(frozen=True)
class Totals:
    faults: Counter
    outcomes: Counter
    rows: int
    takeovers_s: list[float]


def schedule(count, random, kinds=KINDS):
    """Give every kind once, in any order, before any comes again."""
    rounds = (random.sample(kinds, len(kinds)) for _ in range(count))
    return [kind for shuffled in rounds for kind in shuffled][:count]


def run(directory, count, seed, kinds=KINDS, say=print):
    """Give the totals, or raise AssertionError."""
    random, oracle, proxy = Random(seed), Oracle(), Proxy()
    planned = schedule(count, random, kinds)
    server = Server(directory, SETTINGS + CONFIG, web=2, env={"REDIS_URL": proxy.url})
    proxy.redis_port = server.redis_server.port
    with proxy, server:
        with Clients(server, oracle, seed) as clients:
            faults = Faults(server, proxy, clients, oracle, random)
            clients.wait_for_progress()
            for number, kind in enumerate(planned, 1):
                started_s = time.monotonic()
                getattr(faults, kind)()
                server.wait_ready(must_live=server.processes)
                clients.wait_for_progress()
                say(f"{number:>4}  {kind:<22} {time.monotonic() - started_s:4.1f} s")
                if number % JUDGE_EVERY == 0 or oracle.problems:
                    oracle.judge(server)
        _wait_for_upkeep(server)
        rows = oracle.judge(server, at_rest=True)
        verified = server.run("verify")
        assert verified.returncode == 0, verified.stdout + verified.stderr
    return Totals(Counter(planned), oracle.outcomes(), rows, faults.takeovers_s)


def _wait_for_upkeep(server):
    """Check that the workers, too, are at work again."""

    def jobs_done():
        return server.get("/v1/status").json["jobs"]["done"]

    before = jobs_done()
    server.write("appends", [{"cell": 0, "part": 0, "batch": 0}])
    eventually(lambda: jobs_done() > before)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=len(KINDS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS, metavar="KIND")
    options = parser.parse_args()
    directory = Path(tempfile.mkdtemp(prefix="rowgate-chaos-"))
    print(f"If the run fails, its logs and data stay in {directory}")
    totals = run(directory, options.faults, options.seed, options.kinds)
    shutil.rmtree(directory)
    for title, counts in (("faults", totals.faults), ("requests", totals.outcomes)):
        print(f"\n{counts.total():>9,}  {title}")
        for name, times in sorted(counts.items()):
            print(f"{times:>9,}    {name}")
    print(f"\n{totals.rows:>9,}  rows stored: none lost, doubled, refused or back from deletion")
    if times_s := totals.takeovers_s:
        median_s = statistics.median(times_s)
        print(f"\nstandby takeover: median {median_s:.2f} s, longest {max(times_s):.2f} s")


if __name__ == "__main__":
    main()
