"""A large batch waits in the spool or in Redis, and is as safe in the one as in the other."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from random import Random

from tests.harness import eventually

CONFIG = 'open_to_localhost = true\n[spaces.app]\n[tables.notes.columns]\ntext = "string"\n'


@contextmanager
def queued(server, web, *texts, **options):
    """Give the replies to come, while the writer is paused and the batches wait."""
    server.writer.pause()
    with ThreadPoolExecutor(len(texts)) as pool:
        replies = [pool.submit(web.write, "notes", [{"text": text}], **options) for text in texts]
        eventually(lambda: server.redis.llen("rowgate:queue") == len(texts))
        yield replies


def held_by_redis(server):
    return sum(map(len, server.redis.hvals("rowgate:parcels")))


def test_spooled_batches_outlast_the_writer(serve):
    server, texts = serve(CONFIG, workers=0), [letter * 200_000 for letter in "abc"]
    assert server.write("notes", [{"text": "z" * 300_000}]).status == 200
    with queued(server, server, *texts) as replies:
        assert held_by_redis(server) < 1000
        server.writer.restart()
    assert [reply.result().status for reply in replies] == [200] * 3
    stored = server.sql("select text from notes order by text")
    assert [row["text"] for row in stored] == [*texts, "z" * 300_000]
    server.webs[0].stop()
    assert list((server.data_dir / "spool").iterdir()) == []


def test_a_batch_whose_file_is_garbled_is_refused_and_keeps_its_key_free(serve):
    server, text = serve(CONFIG, workers=0), "x" * 200_000
    with queued(server, server, text, key="once") as (reply,):
        (file,) = (server.data_dir / "spool").iterdir()
        file.write_bytes(file.read_bytes().replace(b"xx", b"xy", 1))
        server.writer.restart()
    assert reply.result().status == 503
    assert "Idempotent-Replayed" not in server.write("notes", [{"text": text}], key="once").headers
    assert server.sql("select text from notes") == [{"text": text}]


def test_events_with_an_early_reply_wait_in_redis_compressed(serve):
    server = serve(CONFIG, workers=0)
    server.writer.pause()
    text = Random(0).randbytes(100_000).hex() + "x" * 2_000_000
    events = [{"event": "a", "attrs": {"text": text}}]
    assert server.send_events("app", events, visible=False).status == 200
    assert 200_000 < held_by_redis(server) < 1_000_000
    assert server.get("/v1/status").json["queue"]["bytes"] > len(text)
    server.writer.restart()
    assert server.send_events("app", [{"event": "b"}]).status == 200
    assert server.sql("select text from evt_a", "app") == [{"text": text}]


def test_the_writer_empties_a_queue_that_a_distant_front_end_has_filled(serve):
    server = serve(CONFIG, workers=0)
    distant = server.add_web()
    distant.env["ROWGATE_DATA_DIR"] = server.directory / "elsewhere"
    server.start()
    with queued(server, distant, "x" * 8_000_000) as (reply,):
        assert held_by_redis(server) > 8_000_000
        server.redis.config_set("maxmemory", "6mb")
        assert server.write("notes", [{"text": "refused"}]).status == 503
        server.writer.restart()
    assert reply.result().status == 200
    assert server.write("notes", [{"text": "later"}]).status == 200
    assert server.sql("select count(*) as n from notes") == [{"n": 2}]
