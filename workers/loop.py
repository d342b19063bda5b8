"""The writer's work loop: between an open store and Redis, for as long as both work."""

import threading
from collections.abc import Container
from math import inf
from pathlib import Path

from store.parcel import Delivery, Reply
from store.process import release_memory
from store.queue.drain import Drain
from store.queue.proposals import take_proposals
from store.schema import space_path
from store.upkeep.open_jobs import Upkeep
from store.write.writer import Writer
from workers import heartbeat
from workers.control import Control
from workers.dispatch import Dispatch

IDLE_WAIT_S = 0.5
RELEASE_AFTER_S = 2  # without a write; then the memory that a burst took is given back
SWEEP_INTERVAL_S = 10
LAST_TURNS_S = 2  # when stopping; what is still queued then waits for the next writer


class Loop:
    def __init__(self, writer: Writer, upkeep: Upkeep, config_path: Path) -> None:
        self._writer, self._upkeep = writer, upkeep
        self._control = Control(writer, upkeep, config_path)
        self._heartbeat = heartbeat.Heartbeat(writer, upkeep)

    def serve(
        self, drain: Drain, stopping: threading.Event, poisoned: Container[tuple[str, int]]
    ) -> None:
        """Work on one connection until `stopping` is set and the queue has had its last turn."""
        writer, manifest = self._writer, self._writer.state.manifest
        drain.claim(manifest.store_id, manifest.writer_id)
        dispatch = Dispatch(drain.client, drain.keys)
        answered: list[tuple[Delivery, list[Reply]]] = []
        next_beat_s, next_sweep_s, deadline_s, release_at_s = 0.0, 0.0, inf, inf
        drain.mirror(writer.catalog, manifest.epoch)
        while True:
            turn = drain.turn(answered, self._usage_bytes(), writer.refusing())
            now_s = writer.clock.steady_s()
            if stopping.is_set():
                deadline_s = min(deadline_s, now_s + LAST_TURNS_S)
                if not turn.deliveries or now_s > deadline_s:
                    return

            # Chores come after one group's replies have gone out, and before the next group.
            if turn.has_mail:
                for proposal in take_proposals(drain.client, drain.keys):
                    self._upkeep.accept(proposal)
                self._control.take(drain)
            if now_s >= next_beat_s:
                next_beat_s = now_s + heartbeat.INTERVAL_S
                drain.beat(self._heartbeat.status())
                self._upkeep.note_alive(dispatch.alive(self._upkeep.waiting()))
            if now_s >= next_sweep_s and not turn.deliveries:
                next_sweep_s = now_s + SWEEP_INTERVAL_S
                drain.spool.sweep()
            writer.epochs.keep_pace()
            due_s = writer.epochs.step()
            for job in self._upkeep.step():
                dispatch.enqueue(job)
            drain.mirror(writer.catalog, writer.state.manifest.epoch)
            self._control.answer(drain)

            deliveries = turn.deliveries or drain.wait(min(due_s, IDLE_WAIT_S))
            if deliveries:
                release_at_s = now_s + RELEASE_AFTER_S
            elif now_s > release_at_s:
                release_at_s = inf
                release_memory()
            replies = writer.write(deliveries, poisoned) if deliveries else []
            answered = list(zip(deliveries, replies, strict=True))

    def _usage_bytes(self) -> dict[str, int]:
        spaces, usage_bytes = self._writer.catalog.spaces, self._writer.state.usage_bytes
        limited = (name for name, space in spaces.items() if space.storage_limit_bytes is not None)
        return {path: usage_bytes[path] for path in map(space_path, limited)}
