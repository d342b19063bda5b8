"""A whole installation, as the separate processes of the Procfile."""

import hashlib
from importlib.resources import files
from pathlib import Path

from tests.harness.processes import ROWGATE, Process, eventually, free_port, run_rowgate
from tests.harness.redis_server import RedisServer
from tests.harness.requests import Http

STARTER_CONFIG = files("rowgate").joinpath("starter.toml").read_text()


def sha256(token):
    """Give what a config file holds for a token."""
    return hashlib.sha256(token.encode()).hexdigest()


class Web(Process, Http):
    """One `rowgate web`: a process to kill or pause, and a listener to send requests to."""

    def __init__(
        self, name, directory, env, processes=1, public=False, host="127.0.0.1", port=None
    ):
        self.port = port or free_port()
        self.public_port = free_port() if public else None
        self.public_url = f"http://127.0.0.1:{self.public_port}" if public else None
        self.public = Http(self.public_url) if public else None
        flags = ["--host", host, "--port", self.port, "--web", processes]
        flags += ["--public-port", self.public_port] if public else []
        Process.__init__(self, name, [*ROWGATE, "web", *flags], directory, env)
        Http.__init__(self, f"http://127.0.0.1:{self.port}")


class Server(Http):
    """Redis, a writer, `web` front-ends and `workers` workers. Requests go to the first front-end.

        server.write("orders", [row], key="first").json     server.sql("select ...")
        server.webs[1].get("/v1/tables", token="secret")    server.public.post(...)
        server.writer.pause(); server.writer.resume()       server.redis.llen("rowgate:queue")
        server.redis_server.restart(); server.wait_ready()  server.run("verify").stdout

    `processes` is the number of gunicorn workers in each front-end, `token` goes with every request
    to a main listener, and `env` reaches every rowgate process. The `serve` fixtures start and
    close it; elsewhere use `with Server(directory, config) as server`.
    """

    def __init__(
        self,
        directory: Path,
        config=STARTER_CONFIG,
        web=1,
        workers=1,
        public=False,
        *,
        processes=1,
        token=None,
        env=None,
        redis_options=None,
    ):
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.data_dir = directory / "data"
        self.config_path = directory / "rowgate.toml"
        self.config_path.write_text(config)
        self.redis_server = RedisServer(directory, redis_options)
        self.redis, self.redis_url = self.redis_server.client, self.redis_server.url
        self.env = {
            "ROWGATE_CONFIG": self.config_path,
            "ROWGATE_DATA_DIR": self.data_dir,
            "REDIS_URL": self.redis_url,
        } | (env or {})
        self.token = token
        self.processes, self.webs, self.workers = [self.redis_server], [], []
        self.writer = self.add_writer()
        for _ in range(web):
            self.add_web(processes=processes, public=public)
        for _ in range(workers):
            self.add_worker()
        self.url = self.webs[0].url if web else None
        self.public = self.webs[0].public if web else None
        self.public_url = self.webs[0].public_url if web else None

    # The add_ methods give a process that is not running yet: call its `start()`.

    def add_web(self, **options):
        web = Web(f"web-{len(self.webs)}", self.directory, self.env, **options)
        web.token = self.token
        self.webs.append(web)
        self.processes.append(web)
        return web

    def add_worker(self):
        self.workers.append(self.add_process("worker", [*ROWGATE, "worker"]))
        return self.workers[-1]

    def add_writer(self):
        return self.add_process("writer", [*ROWGATE, "writer"])

    def add_process(self, kind, command):
        """Have any other program cleaned up, and its log shown, with the rest."""
        process = Process(f"{kind}-{len(self.processes)}", command, self.directory, self.env)
        self.processes.append(process)
        return process

    def start(self):
        """Start all that is not running, and wait until every front-end is ready."""
        stopped = [process for process in self.processes if not process.alive]
        for process in stopped:
            process.start()
        self.wait_ready(stopped)
        return self

    def wait_ready(self, must_live=()):
        """Wait for /readyz of every front-end that is running."""

        def ready():
            for process in must_live:
                assert process.alive, f"{process.name} exited:\n{process.log}"
            return all(web.ready() for web in self.webs if web.alive)

        eventually(ready)

    def run(self, *arguments, env=None, **options):
        """Run the command line against this server."""
        client = {"ROWGATE_URL": self.url or "", "ROWGATE_TOKEN": self.token or ""}
        options.setdefault("cwd", self.directory)
        return run_rowgate(*arguments, env=self.env | client | (env or {}), **options)

    def reload(self, config, *flags):
        """Replace the config file and run `rowgate reload`. A refusal is returned, not raised."""
        self.config_path.write_text(config)
        return self.run("reload", *flags)

    def logs(self):
        return "\n".join(f"--- {each.name} ---\n{each.log}" for each in self.processes)

    def close(self):
        for process in reversed(self.processes):
            process.kill()

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()
