"""What the writer remembers so that nothing is applied twice: idempotency keys and queue positions.

It changes only by what is logged. A checkpoint stands in for the frames before it.
"""

from collections import OrderedDict, deque

from msgspec import Struct
from xxhash import xxh3_128_digest

from store import envelope
from store.disk import Disk
from store.errors import Damaged
from store.parcel import Outcome, Reply
from store.schema import owner_path
from store.write.change import Change

KEY_LIFE_US = 24 * 3600 * 1_000_000
KEYS_MAX = 100_000  # for each credential
ORIGINS_MAX = 100_000
RECENT_PARCELS = 128  # twice the queue, so every parcel still in it has its replies here

DIRECTORY = "checkpoints"
_KIND = b"RGCHECKP"


class UsedKey(Struct, frozen=True, array_like=True, gc=False):
    credential: str
    digest: bytes
    path: str
    time_us: int
    fingerprint: int
    outcome: Outcome


class Receipt(Struct, frozen=True, array_like=True):
    """All that became of one parcel, apart from its rows."""

    origin: str
    sequence: int
    replies: list[Reply]
    keys: list[UsedKey] = []


class Checkpoint(Struct, frozen=True):
    store_id: str
    keys: list[UsedKey] = []
    sequences: dict[str, int] = {}  # the last one applied, by origin, least recently seen first
    recent: list[Receipt] = []


def key_digest(path: str, idempotency_key: str, seed: int) -> bytes:
    return xxh3_128_digest(f"{path}\0{idempotency_key}".encode(), seed)


class Ledger:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._store_id = checkpoint.store_id
        self._keys: dict[str, OrderedDict[bytes, UsedKey]] = {}
        self._sequences = OrderedDict(checkpoint.sequences)
        self._recent = deque(checkpoint.recent, RECENT_PARCELS)
        self._remember(checkpoint.keys)

    def used_key(self, credential: str, digest: bytes, now_us: int) -> UsedKey | None:
        used = self._keys[credential].get(digest) if credential in self._keys else None
        return used if used and now_us - used.time_us < KEY_LIFE_US else None

    def has_seen(self, origin: str, sequence: int) -> bool:
        return origin in self._sequences and sequence <= self._sequences[origin]

    def replies_to(self, origin: str, sequence: int) -> list[Reply] | None:
        for receipt in self._recent:
            if (receipt.origin, receipt.sequence) == (origin, sequence):
                return receipt.replies
        return None

    def note(self, receipt: Receipt) -> None:
        self._recent.append(receipt)
        self._sequences[receipt.origin] = receipt.sequence
        self._sequences.move_to_end(receipt.origin)
        if len(self._sequences) > ORIGINS_MAX:
            self._sequences.popitem(last=False)
        self._remember(receipt.keys)

    def forget_dropped(self, changes: list[Change]) -> None:
        """Forget the keys of dropped tables, or loading one again would store nothing."""
        if dropped := {owner_path(change.path) for change in changes if change.dropped}:
            for keys in self._keys.values():
                for digest in [digest for digest, key in keys.items() if key.path in dropped]:
                    del keys[digest]

    def checkpoint(self, now_us: int) -> Checkpoint:
        for keys in self._keys.values():
            while keys and now_us - next(iter(keys.values())).time_us >= KEY_LIFE_US:
                keys.popitem(last=False)
        used = [key for keys in self._keys.values() for key in keys.values()]
        return Checkpoint(self._store_id, used, dict(self._sequences), list(self._recent))

    def _remember(self, used: list[UsedKey]) -> None:
        for key in used:
            keys = self._keys.setdefault(key.credential, OrderedDict())
            keys[key.digest] = key
            keys.move_to_end(key.digest)
            if len(keys) > KEYS_MAX:
                keys.popitem(last=False)


def checkpoint_path(position: int) -> str:
    return f"{DIRECTORY}/{position:020}.checkpoint"


def write_checkpoint(disk: Disk, position: int, checkpoint: Checkpoint) -> None:
    envelope.write(disk, checkpoint_path(position), _KIND, checkpoint)


def read_checkpoint(disk: Disk, position: int, store_id: str) -> Checkpoint:
    path = checkpoint_path(position)
    try:
        checkpoint = envelope.read(disk, path, _KIND, Checkpoint)
    except FileNotFoundError:
        raise Damaged(disk.location(path), "is missing", "restore a backup") from None
    if checkpoint.store_id != store_id:
        raise Damaged(disk.location(path), "belongs to another store", "restore a backup")
    return checkpoint
