"""The manifest: the only commit point, and all that a reader needs.

- The manifest with the highest number is the current one. No file changes once it is named here.
- A table's segments are in row id order, and their id ranges never overlap.
- Every segment has at least one live row.
"""

from msgspec import Struct
from pyroaring import BitMap64

from store import envelope
from store.disk import Disk
from store.errors import Damaged
from store.schema import Schema, space_path

DIRECTORY = "manifests"
_KIND = b"RGMANIFE"
_SUFFIX = ".manifest"


class Segment(Struct, frozen=True, array_like=True, gc=False):
    """One Parquet file. It may lack columns of its table, which then read as null."""

    name: str  # inside the table's directory
    size_bytes: int
    checksum: int  # xxh3-64 of the file
    row_count: int  # deleted rows included
    first_row_id: int
    last_row_id: int
    oldest_us: int  # the earliest arrival of a row
    newest_us: int
    widenings: int  # of the schema when written; if behind, a float64 column may be int64 here
    tier: int = 0  # 0 if not compressed; a merge gives one more than the highest that went in
    deleted: bytes = b""  # row ids, as a 64-bit Roaring bitmap
    deleted_count: int = 0
    deleted_since_us: int = 0

    def deleted_ids(self) -> BitMap64:
        return BitMap64.deserialize(self.deleted) if self.deleted else BitMap64()

    @property
    def live_count(self) -> int:
        return self.row_count - self.deleted_count


class Table(Struct, frozen=True):
    """A table, or a view of a space."""

    schema: Schema
    segments: tuple[Segment, ...] = ()
    next_row_id: int = 0
    usage_bytes: int = 0  # views: the bytes of the lines held
    has_identities: bool = False  # views: some event came with a nonce

    @property
    def live_count(self) -> int:
        return sum(segment.live_count for segment in self.segments)

    @property
    def size_bytes(self) -> int:
        return sum(segment.size_bytes for segment in self.segments)


class Manifest(Struct, frozen=True):
    store_id: str
    number: int = 0  # grows with every commit, also those that change no epoch
    epoch: int = 0
    log_position: int = 0  # the last frame whose rows are in the segments
    checkpoint_position: int = 0  # the last frame whose receipts are in the checkpoint
    tables: dict[str, Table] = {}  # by path; it includes those that the config hides
    writer_id: str = ""  # of the one log that may continue this manifest
    hash_seed: int = 0
    catalog_version: int = 0
    expiries_s: dict[str, float] = {}  # each `expire_after` that is in force, by path

    def views(self, space: str) -> dict[str, Table]:
        """Give a space's stored views by name: `all_errors` and one `evt_*` for each event name."""
        prefix = f"{space_path(space)}/"
        return {
            path.removeprefix(prefix): table
            for path, table in self.tables.items()
            if path.startswith(prefix)
        }


def manifest_path(number: int) -> str:
    return f"{DIRECTORY}/{number:020}{_SUFFIX}"


def manifest_paths(disk: Disk) -> list[str]:
    return sorted(path for path in disk.walk(DIRECTORY) if path.endswith(_SUFFIX))


def write_manifest(disk: Disk, manifest: Manifest) -> None:
    envelope.write(disk, manifest_path(manifest.number), _KIND, manifest)


def read_manifest(disk: Disk, known: Manifest | None = None) -> Manifest:
    """Give the current manifest: `known` itself, at the price of one listing, if that still is it.

    Raise Damaged if there is none, or OSError.
    """
    for _ in range(20):  # the writer removes a manifest as soon as its successor is durable
        if paths := manifest_paths(disk):
            if known is not None and paths[-1] == manifest_path(known.number):
                return known
            # Otherwise a power cut could take back an epoch that this reader has shown.
            disk.sync_directory(DIRECTORY)
            try:
                return envelope.read(disk, paths[-1], _KIND, Manifest)
            except FileNotFoundError:
                continue
    remedy = "point every process at the writer's data directory, or restore a backup"
    raise Damaged(disk.location(DIRECTORY), "holds no manifest", remedy)
