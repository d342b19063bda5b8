"""Blocking connections to Redis, for the writer, the workers and the commands."""

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from store.errors import OperatorError

RedisError = redis.RedisError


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
