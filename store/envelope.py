"""The wrapping of rowgate's own files: a kind, a format version and a checksum, then msgpack."""

import struct
from typing import TypeVar

import msgspec
from xxhash import xxh3_64_intdigest

from store.disk import Disk
from store.errors import Damaged

FORMAT = 1
_HEADER = struct.Struct("<8sIQ")  # kind, format, checksum of the name and the content

T = TypeVar("T")


def check_format(location: str, version: int) -> None:
    if version > FORMAT:
        problem = f"has format {version}, and this rowgate reads formats up to {FORMAT}"
        raise Damaged(location, problem, "run the newer rowgate that wrote it")


def write(disk: Disk, path: str, kind: bytes, value: object) -> None:
    content = msgspec.msgpack.encode(value)
    disk.put(path, [_HEADER.pack(kind, FORMAT, _checksum(path, content)), content])


def read(disk: Disk, path: str, kind: bytes, shape: type[T]) -> T:
    """Read what `write` wrote under this very name. Raise Damaged or FileNotFoundError."""
    data = disk.read(path)
    if len(data) < _HEADER.size or data[: len(kind)] != kind:
        raise Damaged(disk.location(path), "does not start as a file of its kind does")
    _, version, checksum = _HEADER.unpack_from(data)
    check_format(disk.location(path), version)
    content = data[_HEADER.size :]
    if version != FORMAT or checksum != _checksum(path, content):
        raise Damaged(disk.location(path), "fails its checksum")
    return msgspec.msgpack.decode(content, type=shape)


def _checksum(path: str, content: bytes | memoryview) -> int:
    return xxh3_64_intdigest(content, seed=xxh3_64_intdigest(path.encode()))
