"""The writer's two clocks, in one object so that a test can turn them."""

import time


class Clock:
    def now_us(self) -> int:
        """Give the time that is stored with rows and keys. It may jump either way."""
        return time.time_ns() // 1000

    def steady_s(self) -> float:
        """Give the time by which work is scheduled. It never jumps, and means nothing on disk."""
        return time.monotonic()
