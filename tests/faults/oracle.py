"""What may be stored, given only what clients sent and what they were told.

Every write sets one cell, a group of rows, to the rows of its own batch or to nothing. A cell has
one client, which waits for each outcome and leaves the cell for good after an unknown one. So:

- a 200 is there exactly once, until a later 200 replaces or deletes it;
- a refusal is never there;
- an unknown outcome is there whole or not at all, and a keyed retry turns it into a 200.
"""

import threading
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import count, product

from tests.harness import eventually

SOURCES = {  # the kinds of cell, and where readers find their rows
    "append": "appends",
    "upsert": "upserts",
    "event": "app.evt_plain",
    "nonce": "app.evt_named",
}
CONFIG = """
open_to_localhost = true
[tables.appends]
columns = { cell = "int64", part = "int64", batch = "int64", padding = "string?" }
[tables.upserts]
key = ["cell", "part"]
columns = { cell = "int64", part = "int64", batch = "int64", padding = "string?" }
[spaces.app]
"""
PROBLEMS_SHOWN = 20
CELLS_PER_QUERY = 20_000  # keeps a long run within the limits of one query


@dataclass
class Cell:
    kind: str
    number: int
    size: int  # in rows
    batch: int | None = None  # whose rows it holds, by the last 200
    doubtful: tuple[int | None, ...] = ()  # what an unknown outcome may have made of it
    history: list[str] = field(default_factory=list)


class Oracle:
    """Any thread may tell it things. Faults are kept, and raised by `judge`."""

    def __init__(self):
        self.numbers = count(1)  # of cells and batches
        self.problems = []
        self._lock = threading.Lock()
        self._outcomes = Counter()
        self._finished = []
        self._promised_epoch = self._shown_epoch = 0

    def new_cell(self, kind, size):
        return Cell(kind, next(self.numbers), size)

    def acknowledged(self, cell, batch, counts=None):
        """Take a 200 that sets a cell to `batch`, or deletes it if that is None."""
        held = 0 if cell.batch is None else cell.size
        if counts is not None:
            written = 0 if batch is None else cell.size
            due = {"written": written, "replaced": held, "missing": 0, "epoch": counts["epoch"]}
            self.require(counts == due, f"{counts} is not {due}, for {cell}")
            with self._lock:
                self._promised_epoch = max(self._promised_epoch, counts["epoch"])
        cell.batch = batch

    def unknown(self, cell, batch):
        cell.doubtful = (batch,)

    def finish(self, cell):
        """Take a cell that gets no more writes."""
        self._finished.append(cell)

    def count(self, outcome):
        with self._lock:
            self._outcomes[outcome] += 1

    def outcomes(self):
        with self._lock:
            return self._outcomes.copy()

    def require(self, condition, problem):
        if not condition:
            self.problems.append(problem)

    def read_epoch(self, web):
        """Check that a front-end shows no older epoch than any has shown before."""
        before = self._shown_epoch
        reply = web.get("/v1/tables")
        self.require(reply.status == 200, f"a read got {reply.status}: {reply.text}")
        epoch = reply.json.get("epoch", before)
        self.require(epoch >= before, f"the epoch went back from {before} to {epoch}")
        with self._lock:
            self._shown_epoch = max(self._shown_epoch, epoch)
        return epoch

    def judge(self, web, at_rest=False):
        """Check every finished cell, and give the number of rows that they hold."""
        cells, promised_epoch = list(self._finished), self._promised_epoch
        # The queue is in order, so once this is visible, all that was queued before it is too.
        barrier = [{"cell": 0, "part": 0, "batch": next(self.numbers)}]
        eventually(lambda: web.write("upserts", barrier).status == 200)
        self.require(self.read_epoch(web) >= promised_epoch, "a promised epoch was not reached")
        stored, rows = _stored(web, next(self.numbers)), 0
        for cell in cells:
            found = stored.pop((cell.kind, cell.number), [])
            batches = (cell.batch, *cell.doubtful)
            allowed = [[] if b is None else [(b, cell.size, cell.size)] for b in batches]
            self.require(found in allowed, f"(batch, rows, distinct rows) {found} in {cell}")
            if cell.doubtful and found == allowed[1]:  # what has been seen must stay
                cell.batch, cell.doubtful = cell.doubtful[0], ()
            rows += cell.size * len(found)
        self.require(not (at_rest and stored), f"nobody sent {list(stored)[:PROBLEMS_SHOWN]}")
        assert not self.problems, "\n".join(self.problems[:PROBLEMS_SHOWN])
        return rows


def _stored(web, last_cell):
    views = {f"app.{view['name']}" for view in web.get("/v1/spaces/app").json["views"]}
    figures = "cell, batch, count(*) as held, count(distinct part) as parts"
    stored = defaultdict(list)
    for (kind, source), first in product(SOURCES.items(), range(1, last_cell, CELLS_PER_QUERY)):
        if source in views or "." not in source:
            some = f"cell >= {first} and cell < {first + CELLS_PER_QUERY}"
            for row in web.sql(f"select {figures} from {source} where {some} group by all"):
                stored[kind, row["cell"]].append((row["batch"], row["held"], row["parts"]))
    return stored
