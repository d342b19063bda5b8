"""What a front-end asks of the push script, and what can come of it."""

from typing import Literal

from msgspec import Struct

from store.parcel import Reply
from store.queue.keys import QUEUE_BYTES, SLOTS

PUBLIC_QUEUE_BYTES = QUEUE_BYTES // 4


class Terms(Struct, frozen=True, gc=False):
    """What holds for all requests of a parcel."""

    store_id: str
    path: str
    public: bool
    public_slots: int
    storage_limit: int | None
    wake: str
    limits_prefix: str
    slots: int = SLOTS
    bytes: int = QUEUE_BYTES
    public_bytes: int = PUBLIC_QUEUE_BYTES


class Offer(Struct, frozen=True, array_like=True, gc=False):
    """One request, as the limits see it."""

    credential: str
    size_bytes: int  # its share of the parcel
    cost: int  # against the rate
    rate: tuple[int, int] | None  # count, and period in seconds
    new_values: tuple[int, int] | None
    values: str  # distinct 64-bit hashes in hex, end to end, of what counts towards new_values
    frees_storage: bool  # so it passes at the storage limit


Reason = Literal[
    # Nothing was queued.
    "closed",
    "stale",
    "storage",  # amount: the bytes in use
    "rate",  # amount: milliseconds until it would pass
    "new_values",  # likewise
    "full",
    "public_full",
    "away",
    # It may have been queued.
    "lost",
    "timeout",
]
WORTH_WAITING = frozenset({"full", "public_full", "away"})


class Denial(Struct, frozen=True, gc=False):
    reason: Reason
    amount: int = 0
    detail: str = ""


# None: queued durably, and the sender does not wait for the writer.
Answer = Reply | Denial | None
