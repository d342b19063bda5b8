"""Taking connections, so that each process of a front-end gets its share of them.

Left alone, the first process to wake takes a whole burst, and a few busy keep-alive clients then
use one core. So a process that has more connections than another pauses after each that it takes.
It never refuses one: a sibling that hangs costs the others a pause and no more.
"""

import asyncio
import mmap
import socket
from collections import deque
from collections.abc import Callable

PAUSE_S = 0.002
PAUSES_PER_S = 32  # so that clients who connect for each request are not held up
ACCEPTS_AT_ONCE = 32
OUT_OF_FILES_PAUSE_S = 0.1
_ABSENT = 1 << 62


class Seats:
    """How many connections each process has, in memory that they share. Make it before forking."""

    def __init__(self, processes: int) -> None:
        # One more, for any number of processes that are added by a signal to gunicorn.
        self._counts = memoryview(mmap.mmap(-1, 8 * (processes + 1))).cast("q")
        for seat in range(len(self._counts)):
            self.leave(seat)

    def vacant(self, taken: set[int]) -> int:
        return min(set(range(len(self._counts))) - taken, default=len(self._counts) - 1)

    def leave(self, seat: int) -> None:
        self._counts[seat] = _ABSENT

    def report(self, seat: int, connections: int) -> bool:
        """Note a process's connections, and tell whether another has fewer."""
        self._counts[seat] = connections
        return connections > min(self._counts)


class Acceptor:
    """Serves one listening socket. `is_ahead` is told how many connections are still opening."""

    def __init__(
        self,
        listener: socket.socket,
        protocol: Callable[[], asyncio.BaseProtocol],
        is_ahead: Callable[[int], bool],
    ) -> None:
        self._listener, self._protocol, self._is_ahead = listener, protocol, is_ahead
        self._loop = asyncio.get_running_loop()
        self._opening: set[asyncio.Task[None]] = set()
        self._pause: asyncio.TimerHandle | None = None
        self._paused_at_s = deque([float("-inf")] * PAUSES_PER_S, PAUSES_PER_S)
        listener.setblocking(False)
        self._listen()

    async def close(self) -> None:
        """Take no more, and return once those taken are open."""
        self._loop.remove_reader(self._listener.fileno())
        if self._pause:
            self._pause.cancel()
        await asyncio.gather(*self._opening)

    def _listen(self) -> None:
        self._loop.add_reader(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        for _ in range(ACCEPTS_AT_ONCE):
            try:
                client, _ = self._listener.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError:
                self._rest(OUT_OF_FILES_PAUSE_S)
                return
            task = self._loop.create_task(self._open(client))
            self._opening.add(task)
            task.add_done_callback(self._opening.discard)
            now_s = self._loop.time()
            if self._is_ahead(len(self._opening)) and now_s - self._paused_at_s[0] > 1:
                self._paused_at_s.append(now_s)
                self._rest(PAUSE_S)
                return

    def _rest(self, seconds: float) -> None:
        self._loop.remove_reader(self._listener.fileno())
        self._pause = self._loop.call_later(seconds, self._listen)

    async def _open(self, client: socket.socket) -> None:
        try:
            await self._loop.connect_accepted_socket(self._protocol, client)
        except OSError:  # the client has gone already
            client.close()
