"""A store in a bucket. The writer, the front-end and the worker have no directory in common."""

from itertools import count

import pytest

from store.bucket import open_storage
from store.manifest import read_manifest
from tests.delta_readers import assert_engines_read, served_rows
from tests.harness import eventually
from tests.s3_server import BUCKET, s3_server

CONFIG = f"""
open_to_localhost = true
storage = "s3://{BUCKET}/%s"
backlog = "256KiB"
epoch_interval = "10ms"
publish_interval = "500ms"
[tables.notes]
key = ["id"]
[tables.notes.columns]
id = "int64"
text = "string"
"""


@pytest.fixture(scope="module")
def proxy():
    with s3_server() as proxy, pytest.MonkeyPatch.context() as patch:
        for name, value in proxy.environment().items():
            patch.setenv(name, value)
        yield proxy


@pytest.fixture(autouse=True)
def mended(proxy):
    proxy.mend()


@pytest.fixture(scope="module")
def server(serve_module, proxy):
    server = serve_module(CONFIG % "shared", start=False)
    for process in (*server.webs, *server.workers):
        process.env["ROWGATE_DATA_DIR"] = server.directory / f"{process.name}-data"
    return server.start()


def note(number, text="first"):
    return {"id": number, "text": text}


def stored(server):
    return server.sql("select * from notes order by id")


def test_a_worker_merges_and_publishes_what_every_reader_then_finds_in_the_bucket(server, proxy):
    assert server.write("notes", [note(n) for n in range(100)], "PUT").status == 200
    for number in range(100, 120):
        assert server.write("notes", [note(number)]).status == 200
    bucket = open_storage(server.data_dir, f"s3://{BUCKET}/shared")
    eventually(lambda: any(s.tier for s in read_manifest(bucket).tables["tables/notes"].segments))
    assert server.write("notes", [note(0, "second")]).status == 200
    assert server.write("notes", [{"id": 1}], "DELETE").status == 200
    expected = [note(0, "second"), *map(note, range(2, 120))]
    assert served_rows(server, "notes order by id") == expected
    assert server.get("/v1/tables/notes/preview?limit=1").json["rows"] == expected[:1]

    location = server.get("/v1/tables/notes").json["location"]
    assert location == f"s3://{BUCKET}/shared/tables/notes"
    options = proxy.environment() | {"AWS_ALLOW_HTTP": "true"}
    del options["AWS_ENDPOINT_URL_S3"]  # the engines take one endpoint only

    def published():
        try:
            assert_engines_read(location, expected, storage_options=options)
        except AssertionError:
            return False
        return True

    eventually(lambda: proxy.objects("shared/tables/notes/_delta_log") and published())
    assert not list(server.directory.rglob("*.parquet"))


@pytest.mark.parametrize("trouble", ["slow", "away"])
def test_writes_are_acknowledged_until_the_backlog_is_full_and_none_is_lost(server, proxy, trouble):
    assert server.write("notes", [note(0)], "PUT").status == 200
    if trouble == "slow":
        proxy.delay_s = 2
    else:
        proxy.go_away()
    acknowledged = [note(0)]
    for number in count(1):
        row = note(number, "x" * 10_000)
        reply = server.write("notes", [row], visible=False, key=f"{trouble}-{number}")
        if reply.status != 200:
            break
        acknowledged.append(row)
        assert number < 60, "the backlog has no bound"
    assert (reply.status, len(acknowledged) > 20) == (503, True)
    assert int(reply.headers["Retry-After"]) >= 1

    if trouble == "away":  # now the log alone holds these rows
        server.writer.restart()
    proxy.mend()
    eventually(lambda: server.write("notes", [row], key=f"{trouble}-{number}").status == 200)
    assert stored(server) == [*acknowledged, row]


def test_another_data_directory_gets_the_bucket_only_by_adopting_it(serve, proxy):
    old = serve(CONFIG % "contested", workers=0)
    assert old.write("notes", [note(1)]).status == 200
    new = serve(CONFIG % "contested", workers=0, start=False)
    old.writer.pause()
    before = proxy.objects("contested")
    new.redis_server.start()
    assert new.writer.start().wait() != 0
    assert "belongs to another log" in new.writer.log
    assert proxy.objects("contested") == before

    (new.data_dir / "adopt").touch()
    new.start()
    assert new.write("notes", [note(2)]).status == 200
    old.writer.resume()
    old.write("notes", [note(3, "from the old writer")], visible=False)
    assert old.writer.wait() != 0
    assert new.write("notes", [note(1, "second")]).json["replaced"] == 1
    assert stored(new) == [note(1, "second"), note(2)]
    assert new.run("verify").returncode == 0
