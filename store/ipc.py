"""Rows as Arrow IPC streams, which is how parcels and the log hold them."""

import pyarrow as pa

from store.disk import Bytes

COPIED_BYTES_MAX = 64 << 10  # up to here, copying a batch costs less than listing its buffers

_PLAIN = pa.ipc.IpcWriteOptions(use_threads=False)
_COMPRESSED = pa.ipc.IpcWriteOptions(use_threads=False, compression="lz4")
_ALIGNED = pa.ipc.IpcReadOptions(
    ensure_alignment=pa.ipc.Alignment.DataTypeSpecific, use_threads=False
)


class Pieces(list[Bytes]):
    """The least that pyarrow takes for a file."""

    closed = False
    write = list.append

    def close(self) -> None:
        self.closed = True


def pack_rows(rows: pa.Table, *, compress: bool = False) -> list[Bytes]:
    """Give a stream in pieces. Only large batches are compressed, or else share their buffers."""
    pieces = Pieces()
    batch_count = rows.column(0).num_chunks if rows.num_columns else 0
    small = rows.get_total_buffer_size() <= COPIED_BYTES_MAX * batch_count
    sink = pa.BufferOutputStream() if small else pa.PythonFile(pieces, "w")
    options = _COMPRESSED if compress and not small else _PLAIN
    with pa.ipc.RecordBatchStreamWriter(sink, rows.schema, options=options) as writer:
        writer.write_table(rows)
    return [sink.getvalue()] if small else pieces


def unpack_rows(packed: Bytes) -> pa.Table:
    """Read a whole stream, copying only the buffers that are not aligned."""
    return pa.ipc.open_stream(pa.py_buffer(packed), options=_ALIGNED).read_all()


def as_binary(pieces: list[Bytes]) -> list[Bytes]:
    """Make pieces one msgpack value of type bin 32. An encoder would copy them."""
    return [b"\xc6" + sum(map(len, pieces)).to_bytes(4), *pieces]
