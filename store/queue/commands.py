"""Requests from the command line to the running writer."""

import secrets
import time

import msgspec
from msgspec import Struct

from store.deployment import Deployment
from store.errors import OperatorError
from store.queue.connection import RedisError, connect
from store.queue.keys import Keys

TAKEN_WITHIN_S = 10
ANSWERED_WITHIN_S = 300


class Reload(Struct, frozen=True, tag=True):
    yes: bool = False


class Drop(Struct, frozen=True, tag=True):
    name: str


class Command(Struct, frozen=True):
    id: str
    action: Reload | Drop


class Answer(Struct, frozen=True):
    done: bool
    message: str


def send_command(deployment: Deployment, action: Reload | Drop) -> str:
    """Wait for the writer to carry out a command, and give its answer. Raise OperatorError."""
    keys, command = Keys(deployment.prefix), Command(secrets.token_hex(8), action)
    packed = msgspec.json.encode(command)
    try:
        with connect(deployment.redis_url) as client:
            client.rpush(keys.commands, packed)
            client.publish(keys.wake, "")
            started_s = time.monotonic()
            try:
                while not (popped := client.blpop([keys.answer(command.id)], 1)):
                    waited_s = time.monotonic() - started_s
                    if waited_s > TAKEN_WITHIN_S and client.lrem(keys.commands, 1, packed):
                        raise OperatorError("no writer is running; nothing was changed")
                    if waited_s > ANSWERED_WITHIN_S:
                        raise OperatorError("the writer took the command but has not finished it")
            finally:
                client.lrem(keys.commands, 1, packed)
    except RedisError as error:
        raise OperatorError(f"cannot reach Redis: {error}") from None
    answer = msgspec.json.decode(popped[1], type=Answer)
    if not answer.done:
        raise OperatorError(answer.message)
    return answer.message
