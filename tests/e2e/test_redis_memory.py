from concurrent.futures import ThreadPoolExecutor

from tests.harness import eventually

CONFIG = 'open_to_localhost = true\n[tables.notes.columns]\ntext = "string"\n'


def test_the_writer_empties_a_queue_that_has_filled_redis(serve):
    server = serve(CONFIG, workers=0)
    server.writer.pause()
    with ThreadPoolExecutor(1) as pool:
        queued = pool.submit(server.write, "notes", [{"text": "x" * 8_000_000}])
        eventually(lambda: server.redis.llen("rowgate:queue"))
        server.redis.config_set("maxmemory", "6mb")
        assert server.write("notes", [{"text": "refused"}]).status == 503
        server.writer.restart()
        assert queued.result().status == 200
    assert server.write("notes", [{"text": "later"}]).status == 200
    assert server.sql("select count(*) as n from notes") == [{"n": 2}]
