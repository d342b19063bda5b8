"""Store a sample of today's format: `python -m tests.stored.make`, once for each new format.

The sample has every kind of file and change, and its writer is killed with writes that only the
log holds. What is saved beside it is what the server gave once it had started again.
"""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from store.disk import LocalDisk
from store.envelope import FORMAT
from store.manifest import read_manifest
from tests.harness import Server, eventually

CONFIG = """\
open_to_localhost = true
epoch_interval = "10ms"
publish_interval = "100ms"

[spaces.app]

[tables.readings.columns]
value = "float64"

[tables.things]
key = ["shop", "id"]
[tables.things.columns]
shop = "string"
id = "int64"
flag = "bool?"
small = "int32?"
ratio = "float64?"
price = "decimal(12,2)?"
huge = "decimal(38,9)?"
day = "date?"
moment = "timestamp?"
"""
ADDED_COLUMN = 'note = "string?"\n'
RELATIONS = ["readings", "things", "app.evt_sale", "app.evt_visit", "app.all_errors"]


def thing(number, small=0):
    return {
        "shop": "żółć",
        "id": number,
        "flag": number % 2 == 0,
        "small": small,
        "ratio": number / 3,
        "price": f"{number}.05",
        "huge": "9" * 29 + ".000000001",
        "day": "2027-02-28",
        "moment": "1969-12-31T23:59:59.000001Z",
    }


def sale(nonce, **properties):
    return {"event": "sale", "nonce": nonce, "properties": properties, "refs": {"user": "u1"}}


def contents(server):
    """Give all that a user can read."""
    found = {name: server.sql(f"from {name} order by all") for name in RELATIONS}
    return found | {"usage": server.get("/v1/spaces/app").json["usedBytes"]}


def accepted(reply):
    assert reply.status == 200, reply.text
    return reply.json


def fill_segments(server):
    for number in range(17):  # enough for a merge
        accepted(server.write("readings", [{"value": number / 4}]))
    first_reply = accepted(server.write("things", list(map(thing, range(12))), key="checkpointed"))
    accepted(server.write("things", [thing(1, small=-1)]))
    accepted(server.send_events("app", [sale(number, price=number) for number in range(12)]))
    accepted(server.send_events("app", [sale(1, price=0.5), sale(12, price="free"), {"no": 1}]))
    disk = LocalDisk(server.data_dir)
    eventually(lambda: read_manifest(disk).tables["tables/readings"].segments[0].tier)
    eventually(lambda: list(server.data_dir.glob("spaces/app/evt_sale/_delta_log/*.json")))
    eventually(lambda: list(server.data_dir.glob("tables/things/deletion_vector*")))
    return first_reply


def fill_log(server):
    unseen = {"visible": False}
    reply = accepted(server.write("things", [thing(2) | {"note": "new"}], key="logged", **unseen))
    accepted(server.write("things", [{"shop": "żółć", "id": 3}], "DELETE", **unseen))
    accepted(server.write("readings", [{"value": -1}], **unseen))
    events = [sale(2, paid=True), sale(3) | {"deleted": True}, {"event": "visit", "time": 1.5}, 7]
    accepted(server.send_events("app", events, key="events", **unseen))
    return reply


def make(target):
    with TemporaryDirectory() as scratch, Server(Path(scratch), CONFIG) as server:
        replies = {"checkpointed": fill_segments(server)}
        server.workers[0].stop()
        server.writer.stop()
        server.config_path.write_text(CONFIG.replace('"10ms"', '"1h"') + ADDED_COLUMN)
        server.writer.start()
        server.wait_ready()
        eventually(lambda: "note" in server.get("/v1/tables/things").text)
        accepted(server.write("readings", [{"value": -2}], visible=False))  # takes the epoch due
        replies["logged"] = fill_log(server)
        server.writer.kill()
        shutil.copytree(server.data_dir, target / "data", ignore=shutil.ignore_patterns("*.lock"))

        (target / "rowgate.toml").write_text(CONFIG + ADDED_COLUMN)
        shutil.copy(target / "rowgate.toml", server.config_path)
        server.writer.start()
        accepted(server.write("readings", []))
        expected = {"contents": contents(server), "replies": replies}
        (target / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    make(Path(__file__).with_name(f"format-{FORMAT}"))
