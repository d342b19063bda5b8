"""Other engines read what SQL gave, while rowgate runs and once it has stopped."""

from datetime import UTC, datetime

import pyarrow as pa
from deltalake import DeltaTable

from store.delta import named_files
from store.disk import LocalDisk
from store.manifest import read_manifest
from tests.delta_readers import assert_engines_read, served_rows
from tests.harness import eventually

CONFIG = """
open_to_localhost = true
epoch_interval = "10ms"
publish_interval = "{publish_interval}"
[spaces.app]
[tables.untouched.columns]
n = "int64"
[tables.readings.columns]
n = "int64"
[tables.things]
key = ["id"]
[tables.things.columns]
id = "int64"
text = "string?"
flag = "bool?"
small = "int32?"
ratio = "float64?"
price = "decimal(12,2)?"
huge = "decimal(38,9)?"
day = "date?"
moment = "timestamp?"
"""


def thing(number, version=0):
    return {
        "id": number,
        "text": f"żółć {version}",
        "flag": number % 2 == 0,
        "small": -(2**31) + version,
        "ratio": number / 3,
        "price": f"{number}.05",
        "huge": "9" * 29 + ".000000001",
        "day": "2027-02-28",
        "moment": datetime(1969, 12, 31, 23, 59, 59, version, UTC).isoformat(),
    }


def sale(nonce, price):
    return {"event": "sale", "nonce": nonce, "time": 1e9, "properties": {"price": price}}


def test_a_stopped_store_reads_as_sql_did_after_every_kind_of_change(serve):
    config = CONFIG.format(publish_interval="100ms")
    server = serve(config)
    disk = LocalDisk(server.data_dir)

    def write(table, rows, method="POST"):
        assert server.write(table, rows, method).status == 200

    def published(path):
        segments = read_manifest(disk).tables[path].segments
        return named_files(disk, path) >= {f"{path}/{each.name}" for each in segments}

    for number in range(0, 400, 10):
        write("things", [thing(n) for n in range(number, number + 10)] + [thing(number // 2, 1)])
        write("readings", [{"n": number}])
    eventually(
        lambda: any(each.tier for each in read_manifest(disk).tables["tables/things"].segments)
    )
    assert server.send_events("app", [sale(n, n) for n in range(20)] + ["garbage"]).status == 200
    eventually(lambda: published("spaces/app/evt_sale") and published("tables/readings"))
    location = server.get("/v1/tables/readings").json["location"]
    assert_engines_read(location, [{"n": number} for number in range(0, 400, 10)])

    config = config.replace('readings.columns]\nn = "int64"', 'readings.columns]\nn = "int64?"')
    assert server.reload(config + 'added = "string?"').returncode == 0
    eventually(lambda: server.write("things", [{"id": 1000, "added": "new"}]).status == 200)
    write("readings", [{"n": None}])
    write("things", [thing(n, 2) for n in range(0, 400, 37)])
    write("things", [{"id": n} for n in range(1, 400, 41)], "DELETE")
    later = [sale(3, 9.99), sale(4, 0) | {"deleted": True}, {"event": "sale", "refs": {"by": "x"}}]
    assert server.send_events("app", later).status == 200

    expected = {
        server.get(f"/v1/tables/{name}").json["location"]: served_rows(server, name)
        for name in ("things", "readings", "untouched")
    }
    views = {view["name"]: view for view in server.get("/v1/spaces/app").json["views"]}
    for name in ("evt_sale", "all_errors"):
        expected[views[name]["location"]] = served_rows(server, f"app.{name}")
    assert [len(rows) for rows in expected.values()] == [391, 41, 0, 20, 1]

    eventually(lambda: published("spaces/app/evt_sale"))
    assert server.writer.stop() == 0
    server.close()
    for each, rows in expected.items():
        assert_engines_read(each, rows)
    assert DeltaTable(location).protocol().min_reader_version == 1
    sales = pa.schema(DeltaTable(views["evt_sale"]["location"]).schema().to_arrow())
    assert sales.field("price").type == pa.float64()


def test_a_writer_that_stops_publishes_its_last_epoch_even_without_a_worker(serve):
    server = serve(CONFIG.format(publish_interval="1h"), workers=0)
    assert server.write("things", [thing(1), thing(2)]).status == 200
    assert server.write("things", [thing(2, 1)]).status == 200
    for event in (sale(1, 10), sale(2, 9.99)):  # the second widens the column
        assert server.send_events("app", [event]).status == 200
    things, sales = served_rows(server, "things"), served_rows(server, "app.evt_sale")
    assert server.writer.stop() == 0
    server.close()
    assert_engines_read(str(server.data_dir / "tables/things"), things)
    assert_engines_read(str(server.data_dir / "spaces/app/evt_sale"), sales)
