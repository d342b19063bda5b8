"""A worker's side of Redis: showing that its job lives, and handing in the result."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec
from redis import Redis

from store.queue.connection import RedisError
from store.queue.keys import Keys
from store.upkeep.jobs import Proposal

LEASE_S = 5


@contextmanager
def leased(client: Redis, keys: Keys, job_id: str) -> Iterator[None]:
    """Keep the job's lease alive. The writer plans the job again soon after it lapses."""
    done = threading.Event()

    def renew() -> None:
        while not done.is_set():
            with suppress(RedisError):
                client.set(keys.lease(job_id), "", ex=LEASE_S)
            done.wait(LEASE_S / 4)

    renewing = threading.Thread(target=renew)
    renewing.start()
    try:
        yield
    finally:
        done.set()
        renewing.join()


def with_lease(client: Redis, keys: Keys, job_ids: list[str]) -> set[str]:
    leases = client.mget(map(keys.lease, job_ids))
    return {job_id for job_id, lease in zip(job_ids, leases, strict=True) if lease is not None}


def propose(client: Redis, keys: Keys, proposal: Proposal) -> None:
    client.rpush(keys.proposals, msgspec.msgpack.encode(proposal))
    client.publish(keys.wake, "")


def take_proposals(client: Redis, keys: Keys) -> list[Proposal]:
    proposals = []
    while isinstance(packed := client.lpop(keys.proposals), bytes):
        with suppress(msgspec.DecodeError):  # from another version; its job counts as lost
            proposals.append(msgspec.msgpack.decode(packed, type=Proposal))
    return proposals
