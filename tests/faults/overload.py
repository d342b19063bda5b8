"""Send as fast as many connections can, and check the replies, the memory and the stored rows.

python -m tests.faults.overload --seconds 120 --connections 1000
"""

import argparse
import json
import re
import resource
import sys
import tempfile
from asyncio import IncompleteReadError, gather, get_running_loop, open_connection, timeout
from contextlib import closing
from pathlib import Path
from random import Random

import uvloop

from tests.bench.usage import MIB, memory_bytes, sampling, tree
from tests.faults.oracle import CONFIG, Oracle
from tests.harness import Server

ALLOWED = ("200", "429", "503")
PATHS = {
    "append": "/v1/tables/appends/rows",
    "upsert": "/v1/tables/upserts/rows",
    "event": "/v1/Spaces/AppendRecords?spaceName=app",
}
SIZES = {1: 70, 100: 20, 2000: 9, 20_000: 1}  # rows in a body, and the percentage of connections
PADDING = "x" * 200  # makes the largest body about 5 MB
REPLY_TIMEOUT_S = 120
SAMPLE_INTERVAL_S = 0.5


def template(kind, size):
    """Give a body in which `@` stands for the number of its cell, and `#` for that of its batch."""
    row = '{"cell":@,"batch":#,"part":%d,"padding":' + json.dumps(PADDING) + "}"
    line = '{"event":"plain","properties":' + row + "}" if kind == "event" else row
    return "\n".join(line % part for part in range(size)).encode()


async def exchange(reader, writer, path, body):
    """Give the outcome of one request, and whether the connection stays open."""
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/x-ndjson\r\n"
    writer.writelines([f"{head}Content-Length: {len(body)}\r\n\r\n".encode(), body])
    headers = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
    reply = await reader.readexactly(int(re.search(r"content-length: (\d+)", headers)[1]))
    status = headers.split()[1]
    outcome = status if status == "200" else f"{status} {json.loads(reply)['error']}"
    return outcome, "connection: close" not in headers


async def keep_sending(port, oracle, kind, size, body, until_s):
    """Upserts keep to one cell, since every new key would rightly cost the writer memory."""
    clock, cell = get_running_loop().time, oracle.new_cell(kind, size)
    while clock() < until_s:
        reader, writer = await open_connection("127.0.0.1", port)
        with closing(writer):
            stays_open = True
            while stays_open and clock() < until_s:
                batch = next(oracle.numbers)
                numbered = body.replace(b"@", b"%d" % cell.number).replace(b"#", b"%d" % batch)
                try:
                    async with timeout(REPLY_TIMEOUT_S):
                        outcome, stays_open = await exchange(reader, writer, PATHS[kind], numbered)
                except (OSError, IncompleteReadError) as error:
                    outcome, stays_open = f"no reply: {type(error).__name__}", False
                oracle.count(outcome)
                if outcome == "200":
                    oracle.acknowledged(cell, batch)
                elif not outcome.startswith(ALLOWED):
                    oracle.unknown(cell, batch)
                if kind != "upsert" or cell.doubtful:
                    oracle.finish(cell)
                    cell = oracle.new_cell(kind, size)
    oracle.finish(cell)


async def flood(port, oracle, connections, seconds):
    random = Random(0)
    bodies = {(kind, size): template(kind, size) for kind in PATHS for size in SIZES}
    sizes = random.choices(list(SIZES), list(SIZES.values()), k=connections)
    shapes = [(random.choice(list(PATHS)), size) for size in sizes]
    until_s = get_running_loop().time() + seconds
    await gather(*(keep_sending(port, oracle, *shape, bodies[shape], until_s) for shape in shapes))


def print_memory(samples):
    """A peak that is no higher in the second half shows a bound."""
    halves = samples[: len(samples) // 2 + 1], samples[len(samples) // 2 :]
    print(f"\n{'MiB, with children':<20}{'peak, 1st half':>16}{'peak, 2nd half':>16}{'final':>16}")
    for name, final in samples[-1].items():
        figures = [*(max(sample[name] for sample in half) for half in halves), final]
        print(f"{name:<20}" + "".join(f"{size // MIB:>16,}" for size in figures))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--connections", type=int, default=1000)
    parser.add_argument("--web", type=int, default=2, help="front-end processes")
    options = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    oracle = Oracle()
    with (
        tempfile.TemporaryDirectory(prefix="rowgate-overload-") as directory,
        Server(Path(directory), CONFIG, processes=options.web) as server,
    ):

        def memory():
            return {each.name: memory_bytes(tree(each.pid)) for each in server.processes}

        with sampling(memory, SAMPLE_INTERVAL_S) as samples:
            uvloop.run(flood(server.webs[0].port, oracle, options.connections, options.seconds))
        outcomes = oracle.outcomes()
        for outcome, times in sorted(outcomes.items()):
            print(f"{times:>12,}  {outcome}")
        print_memory(samples)
        assert all(each.alive for each in server.processes), server.logs()
        rows = oracle.judge(server, at_rest=True)
    print(f"\n{rows:,} rows stored: every 200 once, and nothing that was refused")
    wrong = [name for name in outcomes if not name.startswith(ALLOWED) or "internal" in name]
    sys.exit(f"These outcomes are not allowed: {', '.join(wrong)}" if wrong else 0)


if __name__ == "__main__":
    main()
