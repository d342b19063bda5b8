"""A Redis of the test's own."""

from pathlib import Path
from urllib.parse import quote

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from rowgate.private_redis import find_server
from tests.harness.processes import Process, free_port

DURABLE = {"appendonly": "yes", "appendfsync": "always", "save": ""}


class RedisServer(Process):
    """Syncs every write, unless `options` (lines of redis.conf) say `{"appendonly": "no"}`."""

    def __init__(self, directory: Path, options=None):
        self.port = free_port()
        self.files_dir = directory / "redis"
        self.files_dir.mkdir(parents=True, exist_ok=True)
        settings = {
            "bind": "127.0.0.1",
            "port": self.port,
            "dir": self.files_dir,
            "loglevel": "warning",
        }
        settings |= DURABLE | (options or {})
        words = [word for name, value in settings.items() for word in (f"--{name}", value)]
        super().__init__("redis", [find_server(), *words], directory)
        password = settings.get("requirepass")
        login = f":{quote(password, safe='')}@" if password else ""
        self.url = f"redis://{login}127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url, retry=Retry(NoBackoff(), 1))

    def start(self):
        super().start()
        self.until(self._answers)
        return self

    def kill(self):
        self.client.connection_pool.disconnect()
        super().kill()

    def _answers(self):
        try:
            return self.client.ping()
        except redis.ConnectionError:
            return False
