"""Clients that write all the time, and tell the oracle what they were told."""

import threading
import time
import traceback
from contextlib import contextmanager, suppress
from functools import partial
from http.client import HTTPException
from random import Random

from tests.faults.oracle import SOURCES
from tests.harness import eventually

PAUSE_S = 0.02  # between one client's requests
SIZES = (1, 1, 1, 2, 5, 20, 20, 1500)  # the largest is decoded in a thread, and pushed alone


def rows_of(cell, batch):
    values = {} if batch is None else {"batch": batch}
    return [{"cell": cell.number, "part": part} | values for part in range(cell.size)]


def send(web, cell, batch, wait, key=None):
    """Set a cell to `batch`, or delete it. `wait` is "queued" (events), "logged" or "visible"."""
    rows, visible = rows_of(cell, batch), wait == "visible"
    if cell.kind in ("append", "upsert"):
        method = "DELETE" if batch is None else "POST"
        return web.write(SOURCES[cell.kind], rows, method, visible, key=key)
    events = [{"event": "plain", "properties": row} for row in rows]
    if cell.kind == "nonce":
        for part, event in enumerate(events):
            event |= {"event": "named", "nonce": f"{cell.number}/{part}", "deleted": batch is None}
    params = {"fireAndForget": "false"} if wait == "logged" else None
    return web.send_events("app", events, visible, params=params, key=key)


class Clients:
    """Use it in a `with`. Every request goes to any front-end, running or not."""

    def __init__(self, server, oracle, seed, count=6):
        self._server, self._oracle = server, oracle
        self._stopping = threading.Event()
        self._may_forget, self._forgetting = True, set()
        self._acknowledged = [0] * count
        works = [partial(self._write, index, Random(f"{seed}/{index}")) for index in range(count)]
        self._threads = [
            threading.Thread(target=self._keep_failure, args=[work], daemon=True)
            for work in (*works, self._read)
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        for thread in self._threads:
            thread.join(10)

    def wait_for_progress(self):
        """Return once every client has had another 200."""
        before = list(self._acknowledged)
        eventually(
            lambda: self._oracle.problems or all(map(int.__lt__, before, self._acknowledged))
        )

    @contextmanager
    def without_fire_and_forget(self):
        self._may_forget = False
        eventually(lambda: not self._forgetting)
        yield
        self._may_forget = True

    def _keep_failure(self, work):
        try:
            work()
        except Exception:
            self._oracle.problems.append(traceback.format_exc())

    def _read(self):
        while not self._stopping.is_set():
            for web in self._server.webs:
                with suppress(OSError, HTTPException):
                    self._oracle.read_epoch(web)
                time.sleep(PAUSE_S)

    def _write(self, index, random):
        oracle = self._oracle
        while not self._stopping.is_set():
            cell = oracle.new_cell(random.choice(list(SOURCES)), random.choice(SIZES))
            for _ in range(random.randint(1, 5) if cell.kind in ("upsert", "nonce") else 1):
                deleting = cell.batch is not None and random.random() < 0.4
                self._set(index, random, cell, None if deleting else next(oracle.numbers))
                if cell.doubtful:
                    break
            oracle.finish(cell)

    def _set(self, index, random, cell, batch):
        oracle = self._oracle
        key = f"key-{next(oracle.numbers)}" if random.random() < 0.5 else None
        wait = random.choice(["logged"] * 4 + ["queued"] * 5 + ["visible"])
        self._forgetting.add(
            index
        )  # before the flag is read, so that neither side misses the other
        if wait == "queued" and (key or not self._may_forget):
            wait = "logged"
        if wait != "queued":
            self._forgetting.discard(index)
        in_doubt = False
        while True:
            time.sleep(PAUSE_S)
            outcome, reply = self._attempt(random.choice(self._server.webs), cell, batch, wait, key)
            oracle.count(outcome)
            cell.history.append(f"batch {batch}, key {key}, {wait}: {outcome}")
            in_doubt |= outcome.startswith("unknown")
            if outcome.startswith("200"):
                oracle.require(in_doubt or outcome == "200", f"a refusal used up a key: {cell}")
                oracle.acknowledged(cell, batch, reply.json if "epoch" in reply.json else None)
                self._acknowledged[index] += 1
                break
            if not (key and in_doubt) or self._stopping.is_set():
                if in_doubt:
                    oracle.unknown(cell, batch)
                break
        self._forgetting.discard(index)

    def _attempt(self, web, cell, batch, wait, key):
        try:
            reply = send(web, cell, batch, wait, key)
        except ConnectionRefusedError:
            return "refused: no connection", None
        except TimeoutError:
            raise
        except (OSError, HTTPException):
            return "unknown: connection lost", None
        require, seen = self._oracle.require, f"{reply.status} {reply.text} for {cell}"
        if reply.status == 200:
            require(not reply.headers["Idempotent-Mismatch"], f"a mismatch: {seen}")
            if wait == "visible" and "epoch" in reply.json:
                with suppress(OSError, HTTPException):
                    shown = self._oracle.read_epoch(web)
                    require(shown >= reply.json["epoch"], f"not yet visible: {seen}")
            return "200 replayed" if reply.headers["Idempotent-Replayed"] else "200", reply
        expected = reply.status in (503, 504) and reply.json["error"] != "internal_error"
        require(expected and reply.headers["Retry-After"], f"unexpected: {seen}")
        verdict = "unknown" if reply.status == 504 else "refused"
        return f"{verdict}: {reply.status} {reply.json['error']}", reply
