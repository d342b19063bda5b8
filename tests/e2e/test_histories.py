"""Random histories of an upsert table, compared with a dictionary."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from random import Random

import pyarrow as pa
import pytest

CONFIG = """
open_to_localhost = true
epoch_interval = "20ms"
[tables.stock]
key = ["shop", "item"]
[tables.stock.columns]
shop = "string"
item = "int64"
price = "decimal(12,2)?"
weight = "float64?"
seen_at = "timestamp?"
note = "string?"
[tables.shared]
key = ["id"]
columns = { id = "int64", stamp = "int64" }
"""
ROWS = "/v1/tables/stock/rows"
KEYS = [(shop, item) for shop in ("", "a", "a1", "é") for item in (1, 11, -(2**63))]
CHOICES = {
    "price": [None, Decimal("0.00"), Decimal("-64.50")],
    "weight": [None, 1.0, 0.1],
    "seen_at": [None, datetime(2027, 1, 4, 8, 30, tzinfo=UTC)],
    "note": [None, "", "line\u2028break"],
}
ARROW_TYPES = {
    "shop": [pa.string(), pa.large_string(), pa.string_view()],
    "item": [pa.int64()],
    "price": [pa.decimal128(12, 2), pa.decimal128(20, 4)],
    "weight": [pa.float64()],
    "seen_at": [pa.timestamp("s", "UTC"), pa.timestamp("ns", "Asia/Tokyo")],
    "note": [pa.string(), pa.dictionary(pa.int8(), pa.string())],
}


@pytest.fixture(scope="module")
def server(serve_module):
    return serve_module(CONFIG, web=2, workers=0)  # without workers, only writes make segments


def spelled(random, value):
    """Give one of the ways in which JSON can carry a value."""
    match value:
        case Decimal():
            return random.choice([str(value), f"{value}0", float(value)])
        case datetime():
            return value.astimezone(timezone(timedelta(hours=random.randint(-2, 2)))).isoformat()
        case float() if value.is_integer():
            return random.choice([value, int(value)])
    return value


def encoded(random, rows, names):
    """Give a media type and a body, with the columns in any order."""
    names = random.sample(names, len(names))
    objects = [
        {n: spelled(random, row[n]) for n in names if row[n] is not None or random.random() < 0.5}
        for row in rows
    ]
    match random.choice(["json", "ndjson", "arrow"]):
        case "json":
            return "application/json", json.dumps(objects, ensure_ascii=random.random() < 0.5)
        case "ndjson":
            return "application/x-ndjson", "\n".join(map(json.dumps, objects))
    schema = pa.schema((name, random.choice(ARROW_TYPES[name])) for name in names)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, schema) as stream:
        stream.write_table(pa.Table.from_pylist(rows, schema), max_chunksize=4)
    return "application/vnd.apache.arrow.stream", sink.getvalue().to_pybytes()


def random_rows(random, stored):
    """Give rows with repeated keys, of which many are as stored or differ in one column."""
    rows = []
    for key in random.choices(KEYS, k=random.choice([0, 1, 1, 2, 5, 20])):
        row = dict(stored.get(key) or {"shop": key[0], "item": key[1]} | dict.fromkeys(CHOICES))
        for name in random.sample(list(CHOICES), random.choice([0, 0, 1, 4])):
            row[name] = random.choice(CHOICES[name])
        rows.append(row)
    return rows


def by_key(rows):
    return {(row["shop"], row["item"]): row for row in rows}


def applied(before, method, rows):
    sent = by_key(rows)
    if method == "DELETE":
        after = {key: row for key, row in before.items() if key not in sent}
    else:
        after = sent if method == "PUT" else before | sent
    return after, {
        "written": sum(before.get(key) != row for key, row in after.items()),
        "replaced": sum(after.get(key) != row for key, row in before.items()),
        "missing": len(sent.keys() - before.keys()) if method == "DELETE" else 0,
    }


def read_stock(web):
    reply = web.get("/v1/tables/stock/preview?limit=1000").json
    for row in reply["rows"]:
        row["price"] = row["price"] and Decimal(row["price"])
        row["seen_at"] = row["seen_at"] and datetime.fromisoformat(row["seen_at"])
    assert len(by_key(reply["rows"])) == len(reply["rows"])
    return by_key(reply["rows"]), reply["epoch"]


def segment_files(server):
    return set((server.data_dir / "tables/stock").glob("*.parquet"))


@pytest.mark.parametrize(("seed", "ending"), [(1, "kill"), (2, "stop")])
def test_a_history_in_any_format_matches_a_dictionary_across_a_restart(server, seed, ending):
    random, unchanged = Random(seed), 0
    model, epoch = read_stock(server)
    for step in range(80):
        method = random.choice(["POST"] * 4 + ["DELETE", "DELETE", "PUT"])
        rows = random_rows(random, model)
        if method == "PUT" and random.random() < 0.5:
            rows = [*model.values(), *rows[:1]]
        names = ["shop", "item", *([] if method == "DELETE" else CHOICES)]
        media_type, body = encoded(random, rows, names)
        before, files = model, segment_files(server)
        model, counts = applied(before, method, rows)
        epoch += model != before

        path = ROWS if step == 40 else f"{ROWS}?wait=visible"
        headers = {"Content-Type": media_type}
        reply = random.choice(server.webs).request(method, path, body, headers=headers)
        assert reply.json == counts | {"epoch": epoch}, (step, method, body)
        if step == 40:
            getattr(server.writer, ending)()
            server.start()
            media_type, body = encoded(random, list(model.values()), list(ARROW_TYPES))
            resent = server.put(f"{ROWS}?wait=visible", body, headers={"Content-Type": media_type})
            assert resent.json == {"written": 0, "replaced": 0, "missing": 0, "epoch": epoch}
        elif model == before:
            unchanged += 1
            assert segment_files(server) <= files
        assert read_stock(random.choice(server.webs)) == (model, epoch), (step, method, body)
    assert 10 < unchanged < 70


def test_counts_add_up_when_small_requests_race_for_the_same_keys(server):
    def send(stamp):
        random = Random(stamp)
        ids, deleting = random.sample(range(8), random.randint(1, 4)), random.random() < 0.3
        rows = [{"id": id} | ({} if deleting else {"stamp": stamp}) for id in ids]
        reply = server.webs[stamp % 2].write("shared", rows, ["POST", "DELETE"][deleting], False)
        assert reply.status == 200, reply.text
        counts = reply.json
        assert len(ids) == (
            counts["replaced"] + counts["missing"] if deleting else counts["written"]
        )
        assert counts["replaced"] <= len(ids)
        return counts | {"ids": ids, "stamp": None if deleting else stamp}

    with ThreadPoolExecutor(24) as threads:
        replies = list(threads.map(send, range(500)))
    server.write("shared", [])
    rows = server.get("/v1/tables/shared/preview").json["rows"]
    stored = {row["id"]: row["stamp"] for row in rows}
    assert len(rows) == len(stored) == sum(r["written"] - r["replaced"] for r in replies)
    for id in range(8):
        touching = [reply for reply in replies if id in reply["ids"]]
        last_epoch = max(reply["epoch"] for reply in touching if reply["stamp"] is not None)
        assert stored.get(id) in [r["stamp"] for r in touching if r["epoch"] >= last_epoch]


def test_of_racing_requests_with_the_same_row_one_writes_it(server):
    def send(number):
        return server.webs[number % 2].write("shared", [{"id": 100, "stamp": 0}]).json

    with ThreadPoolExecutor(20) as threads:
        replies = list(threads.map(send, range(20)))
    assert sorted(reply["written"] for reply in replies) == [0] * 19 + [1]
    assert len({reply["epoch"] for reply in replies}) == 1
