"""Two acceptors on one socket, as two processes of a front-end have them."""

import asyncio
import socket
from contextlib import ExitStack

from api.accept import Acceptor, Seats


def share_out(connection_count, serving):
    """Queue a burst of connections, and give how many each of the serving seats took."""
    seats, taken = Seats(2), [[], []]
    for seat in (0, 1):
        seats.report(seat, 0)

    def acceptor(seat, listener):
        class Held(asyncio.Protocol):
            def connection_made(self, transport):
                taken[seat].append(transport)

        return Acceptor(
            listener, Held, lambda opening: seats.report(seat, len(taken[seat]) + opening)
        )

    async def run(listeners):
        acceptors = list(map(acceptor, serving, listeners))
        async with asyncio.timeout(10):
            while sum(map(len, taken)) < connection_count:
                await asyncio.sleep(0.01)
        for each in acceptors:
            await each.close()
        for transport in taken[0] + taken[1]:
            transport.close()

    with ExitStack() as cleanup:
        listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
        for _ in range(connection_count):
            cleanup.enter_context(socket.create_connection(listener.getsockname()))
        asyncio.run(run([listener, cleanup.enter_context(listener.dup())]))
    return list(map(len, taken))


def test_a_burst_of_connections_is_shared_out():
    assert min(share_out(16, serving=[0, 1])) >= 6


def test_a_sibling_that_hangs_keeps_no_connection_waiting():
    assert share_out(100, serving=[0]) == [100, 0]
