"""The writer's side of Redis: reading the queue, answering, and mirroring what is on disk.

Every method may raise RedisError. The caller then closes this object and makes another. The scripts
run even when Redis is at its memory limit, since only the writer can empty the queue.
"""

import secrets
from contextlib import suppress
from importlib.resources import files
from itertools import count
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from store.catalog import Catalog
from store.deployment import Deployment
from store.errors import OperatorError
from store.parcel import Delivery, Reply
from store.queue.commands import Answer, Command
from store.queue.connection import RedisError, connect, pack_command
from store.queue.keys import Keys
from store.queue.spool import Spool
from store.status import HEARTBEAT_EXPIRY_S, WriterStatus

GROUP_BYTES = 16 << 20  # read at one turn, unless the first parcel alone is larger

# A restored or adopted copy of a store may take its namespace, but not from a working writer.
_CLAIM = """#!lua flags=allow-oom
local owner = redis.call('GET', KEYS[1])
local same_store = owner and string.match(owner, '^%w+') == string.match(ARGV[1], '^%w+')
if owner and owner ~= ARGV[1] and not (same_store and redis.call('EXISTS', KEYS[2]) == 0) then
  return same_store and 'busy' or 'foreign'
end
redis.call('SET', KEYS[1], ARGV[1])
redis.call('SET', KEYS[3], ARGV[2], 'NX')
redis.call('DEL', KEYS[4])
return 'ours'
"""
_BEAT = """#!lua flags=allow-oom
redis.set_repl(redis.REPL_NONE)
redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2])
"""
_MIRROR = """#!lua flags=allow-oom
redis.call('MSET', unpack(ARGV, 2))
redis.call('PUBLISH', ARGV[1], '')
"""


class Displaced(RedisError):
    """Redis was flushed, or another writer holds the namespace. Claim it again."""


class Turn(Struct, frozen=True):
    deliveries: list[Delivery]
    has_mail: bool  # proposals or commands wait


class Drain:
    def __init__(self, deployment: Deployment) -> None:
        self.client = connect(deployment.redis_url)
        self.keys = keys = Keys(deployment.prefix)
        self.spool = Spool(deployment.data_dir)
        self._turn_keys = [
            *(keys.store, keys.queue, keys.parcels, keys.closed),
            *(keys.usage, keys.proposals, keys.commands, keys.idle),
        ]
        self._turn_names = (b"%x" % number for number in count(secrets.randbits(96)))
        self._turn_name = b""
        self._owner = ""
        self._mirrored = (-1, -1)
        self._usage_bytes: dict[str, int] = {}

    def claim(self, store_id: str, writer_id: str) -> None:
        """Tie the namespace to this store, and start listening for pushes."""
        keys, self._owner = self.keys, f"{store_id}:{writer_id}"
        names = (keys.store, keys.writer, keys.mirror, keys.signed_off)
        verdict = self.client.eval(_CLAIM, len(names), *names, self._owner, secrets.token_hex(8))
        if verdict == b"busy":
            raise Displaced("a writer on another copy of this store is draining the queue")
        if verdict == b"foreign":
            raise OperatorError(
                f'the Redis prefix "{keys.prefix}" belongs to another data directory. Use that '
                f"directory or another --prefix; if it is gone for good, DEL {keys.store}"
            )
        script = self.client.script_load((files(__package__) / "drain.lua").read_text())
        # Turns and wakes have bare connections: the client around them would double their cost.
        pool: Any = self.client.connection_pool
        self._turns, self._wakes = pool.get_connection(), pool.get_connection()
        self._turn = ("EVALSHA", script, len(self._turn_keys), *self._turn_keys, self._owner)
        self._wakes.send_command("SUBSCRIBE", keys.wake)
        self._wakes.read_response()  # from here on, no push goes unnoticed

    def turn(
        self,
        answered: list[tuple[Delivery, list[Reply]]],
        usage_bytes: dict[str, int],
        refusing: str | None,
    ) -> Turn:
        """Remove and answer the logged parcels, and give the next group without removing it."""
        by_channel: dict[str, list[Reply]] = {}
        for delivery, replies in answered:
            by_channel.setdefault(self.keys.replies(delivery.origin), []).extend(replies)
        changed, self._usage_bytes = usage_bytes.items() - self._usage_bytes.items(), usage_bytes
        pack = msgspec.msgpack.encode
        # Lua's msgpack has no binary type, and its numbers are doubles.
        work = pack(
            (
                [f"{delivery.origin}:{delivery.sequence}" for delivery, _ in answered],
                {channel: _as_string(pack(replies)) for channel, replies in by_channel.items()},
                {path: str(size) for path, size in changed},
            )
        )
        self._turn_name = next(self._turn_names)
        command = pack_command((*self._turn, refusing or "", work, self._turn_name))
        self._turns.send_packed_command([command], check_health=False)
        found = self._turns.read_response()
        if found is None:
            raise Displaced("Redis no longer holds this store's namespace")
        tickets, parcels, mail = found
        return Turn(self._deliveries(tickets.decode().split(), parcels), bool(mail))

    def wait(self, timeout_s: float) -> list[Delivery]:
        """After a turn that found nothing, sleep until there is something, or for this long.

        Give the first parcel pushed since that very turn, if it came with the call to wake.
        """
        while self._wakes.can_read(timeout_s):
            timeout_s = 0
            match self._wakes.read_response()[2].split(b"\n", 2):
                case [self._turn_name, tickets, parcel]:
                    return self._deliveries(tickets.decode().split(), [parcel])
        return []

    def mirror(self, catalog: Catalog, epoch: int) -> None:
        """Tell the front-ends whichever of the two they have not been told on this connection."""
        if (catalog.version, epoch) == self._mirrored:
            return
        keys = self.keys
        values: list[str | bytes | int] = [keys.epoch, epoch]
        if catalog.version != self._mirrored[0]:
            values += keys.catalog, msgspec.json.encode(replace(catalog, spool=self.spool.open()))
            values += keys.catalog_version, catalog.version
        self.client.eval(_MIRROR, 0, keys.news, *values)
        self._mirrored = (catalog.version, epoch)

    def beat(self, status: WriterStatus) -> None:
        packed = msgspec.json.encode(status)
        self.client.eval(_BEAT, 1, self.keys.writer, packed, HEARTBEAT_EXPIRY_S)

    def refuse(self, reason: str) -> None:
        """Have pushes refused until the next turn."""
        self.client.set(self.keys.closed, reason)

    def sign_off(self) -> None:
        self.client.delete(self.keys.writer)
        self.client.set(self.keys.signed_off, "")

    def running_catalog(self, writer_id: str, *, even_if_signed_off: bool) -> Catalog | None:
        """Give the config that was in force for this log, if Redis still has it."""
        keys = self.keys
        owner, packed, signed_off = self.client.mget(keys.store, keys.catalog, keys.signed_off)
        ours = isinstance(owner, bytes) and owner.endswith(f":{writer_id}".encode())
        if ours and packed and (even_if_signed_off or signed_off is None):
            return msgspec.json.decode(packed, type=Catalog)
        return None

    def take_command(self) -> Command | None:
        packed = self.client.lpop(self.keys.commands)
        return msgspec.json.decode(packed, type=Command) if isinstance(packed, bytes) else None

    def answer(self, command: Command, answer: Answer) -> None:
        key = self.keys.answer(command.id)
        self.client.rpush(key, msgspec.json.encode(answer))
        self.client.expire(key, 60)

    def wake(self) -> None:
        """End a `wait`, from any thread. If that fails, the wait ends by itself."""
        with suppress(RedisError):
            self.client.publish(self.keys.wake, "")

    def close(self) -> None:
        self.client.close()

    def _deliveries(self, tickets: list[str], parcels: list[Any]) -> list[Delivery]:
        group: dict[tuple[str, str], tuple[list[int], bool]] = {}
        group_bytes = 0
        for ticket in tickets:
            origin, sequence, index, size_bytes, flags = ticket.split(":")
            if (origin, sequence) not in group and group_bytes >= GROUP_BYTES:
                break
            group.setdefault((origin, sequence), ([], "d" in flags))[0].append(int(index))
            group_bytes += int(size_bytes)
        if large := [":".join(name) for name in group][len(parcels) :]:
            parcels += self.client.hmget(self.keys.parcels, large)
        # A parcel that is lost is delivered empty, so that its tickets leave the queue.
        return [
            Delivery(origin, int(sequence), indexes, promised, self.spool.get(pushed or b""))
            for ((origin, sequence), (indexes, promised)), pushed in zip(
                group.items(), parcels[: len(group)], strict=True
            )
        ]


def _as_string(data: bytes) -> msgspec.Raw:
    return msgspec.Raw(b"\xdb" + len(data).to_bytes(4) + data)
