"""Blocking connections to Redis, for the writer, the workers and the commands."""

from collections.abc import Callable
from typing import Any

import hiredis
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from store.errors import OperatorError

RedisError = redis.RedisError
# For the busiest commands: redis-py looks at each argument in Python first.
pack_command: Callable[[Any], bytes] = hiredis.pack_command


def connect(url: str, timeout_s: float | None = 10) -> redis.Redis:
    """Make a client that never repeats a command by itself. It connects at its first use."""
    try:
        return redis.Redis.from_url(
            url,
            protocol=2,
            retry=Retry(NoBackoff(), 0),
            socket_timeout=timeout_s,
            socket_connect_timeout=2,
        )
    except ValueError:
        raise OperatorError(
            "the Redis URL must start with redis://, rediss:// or unix://"
        ) from None
