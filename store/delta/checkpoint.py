"""Classic checkpoints: a version's whole state as one Parquet file, with one action in each row."""

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from store.delta.actions import Action

_TEXT, _INT, _LONG = pa.string(), pa.int32(), pa.int64()
_TEXTS, _MAP = pa.list_(_TEXT), pa.map_(_TEXT, _TEXT)
_VECTOR = pa.struct(
    {
        "storageType": _TEXT,
        "pathOrInlineDv": _TEXT,
        "offset": _INT,
        "sizeInBytes": _INT,
        "cardinality": _LONG,
    }
)
_COLUMNS = {
    "protocol": {
        "minReaderVersion": _INT,
        "minWriterVersion": _INT,
        "readerFeatures": _TEXTS,
        "writerFeatures": _TEXTS,
    },
    "metaData": {
        "id": _TEXT,
        "name": _TEXT,
        "description": _TEXT,
        "format": pa.struct({"provider": _TEXT, "options": _MAP}),
        "schemaString": _TEXT,
        "partitionColumns": _TEXTS,
        "configuration": _MAP,
        "createdTime": _LONG,
    },
    "add": {
        "path": _TEXT,
        "partitionValues": _MAP,
        "size": _LONG,
        "modificationTime": _LONG,
        "dataChange": pa.bool_(),
        "stats": _TEXT,
        "tags": _MAP,
        "deletionVector": _VECTOR,
    },
    "remove": {
        "path": _TEXT,
        "deletionTimestamp": _LONG,
        "dataChange": pa.bool_(),
        "deletionVector": _VECTOR,
    },
    "txn": {"appId": _TEXT, "version": _LONG, "lastUpdated": _LONG},
}
_SCHEMA = pa.schema({name: pa.struct(fields) for name, fields in _COLUMNS.items()})


def encode_checkpoint(actions: list[Action]) -> memoryview:
    rows = pa.Table.from_pylist(msgspec.to_builtins(actions), _SCHEMA)
    sink = pa.BufferOutputStream()
    pq.write_table(rows, sink, store_schema=False, write_page_checksum=True)
    return memoryview(sink.getvalue()).cast("B")


def decode_checkpoint(data: memoryview) -> list[Action]:
    file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
    rows = file.read(use_threads=False).to_pylist(maps_as_pydicts="strict")
    return msgspec.convert(rows, list[Action])
