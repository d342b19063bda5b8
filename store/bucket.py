"""An S3-compatible bucket as a Disk.

- An object appears whole or not at all, and is durable once its upload has returned.
- There are no directories. pyarrow leaves an empty `directory/` object behind a removal; listings
  pass over it, and it goes with `erase`.
- The endpoint, the region and the keys come from the standard AWS variables.
"""

import io
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import pyarrow as pa

from store.disk import Appender, Bytes, Disk, LocalDisk, Result

SCHEME = "s3://"
CONNECT_TIMEOUT_S = 2
SILENCE_TIMEOUT_S = 10  # the longest that a request may make no progress
ATTEMPTS_MAX = 2  # callers try again by themselves
UPLOADS_MAX = 16  # at once
SINGLE_REQUEST_BYTES_MAX = 5 << 20  # below the size at which pyarrow starts to upload in parts


def open_storage(data_dir: Path, storage: str | None) -> Disk:
    """Give the disk that holds manifests and segments. This makes no request."""
    if storage is None:
        return LocalDisk(data_dir)
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return _bucket(storage, endpoint, region, os.getpid())


@cache
def _bucket(url: str, endpoint: str | None, region: str | None, _process_id: int) -> "Bucket":
    # A forked child must neither use its parent's connections nor close them, so it gets its own
    # entry and the parent's is never dropped.
    return Bucket(url, endpoint, region)


class Bucket(Disk):
    def __init__(self, url: str, endpoint: str | None, region: str | None) -> None:
        from pyarrow import fs  # loading the AWS SDK is wasted on a local installation

        super().__init__()
        self._root = url.removeprefix(SCHEME).rstrip("/")
        self._selector = fs.FileSelector
        options = {
            "endpoint_override": endpoint,
            "region": region,
            "connect_timeout": CONNECT_TIMEOUT_S,
            "request_timeout": SILENCE_TIMEOUT_S,
            "retry_strategy": fs.AwsStandardS3RetryStrategy(max_attempts=ATTEMPTS_MAX),
        }
        # A pyarrow stream cannot be abandoned: dropping it commits what it holds. So only `close`
        # may fail. A small object is sent by `close` alone. A large one is started when it is
        # opened, and its parts go up in the background, where a failure makes `close` abort.
        self._files = fs.S3FileSystem(allow_delayed_open=True, **options)
        self._large_files = fs.S3FileSystem(allow_delayed_open=False, **options)

    def location(self, path: str) -> str:
        return SCHEME + self._key(path)

    def open(self, path: str) -> pa.NativeFile:
        return self._files.open_input_file(self._key(path))

    def read(self, path: str) -> memoryview:
        with self._expecting(path):
            return super().read(path)

    def walk(self, directory: str) -> dict[str, int]:
        selector = self._selector(self._key(directory), allow_not_found=True, recursive=True)
        return {
            entry.path.removeprefix(f"{self._root}/"): entry.size
            for entry in self._files.get_file_info(selector)
            if entry.is_file
        }

    def for_each(self, work: Callable[[str], Result], paths: Collection[str]) -> dict[str, Result]:
        """Work side by side, since nearly all of the time goes in waiting for the bucket."""
        with ThreadPoolExecutor(UPLOADS_MAX) as pool:
            return dict(zip(paths, pool.map(work, paths), strict=True))

    def create(self, path: str, pieces: Iterable[Bytes]) -> None:
        self.put(path, pieces)

    def put(self, path: str, pieces: Iterable[Bytes]) -> None:
        data = b"".join(pieces)
        files = self._files if len(data) <= SINGLE_REQUEST_BYTES_MAX else self._large_files
        with files.open_output_stream(self._key(path), compression=None) as stream:
            stream.write(data)

    def append(self, path: str) -> Appender:
        raise io.UnsupportedOperation(f"{self.location(path)} is an object, and cannot grow")

    def rename(self, source: str, target: str) -> None:
        """Replace `target` in one step. A crash may leave `source` as well."""
        with self._expecting(source):
            self._files.move(self._key(source), self._key(target))

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._files.delete_file(self._key(path))

    def remove_directory(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._files.delete_dir(self._key(path))

    def make_directory(self, path: str) -> None:
        pass

    def sync_directory(self, path: str) -> None:
        pass

    @contextmanager
    def _expecting(self, path: str) -> Iterator[None]:
        # pyarrow reports a missing object as such only when it opens one, not in a later request.
        try:
            yield
        except FileNotFoundError:
            raise
        except OSError:
            self.open(path).close()
            raise

    def _key(self, path: str) -> str:
        return f"{self._root}/{path}".rstrip("/")
