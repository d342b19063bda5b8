"""The three body formats, through the real processes."""

import json

import pyarrow as pa

from api.body import SMALL_BYTES
from api.rows.body import ARROW, JSON, NDJSON
from store.ipc import pack_rows

CONFIG = """
open_to_localhost = true
[tables.items]
key = ["id"]
columns = { id = "int64", name = "string", price = "float64?" }
"""


def test_rows_are_the_same_in_every_format_and_a_cut_stream_deletes_nothing(serve):
    server = serve(CONFIG)

    def send(method, media_type, body):
        return server.request(
            method, "/v1/tables/items/rows", body=body, headers={"Content-Type": media_type}
        )

    def counts(*request):
        reply = send(*request).json
        return reply["written"], reply["replaced"], reply["missing"]

    rows = [{"id": n, "name": f"é{n}", "price": n / 4 if n % 3 else None} for n in range(2000)]
    stream = b"".join(pack_rows(pa.Table.from_pylist(rows)))
    assert counts("POST", NDJSON, "\n".join(map(json.dumps, rows)).encode()) == (2000, 0, 0)
    assert send("PUT", ARROW, stream[:-8]).status == 400
    assert send("PUT", NDJSON, b"\n").status == 400
    assert counts("PUT", ARROW, stream) == (0, 0, 0)
    assert counts("POST", JSON, json.dumps(rows[:2]).encode()) == (0, 0, 0)
    assert counts("DELETE", JSON, b'[{"id": 1}, {"id": -1}]') == (0, 1, 1)
    assert counts("PUT", JSON, b"[]") == (0, 1999, 0)


def test_a_small_arrow_stream_may_stand_for_a_large_batch(serve):
    server = serve(CONFIG)
    names = pa.array(["x" * 1000] * 2000).dictionary_encode()
    stream = b"".join(pack_rows(pa.table({"id": range(2000), "name": names})))
    assert len(stream) < SMALL_BYTES
    reply = server.post("/v1/tables/items/rows", stream, headers={"Content-Type": ARROW})
    assert reply.json["written"] == 2000
