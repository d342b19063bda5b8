"""The write-ahead log: numbered, checksummed frames in a chain of files.

- A file is named for the position of its first frame. One frame has one sync.
- A file that has a successor ends in a seal, an empty frame. The successor is made first, so a
  seal proves that it must exist.
- Only the last frame of the last file can be torn. Anything else that is wrong is damage.
- Nothing is appended to a file that was found at start-up: its end may be in the page cache only.
"""

import struct
from collections.abc import Iterator, Sequence

from xxhash import xxh3_64_intdigest

from store.disk import Bytes, Disk, checksum
from store.envelope import FORMAT, check_format
from store.errors import Damaged

DIRECTORY = "log"
_SUFFIX = ".log"
_KIND = b"RGLOGFIL"
_MARK = b"RGFRAME\0"
_FILE_HEADER = struct.Struct("<8sIQ")  # kind, format, checksum of the file's name
_FRAME_FIELDS = struct.Struct("<8sQQQ")  # mark, position, length, checksum of the content
_FRAME_HEADER_BYTES = _FRAME_FIELDS.size + 8  # the fields, then their checksum
# Only recovery reads the log. Writing into pages that were just freed is several times cheaper
# than into ones that were never used.
_CACHED_BYTES = 1 << 20


def log_path(first_position: int) -> str:
    return f"{DIRECTORY}/{first_position:020}{_SUFFIX}"


def log_files(disk: Disk) -> dict[str, bool]:
    """Give the log's files, and whether each holds more than its header."""
    sizes = disk.walk(DIRECTORY)
    return {
        path: size > _FILE_HEADER.size for path, size in sizes.items() if path.endswith(_SUFFIX)
    }


class Log:
    """Appends after `position`, in a new file. After an OSError, it must not be used again."""

    def __init__(self, disk: Disk, writer_id: str, position: int) -> None:
        self._disk = disk
        self._seed = _seed(writer_id)
        self.position = position
        self.file_bytes = 0
        self._path = self._create_next()
        self._file = disk.append(self._path)

    def append(self, content: Sequence[Bytes]) -> None:
        """Return once the frame is durable."""
        self._write(content)
        self.position += 1
        before, self.file_bytes = self.file_bytes, self.file_bytes + sum(map(len, content))
        if before // _CACHED_BYTES < self.file_bytes // _CACHED_BYTES:
            self._disk.uncache(self._path)

    def roll(self) -> None:
        """Start a new file, so that the frames so far can be removed after a checkpoint."""
        if self.file_bytes:
            path = self._create_next()
            self._write([])
            sealed, self._file, self._path = self._file, self._disk.append(path), path
            sealed.close()
            self.file_bytes = 0

    def close(self) -> None:
        self._file.close()

    def _create_next(self) -> str:
        path = log_path(self.position + 1)
        self._disk.put(path, [_file_header(path, self._seed)])
        return path

    def _write(self, content: Sequence[Bytes]) -> None:
        length, signed = sum(map(len, content)), checksum(content, self._seed)
        fields = _FRAME_FIELDS.pack(_MARK, self.position + 1, length, signed)
        self._file.write(fields + _signature(fields, self._seed), *content)
        self._file.sync()


def read_log(disk: Disk, writer_id: str, position: int) -> Iterator[memoryview]:
    """Yield the frames after `position`, where a file must start. Raise Damaged.

    It may run beside a live writer, if nothing is removed meanwhile.
    """
    seed = _seed(writer_id)
    files = log_files(disk)
    while True:
        path = log_path(position + 1)
        data = _read_file(disk, path, seed)
        offset = _FILE_HEADER.size
        while content := _frame_at(data, offset, seed, position + 1):
            yield content
            position += 1
            offset += _FRAME_HEADER_BYTES + len(content)
        if content is None:
            break
    later_file = any(used and other > path for other, used in files.items())
    if later_file or _more_than_one_frame(data, offset, seed, position + 1):
        problem = f"is damaged at offset {offset}, in frame {position + 1}, and later frames exist"
        remedy = (
            "restore a backup, or give up every write from that frame on: "
            f"cut the file to {offset} bytes and remove the log files after it"
        )
        raise Damaged(disk.location(path), problem, remedy)


def _read_file(disk: Disk, path: str, seed: int) -> bytes:
    try:
        data = bytes(disk.read(path))
    except FileNotFoundError:
        raise Damaged(disk.location(path), "is missing", "restore a backup") from None
    if data.startswith(_KIND) and len(data) >= _FILE_HEADER.size:
        check_format(disk.location(path), _FILE_HEADER.unpack_from(data)[1])
    if not data.startswith(_file_header(path, seed)):
        problem = "is damaged at offset 0, or is another log file under this name"
        raise Damaged(disk.location(path), problem, "restore a backup")
    return data


def _frame_at(data: bytes, offset: int, seed: int, position: int) -> memoryview | None:
    header = _header_at(data, offset, seed)
    if header is None or header[0] != position:
        return None
    start = offset + _FRAME_HEADER_BYTES
    content = memoryview(data)[start : start + header[1]]
    return content if xxh3_64_intdigest(content, seed) == header[2] else None


def _header_at(data: bytes, offset: int, seed: int) -> tuple[int, ...] | None:
    fields = data[offset : offset + _FRAME_FIELDS.size]
    if data[offset + len(fields) : offset + _FRAME_HEADER_BYTES] != _signature(fields, seed):
        return None
    return _FRAME_FIELDS.unpack(fields)[1:]


def _more_than_one_frame(data: bytes, offset: int, seed: int, position: int) -> bool:
    """Tell whether the bytes from an unreadable frame on are more than one torn write."""
    header = _header_at(data, offset, seed)
    if header and (header[0] != position or offset + _FRAME_HEADER_BYTES + header[1] < len(data)):
        return True
    # Users' rows cannot pass for a header, since they do not know the seed.
    while (offset := data.find(_MARK, offset + 1)) != -1:
        if _header_at(data, offset, seed):
            return True
    return False


def _seed(writer_id: str) -> int:
    return xxh3_64_intdigest(writer_id.encode())


def _signature(fields: Bytes, seed: int) -> bytes:
    return xxh3_64_intdigest(fields, seed).to_bytes(8, "little")


def _file_header(path: str, seed: int) -> bytes:
    return _FILE_HEADER.pack(_KIND, FORMAT, xxh3_64_intdigest(path.encode(), seed))
