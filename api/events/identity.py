"""What makes an event unique within its view. Identities are stored, so this must never change.

An identity is the canonical xxh3-128 digest, under the store's seed, of the UTF-8 text
`<owner>:<time>:<nonce>`:

- owner: nothing, or for a public credential the hex digits of its name in UTF-8
- time: nothing if none was sent, or else decimal microseconds since 1970 in UTC
- nonce: the string, or the integer in decimal
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_digest


def owner_tag(public_name: str | None) -> str:
    return "" if public_name is None else public_name.encode().hex()


def hash_identities(
    seed: int, owners: Iterable[str], times_us: Iterable[int | str], nonces: Iterable[str]
) -> NDArray[np.void]:
    digests = [
        xxh3_128_digest(f"{owner}:{time_us}:{nonce}".encode(), seed)
        for owner, time_us, nonce in zip(owners, times_us, nonces, strict=True)
    ]
    return np.frombuffer(b"".join(digests), "V16")
