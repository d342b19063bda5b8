"""Fixtures that start real processes, always stop them, and show their logs when a test fails."""

import signal
from contextlib import ExitStack, contextmanager

import pytest

from tests.harness import STARTER_CONFIG, RedisServer, Server

LOG_CHARACTERS_SHOWN = 6000

_servers = []


def pytest_configure():
    # A run that is told to end must still stop its servers, as it does after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


@contextmanager
def _serving(tmp_path_factory):
    with ExitStack() as cleanup:

        def serve(config=STARTER_CONFIG, *arguments, start=True, **options):
            server = Server(tmp_path_factory.mktemp("server"), config, *arguments, **options)
            _servers.append(server)
            cleanup.callback(_servers.remove, server)
            cleanup.callback(server.close)
            return server.start() if start else server

        yield serve


@pytest.fixture
def serve(tmp_path_factory):
    """`serve(config, web=1, workers=1, public=False, start=True, ...)` gives a ready Server."""
    with _serving(tmp_path_factory) as serve:
        yield serve


@pytest.fixture(scope="module")
def serve_module(tmp_path_factory):
    """The same as `serve`, for a module-scoped fixture whose server many tests share."""
    with _serving(tmp_path_factory) as serve:
        yield serve


@pytest.fixture
def redis_server(tmp_path_factory):
    server = RedisServer(tmp_path_factory.mktemp("redis"))
    try:
        yield server.start()
    finally:
        server.kill()


@pytest.fixture
def redis_url(redis_server):
    return redis_server.url


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        for server in _servers:
            for process in server.processes:
                report.sections.append((process.name, process.log[-LOG_CHARACTERS_SHOWN:]))
    return report
