"""The faults that a chaos run deals to real processes. Each leaves every process started."""

import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from random import Random

from tests.faults.clients import send
from tests.harness import eventually
from tests.harness.process_table import children, descendants, survivors

WRITE_TIMEOUT_S = 2
STANDING_BY = "waiting as a standby"
KINDS = []


def fault(method):
    KINDS.append(method.__name__)
    return method


class Faults:
    def __init__(self, server, proxy, clients, oracle, random):
        self._server, self._proxy, self._clients = server, proxy, clients
        self._oracle, self._random = oracle, random
        self._redis = server.redis_server
        self._writer, self._standby = server.writer, server.add_writer()
        self._start_standby()
        self.takeovers_s = []  # from kill -9 of the writer to a 200 from its standby

    @fault
    def kill_writer(self):
        self._wait_for_standby()
        started_s = time.monotonic()
        self._writer.kill()
        self._write_once()
        self.takeovers_s.append(time.monotonic() - started_s)
        self._swap_writers()

    @fault
    def kill_front_end(self):
        self._any_web().restart()

    @fault
    def kill_front_end_child(self):
        os.kill(self._random.choice(sorted(children(self._any_web().pid))), signal.SIGKILL)

    @fault
    def kill_worker(self):
        """Wait a moment for a job, whose process leads a group of its own, and kill both."""
        worker = self._server.workers[0]
        deadline_s = time.monotonic() + 0.5
        while not (jobs := descendants(worker.pid)) and time.monotonic() < deadline_s:
            time.sleep(0.01)
        worker.kill()
        for pid in survivors(jobs):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        worker.start()

    @fault
    def kill_redis(self):
        with self._perhaps_with_a_queue():
            self._redis.kill()
        self._redis.start()

    @fault
    def kill_everything(self):
        with self._perhaps_with_a_queue():
            self._standby.kill()
            self._server.close()
        for process in self._server.processes:
            if process is not self._standby:
                process.start()
        self._server.wait_ready()
        self._write_once()
        self._start_standby()

    @fault
    def pause_writer(self):
        self._pause(self._writer)

    @fault
    def pause_front_end(self):
        self._pause(self._any_web())

    @fault
    def pause_worker(self):
        self._pause(self._server.workers[0])

    @fault
    def pause_redis(self):
        self._pause(self._redis)

    @fault
    def flush_redis(self):
        with self._no_promise_in_redis_alone(), self._perhaps_with_a_queue():
            self._redis.client.flushall()

    @fault
    def restore_older_redis(self):
        """The older file holds queued events, which have been applied by the time it is back."""
        older = self._server.directory / "older-redis"
        if not older.exists() or self._random.random() < 0.7:
            shutil.rmtree(older, ignore_errors=True)
            with self._paused(self._writer):
                time.sleep(0.2)
                with self._paused(self._redis):
                    shutil.copytree(self._redis.files_dir, older)
            self._clients.wait_for_progress()
        with self._no_promise_in_redis_alone():
            self._redis.kill()
            shutil.rmtree(self._redis.files_dir)
            shutil.copytree(older, self._redis.files_dir)
            self._redis.start()

    @fault
    def drop_redis_replies(self):
        self._drop_replies(cut=True)

    @fault
    def silence_redis_links(self):
        """As a firewall does that forgets connections: each process has to notice by itself."""
        self._drop_replies(cut=False)

    @fault
    def terminate_writer(self):
        self._wait_for_standby()
        assert self._writer.stop() == 0, "the writer did not stop cleanly"
        self._write_once()
        self._swap_writers()

    @fault
    def terminate_front_end(self):
        """A request that waits in the queue must still get its answer after SIGTERM."""
        web, oracle = self._any_web(), self._oracle
        cell, batch = oracle.new_cell("append", 3), next(oracle.numbers)
        key = f"in-flight-{batch}"

        def queued():
            parcels = self._redis.client.hvals("rowgate:parcels")
            return sending.done() or any(key.encode() in parcel for parcel in parcels)

        with ThreadPoolExecutor(1) as thread:
            with self._paused(self._writer):
                sending = thread.submit(send, web, cell, batch, "logged", key)
                eventually(queued)
                os.kill(web.pid, signal.SIGTERM)
                time.sleep(0.3)
            reply = sending.result()
        assert reply.status == 200, f"a request in flight at SIGTERM got {reply.text}"
        oracle.acknowledged(cell, batch, reply.json)
        oracle.finish(cell)
        assert web.wait() == 0, "the front-end did not stop cleanly"
        web.start()

    def _drop_replies(self, cut):
        share, random = self._random.choice([0.03, 0.2, 1]), Random(self._random.random())
        with self._proxy.dropping_replies(lambda: random.random() < share, cut) as deafened:
            eventually(lambda: deafened)
            self._linger()

    def _write_once(self):
        nothing = {"table": "upserts", "rows": [{"cell": -1, "part": 0}], "method": "DELETE"}
        eventually(lambda: self._server.write(**nothing, visible=False).status == 200)

    @contextmanager
    def _no_promise_in_redis_alone(self):
        """Fire-and-forget events survive a crash of Redis, but not an operator who erases it."""
        with self._clients.without_fire_and_forget():
            self._write_once()
            yield

    @contextmanager
    def _perhaps_with_a_queue(self):
        """Have a fault meet either a writer at work, or requests that wait for a paused one."""
        with self._paused(self._writer) if self._random.random() < 0.6 else nullcontext():
            self._sleep(0.2)
            yield

    @contextmanager
    def _paused(self, process):
        process.pause()
        try:
            yield
        finally:
            process.resume()

    def _pause(self, process):
        with self._paused(process):
            self._linger()

    def _linger(self):
        """Last a moment or, now and then, until requests have timed out."""
        if self._random.random() < 0.25:
            time.sleep(WRITE_TIMEOUT_S)
        self._sleep(0.6)

    def _sleep(self, most_s):
        time.sleep(self._random.uniform(0, most_s))

    def _any_web(self):
        return self._random.choice(self._server.webs)

    def _swap_writers(self):
        self._writer, self._standby = self._standby, self._writer
        self._start_standby()

    def _start_standby(self):
        self._stood_by = self._standby.log.count(STANDING_BY)
        self._standby.start()

    def _wait_for_standby(self):
        self._standby.until(lambda: self._standby.log.count(STANDING_BY) > self._stood_by)
