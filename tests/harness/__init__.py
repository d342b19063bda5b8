"""Real rowgate processes and a real Redis on loopback ports. Start with `Server`."""

from tests.harness.processes import ROWGATE, Process, eventually, free_port, run_rowgate
from tests.harness.redis_server import RedisServer
from tests.harness.requests import Http, Reply
from tests.harness.server import STARTER_CONFIG, Server, Web, sha256

__all__ = [
    "ROWGATE",
    "STARTER_CONFIG",
    "Http",
    "Process",
    "RedisServer",
    "Reply",
    "Server",
    "Web",
    "eventually",
    "free_port",
    "run_rowgate",
    "sha256",
]
