CONFIG = 'open_to_localhost = true\n[tables.notes.columns]\ntext = "string"\n'


def test_a_refused_file_does_not_stop_a_restart_after_a_crash_but_stops_a_fresh_start(serve):
    server = serve(CONFIG, workers=0)
    assert server.write("notes", [{"text": "before"}]).status == 200
    assert server.reload(CONFIG.replace("string", "int64")).returncode == 1
    server.writer.restart()
    assert server.write("notes", [{"text": "after"}]).status == 200
    assert "the running one stays" in server.writer.log
    assert server.writer.stop() == 0
    assert server.writer.start().wait() == 1
    assert server.writer.log.count("cannot change from string to int64") == 3
