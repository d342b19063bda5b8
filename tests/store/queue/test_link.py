import asyncio
from contextlib import asynccontextmanager

import pytest

from store.queue.keys import Keys
from store.queue.offer import Denial, Offer, Terms
from store.queue.outbox import Outbox

KEYS = Keys()


@asynccontextmanager
async def open_link(url):
    opened = asyncio.Event()
    outbox = Outbox(url, KEYS, opened.set)
    running = asyncio.create_task(outbox.run())
    await opened.wait()
    yield outbox.link
    running.cancel()
    await asyncio.wait([running])


def push(url, sizes, public=False, timeout_s=0.01):
    """Give the reason for which each request is denied. Nobody answers those that are queued."""

    async def run():
        async with open_link(url) as link:
            terms = Terms("store", "tables/t", public, 16, None, KEYS.wake, "limits:")
            offers = [Offer("c", size, 1, None, None, "", False) for size in sizes]
            answers = [asyncio.Future() for _ in sizes]
            denials = await link.push(terms, offers, b"parcel", answers, False, timeout_s)
            return [denials.get(index) or await answer for index, answer in enumerate(answers)]

    return asyncio.run(run())


def test_the_queue_and_its_public_share_are_bounded_in_bytes(redis_server):
    def reasons(sizes_mib, public):
        denials = push(redis_server.url, [size << 20 for size in sizes_mib], public, 0.3)
        return [denial.reason for denial in denials]

    assert reasons([100, 29, 28], public=True) == ["timeout", "public_full", "timeout"]
    assert reasons([385, 384, 1], public=False) == ["full", "timeout", "full"]
    assert redis_server.client.llen(KEYS.queue) == 3


def test_nothing_is_queued_when_closed_foreign_or_out_of_memory(redis_server):
    client, url = redis_server.client, redis_server.url
    client.set(KEYS.closed, "the disk is full")
    assert push(url, [1], timeout_s=30) == [Denial("closed", 0, "the disk is full")]
    client.rename(KEYS.closed, KEYS.store)
    assert push(url, [1], timeout_s=30) == [Denial("stale")]
    client.delete(KEYS.store)
    client.config_set("maxmemory", 1)
    assert "OOM" in push(url, [1], timeout_s=30)[0].detail
    assert client.keys() == []


@pytest.mark.parametrize(
    "command",
    [
        "CONFIG SET appendfsync everysec",
        "CONFIG SET appendonly no",
        "CONFIG SET no-appendfsync-on-rewrite yes",
        "CONFIG SET maxmemory 1gb maxmemory-policy allkeys-lru",
        "ACL SETUSER default -config",
    ],
)
def test_a_redis_that_may_lose_writes_is_not_trusted(redis_server, command):
    async def is_durable():
        async with open_link(redis_server.url) as link:
            return await link.is_durable()

    assert asyncio.run(is_durable())
    redis_server.client.execute_command(*command.split())
    assert not asyncio.run(is_durable())


@pytest.mark.parametrize("hears", [True, False])
def test_a_timeout_ends_the_link_only_if_it_hears_nothing(redis_server, monkeypatch, hears):
    async def survives():
        async with open_link(redis_server.url) as link:
            monkeypatch.setattr("store.queue.link.CONNECT_TIMEOUT_S", 0.5)
            answer = asyncio.Future()
            terms = Terms("store", "tables/t", False, 16, None, KEYS.wake, "limits:")
            await link.push(
                terms, [Offer("c", 1, 1, None, None, "", False)], b"", [answer], False, 0.3
            )
            if not hears:
                redis_server.client.execute_command("ACL SETUSER default -publish")
            assert await answer == Denial("timeout")
            await asyncio.sleep(0.6)
            return link.alive

    assert asyncio.run(survives()) == hears
