"""`python -m tests.simulation --seeds 10000` runs many lives; `--first N --seeds 1` replays one."""

import argparse
import logging
import sys
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.simulation.world import simulate


def try_seed(seed):
    logging.disable()
    try:
        return simulate(seed).happened, None
    except Exception:
        return Counter(), f"seed {seed} failed:\n{traceback.format_exc()}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--processes", type=int)
    options = parser.parse_args()
    seeds, totals, failures = range(options.first, options.first + options.seeds), Counter(), 0
    with ProcessPoolExecutor(options.processes) as pool:
        for happened, failure in pool.map(try_seed, seeds, chunksize=10):
            totals += happened
            if failure:
                failures += 1
                print(failure, flush=True)
    for fault, times in sorted(totals.items()):
        print(f"{times:>8,}  {fault}")
    print(f"{len(seeds) - failures} passed, {failures} failed")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
