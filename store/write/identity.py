"""Which store a data directory's log belongs to, and how a log and a store first come together.

The log is always in the data directory; manifests and segments may be in a bucket. A manifest
names the one log that may continue it. Making a store takes several steps, and after a crash
between any two they are simply taken again.
"""

from msgspec import Struct
from msgspec.structs import replace

from store import envelope
from store.disk import Disk
from store.errors import Damaged, OperatorError
from store.manifest import Manifest, manifest_paths, read_manifest, write_manifest
from store.write.commit import TAKEOVER_GAP
from store.write.ledger import Checkpoint, read_checkpoint, write_checkpoint
from store.write.log import DIRECTORY, Log, log_files, log_path

ADOPT = "adopt"  # an operator's empty file: take over the bucket of a writer whose disk is lost
_PATH = f"{DIRECTORY}/identity"
_KIND = b"RGIDENTI"
_CLAIMS = "claims"


class Identity(Struct, frozen=True):
    writer_id: str
    storage: str | None


def read_identity(local: Disk) -> Identity | None:
    try:
        return envelope.read(local, _PATH, _KIND, Identity)
    except FileNotFoundError:
        if log_files(local):
            raise Damaged(local.location(_PATH), "is missing") from None
        return None


def open_store(local: Disk, storage: Disk, url: str | None) -> Manifest:
    """Give the manifest that this data directory's log continues, making both if they are new."""
    identity = read_identity(local)
    files = log_files(local)
    unused = not any(files.values())
    if not manifest_paths(storage):
        if unused and files.keys() <= {log_path(1)} and not _holds_rows(storage):
            return _create(local, storage, identity or Identity(local.unique_name(), url), url)
        if identity and identity.storage != url:
            raise OperatorError(
                f"this store's files are in {identity.storage or 'the data directory'}; "
                f"put `storage` back, or copy them to {storage.location('')} first"
            )
    manifest = read_manifest(storage)
    if identity is None or identity.writer_id != manifest.writer_id:
        if not (unused and _exists(local, ADOPT)):
            raise OperatorError(
                f"{storage.location('')} belongs to another log than {local.location(DIRECTORY)}; "
                "start the writer where its log is. If that is lost for good, "
                f"create the empty file `{ADOPT}` in a data directory without a log to go on there"
            )
        checkpoint = read_checkpoint(storage, manifest.checkpoint_position, manifest.store_id)
        taken = replace(manifest, number=manifest.number + TAKEOVER_GAP)
        manifest = begin_log(local, storage, Identity(local.unique_name(), url), taken, checkpoint)
    elif identity.storage != url:
        envelope.write(local, _PATH, _KIND, Identity(identity.writer_id, url))
    local.remove(ADOPT)
    return manifest


def begin_log(
    local: Disk, storage: Disk, identity: Identity, manifest: Manifest, checkpoint: Checkpoint
) -> Manifest:
    """Start an empty log where a manifest ends, and make the manifest name it."""
    position = manifest.log_position
    envelope.write(local, _PATH, _KIND, identity)
    Log(local, identity.writer_id, position).close()
    write_checkpoint(storage, position, checkpoint)
    manifest = replace(manifest, writer_id=identity.writer_id, checkpoint_position=position)
    write_manifest(storage, manifest)
    return manifest


def _create(local: Disk, storage: Disk, identity: Identity, url: str | None) -> Manifest:
    # Two new writers may find one bucket empty. Each claims it before looking again, so at least
    # one sees the other. The identity comes first, so that a writer knows its own earlier claim.
    identity = Identity(identity.writer_id, url)
    envelope.write(local, _PATH, _KIND, identity)
    claim = f"{_CLAIMS}/{identity.writer_id}"
    storage.create(claim, [])
    if storage.walk(_CLAIMS).keys() != {claim} or manifest_paths(storage):
        storage.remove(claim)
        raise OperatorError(
            f"another writer has claimed {storage.location('')}; "
            f"if it is gone for good, remove {storage.location(_CLAIMS)}"
        )
    manifest = Manifest(local.unique_name(), hash_seed=int(local.unique_name(), 16) >> 1)
    manifest = begin_log(local, storage, identity, manifest, Checkpoint(manifest.store_id))
    storage.erase(_CLAIMS)
    return manifest


def _holds_rows(storage: Disk) -> bool:
    return bool(storage.walk("tables") or storage.walk("spaces"))


def _exists(disk: Disk, path: str) -> bool:
    try:
        disk.read(path)
    except FileNotFoundError:
        return False
    return True
