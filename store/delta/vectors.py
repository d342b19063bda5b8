"""Deletion vectors: which positions of a segment hold rows that were deleted or replaced."""

import struct
import zlib
from base64 import b85decode, b85encode
from string import ascii_lowercase, ascii_uppercase, digits
from uuid import UUID

import numpy as np
import pyarrow.parquet as pq

from store.delta.actions import DeletionVector
from store.disk import Disk
from store.manifest import Segment
from store.schema import ROW_ID
from store.segment import as_array, as_bitmap

_FILE_VERSION = b"\x01"
_PORTABLE_BITMAP = struct.pack("<I", 1681511377)
_NAMED_BY_UUID = "u"

# Z85 is Python's base 85 with another alphabet.
_BASE85 = digits + ascii_uppercase + ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~"
_Z85 = digits + ascii_lowercase + ascii_uppercase + ".-:+=^!/*?&<>()[]{}@%$#"


def encode_vectors(
    disk: Disk, path: str, segments: list[Segment], file_id: UUID
) -> tuple[bytes, dict[str, DeletionVector]]:
    """Give one file with the vectors of these segments, and where each is, by segment name."""
    spelled_id = b85encode(file_id.bytes).decode().translate(str.maketrans(_BASE85, _Z85))
    content = bytearray(_FILE_VERSION)
    vectors = {}
    for segment in segments:
        positions = as_bitmap(_deleted_positions(disk, path, segment))
        positions.run_optimize()
        data = _PORTABLE_BITMAP + positions.serialize()
        vectors[segment.name] = DeletionVector(
            _NAMED_BY_UUID, spelled_id, len(content), len(data), len(positions)
        )
        content += struct.pack(">I", len(data)) + data + struct.pack(">I", zlib.crc32(data))
    return bytes(content), vectors


def vector_file(vector: DeletionVector) -> str:
    """Give the name, inside the table's directory, of the file that holds a vector."""
    file_id = b85decode(vector.path_or_inline_dv.translate(str.maketrans(_Z85, _BASE85)))
    return f"deletion_vector_{UUID(bytes=file_id)}.bin"


def _deleted_positions(disk: Disk, path: str, segment: Segment) -> np.ndarray:
    deleted = as_array(segment.deleted_ids())
    if segment.last_row_id - segment.first_row_id + 1 == segment.row_count:
        return np.asarray(deleted - segment.first_row_id)
    # Compaction has left gaps between the ids.
    with disk.open(f"{path}/{segment.name}") as source:
        file = pq.ParquetFile(source, page_checksum_verification=True)
        row_ids = file.read([ROW_ID], use_threads=False)[ROW_ID].to_numpy()
    return np.asarray(np.searchsorted(row_ids, deleted))
