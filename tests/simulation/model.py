"""What readers must see at each epoch, worked out with dictionaries from the requests alone."""

from dataclasses import dataclass

from tests.rig import KEYED, PLAIN, SPACE


@dataclass(frozen=True)
class Sent:
    path: str
    action: str
    body: list
    key: str | None


class Model:
    """Each table is a dictionary from a row's key to its value, which no other write has."""

    def __init__(self):
        self.history = {path: {0: {}} for path in (KEYED, PLAIN, SPACE)}  # by epoch
        self.arrivals_us = {}  # by value
        self.promised_epoch = 0
        self._first = {}  # by path and idempotency key
        self._expired = set()

    def answer(self, sent, reply, now_us):
        """Check a request's reply, in the order in which the writer took them."""
        first = self._first.get((sent.path, sent.key))
        if first is not None:
            assert reply.verdict in ("replayed", "mismatched"), f"key forgotten: {reply}"
            assert reply.outcome == first
            return
        if reply.verdict == "full":
            return
        assert reply.verdict == "applied", reply
        outcome, history = reply.outcome, self.history[sent.path]
        before = history[max(history)]
        after, counts = _applied(before, sent)
        assert (outcome.written, outcome.replaced, outcome.missing) == counts, (sent, outcome)
        assert outcome.epoch >= max(history), "an epoch went back"
        history[outcome.epoch] = after
        self.arrivals_us |= dict.fromkeys(set(after.values()) - set(before.values()), now_us)
        self.promised_epoch = max(self.promised_epoch, outcome.epoch)
        if sent.key is not None:
            self._first[sent.path, sent.key] = outcome

    def check(self, path, epoch, values, may_expire_before_us, must_expire_before_us=0):
        history = self.history[path]
        expected = set(history[max(known for known in history if known <= epoch)].values())
        assert len(values) == len(set(values)), f"{path}: a row is there twice"
        assert set(values) <= expected, f"{path}: {set(values) - expected} should not be there"
        assert self._expired.isdisjoint(values), f"{path}: an expired row is back"
        for value in expected - set(values):
            assert self.arrivals_us[value] <= may_expire_before_us, f"{path}: {value} is lost"
            self._expired.add(value)
        assert all(self.arrivals_us[value] > must_expire_before_us for value in values)


def _applied(before, sent):
    if sent.path == SPACE:
        after = dict(before)
        for event in sent.body:
            value = event["properties"]["v"]
            identity = (event.get("event"), event.get("nonce", -value))
            if event.get("deleted"):
                after.pop(identity, None)
            else:
                after[identity] = value
        return after, (len(sent.body), 0, 0)
    if sent.path == PLAIN:
        return before | {row["v"]: row["v"] for row in sent.body}, (len(sent.body), 0, 0)

    rows = {row["k"]: row.get("v") for row in sent.body}
    if sent.action == "delete":
        after = {key: value for key, value in before.items() if key not in rows}
        return after, (0, len(before) - len(after), len(rows.keys() - before.keys()))
    after = rows if sent.action == "replace" else before | rows
    written = sum(before.get(key) != value for key, value in rows.items())
    return after, (written, sum(after.get(key) != value for key, value in before.items()), 0)
