"""The actions of the Delta protocol that rowgate writes, under the protocol's own field names."""

import msgspec
from msgspec import Struct

from store.schema import Schema

# No other engine knows this feature, so none will write to the table. Reading does not need it.
OWNERSHIP_FEATURE = "rowgateManaged"
DELETION_VECTORS = "deletionVectors"

_TYPE_NAMES = {"bool": "boolean", "int32": "integer", "int64": "long", "float64": "double"}


class Record(Struct, frozen=True, rename="camel", omit_defaults=True):
    pass


class Protocol(Record, frozen=True):
    min_reader_version: int
    min_writer_version: int
    writer_features: tuple[str, ...]
    reader_features: tuple[str, ...] | None = None


PLAIN_PROTOCOL = Protocol(1, 7, (OWNERSHIP_FEATURE,))
DELETING_PROTOCOL = Protocol(3, 7, (OWNERSHIP_FEATURE, DELETION_VECTORS), (DELETION_VECTORS,))


class Format(Record, frozen=True):
    provider: str
    options: dict[str, str]


class Metadata(Record, frozen=True):
    id: str
    format: Format
    schema_string: str
    partition_columns: tuple[str, ...]
    configuration: dict[str, str]
    created_time: int


class DeletionVector(Record, frozen=True):
    storage_type: str
    path_or_inline_dv: str
    offset: int
    size_in_bytes: int
    cardinality: int


class Add(Record, frozen=True):
    path: str
    partition_values: dict[str, str]
    size: int
    modification_time: int
    data_change: bool
    stats: str
    deletion_vector: DeletionVector | None = None

    @property
    def deleted_count(self) -> int:
        return self.deletion_vector.cardinality if self.deletion_vector else 0


class Remove(Record, frozen=True):
    path: str
    deletion_timestamp: int
    data_change: bool
    deletion_vector: DeletionVector | None = None


class CommitInfo(Record, frozen=True):
    timestamp: int
    operation: str
    engine_info: str
    rowgate_epoch: int


class Action(Record, frozen=True):
    """One line of a commit, or one row of a checkpoint. Exactly one field is set."""

    commit_info: CommitInfo | None = None
    protocol: Protocol | None = None
    meta_data: Metadata | None = None
    add: Add | None = None
    remove: Remove | None = None


def schema_string(schema: Schema) -> str:
    """Spell the columns that users see. Engines pass over the others that the files hold."""
    fields = [
        {
            "name": column.name,
            "type": _TYPE_NAMES.get(column.type, column.type),
            "nullable": True,  # as in the files
            "metadata": {},
        }
        for column in schema.columns
    ]
    return msgspec.json.encode({"type": "struct", "fields": fields}).decode()
