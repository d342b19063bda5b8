"""Random requests and configs for the simulation."""

from itertools import count

from msgspec.structs import replace

from store.catalog import Settings, SpaceConfig, TableConfig
from store.schema import Column, Schema
from tests.rig import COLUMNS, CONFIG, KEYED, PLAIN, SPACE
from tests.simulation.model import Sent

KEYS = 8


class Workload:
    def __init__(self, random):
        self._random, self._values = random, count(1)
        self._keyed, self._rows = [], []
        self.expire_after_s = random.choice([None, 20, 300])
        self.added_columns, self.has_spare_table = 0, False

    def config(self):
        added = tuple(Column(f"c{number}", "string") for number in range(self.added_columns))
        tables = {
            "keyed": TableConfig(Schema(COLUMNS + added, ("k",))),
            "plain": TableConfig(Schema(COLUMNS + added), self.expire_after_s),
        } | ({"spare": TableConfig(Schema(COLUMNS))} if self.has_spare_table else {})
        spaces = {"app": SpaceConfig(expire_after_s=self.expire_after_s)}
        settings = Settings(publish_interval_s=4, purge_after_s=60, retain_files_s=90)
        return replace(CONFIG, tables=tables, spaces=spaces, settings=settings)

    def parcel(self):
        """Give requests that a front-end could send together."""
        random = self._random
        if self._keyed and random.random() < 0.2:
            return [random.choice(self._keyed)]
        path, action = random.choice(
            [(PLAIN, "write"), (KEYED, "write"), (SPACE, "events")] * 3
            + [(KEYED, "delete"), (KEYED, "delete"), (KEYED, "replace")]
        )
        requests = []
        for _ in range(1 if action == "replace" else random.randint(1, 3)):
            body = [self._row(path, action) for _ in range(random.choice([0, 1, 1, 2, 5]))]
            key = f"key-{next(self._values)}" if random.random() < 0.5 else None
            requests.append(Sent(path, action, body, key))
            if key:
                self._keyed.append(requests[-1])
        if requests[0].key and action != "replace" and random.random() < 0.2:
            requests.append(requests[0])  # a retry that races its first attempt
        return requests

    def _row(self, path, action):
        random, value = self._random, next(self._values)
        if action == "events":
            return self._event(value)
        row = {"k": random.randrange(KEYS)} | ({} if action == "delete" else {"v": value})
        if path == KEYED and action != "delete":
            self._rows.append(row)
            return random.choice(self._rows[-6:]) if random.random() < 0.3 else row
        return row

    def _event(self, value):
        random = self._random
        properties = {"v": value, random.choice("xy"): random.choice([1, 1, 1, 2.5, "text"])}
        if random.random() < 0.1:
            return {"properties": properties}  # garbage
        event = {"event": random.choice("ab"), "properties": properties}
        if random.random() < 0.5:
            event |= {"nonce": random.randrange(3), "deleted": random.random() < 0.3}
        return event
