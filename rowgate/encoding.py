"""Python values and Arrow data as request bodies."""

import json
from collections.abc import Iterable, Mapping
from datetime import date
from decimal import Decimal
from typing import Any, Protocol, runtime_checkable
from uuid import UUID

JSON = "application/json"
NDJSON = "application/x-ndjson"
ARROW = "application/vnd.apache.arrow.stream"


@runtime_checkable
class ArrowStream(Protocol):
    """A pyarrow table, a pandas or Polars frame, a DuckDB relation, and so on."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Rows = Iterable[Mapping[str, Any]] | ArrowStream


def encode_json(value: object) -> bytes:
    # NaN is written as NaN, for the server to name its row. Faster encoders turn it into null.
    return json.dumps(value, default=_spell, separators=(",", ":")).encode()


def encode_rows(rows: Rows) -> tuple[str, bytes]:
    """Return the media type and the body."""
    if isinstance(rows, ArrowStream):
        import pyarrow as pa

        table, sink = _as_table(rows), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        return ARROW, sink.getvalue().to_pybytes()
    return JSON, encode_json(_listed(rows))


def encode_events(events: Rows) -> bytes:
    if isinstance(events, ArrowStream):
        # Arrow has no other way than null to leave out `time` or `nonce` in some rows.
        events = (
            {name: value for name, value in event.items() if value is not None}
            for event in _as_table(events).to_pylist(maps_as_pydicts="strict")
        )
    encode = json.JSONEncoder(default=_spell_in_event, separators=(",", ":")).encode
    return "\n".join(map(encode, _listed(events))).encode()


def _as_table(rows: ArrowStream) -> Any:
    import pyarrow as pa

    table = pa.RecordBatchReader.from_stream(rows).read_all()
    # pandas adds a filtered or sorted frame's row numbers, under a name that no column can have.
    return table.drop_columns([name for name in table.column_names if name == "__index_level_0__"])


def _listed(rows: Iterable[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    if isinstance(rows, Mapping | str | bytes):
        raise TypeError(f"expected a list of dicts or Arrow data, got one {type(rows).__name__}")
    return list(rows)


def _spell(value: object) -> object:
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    # NumPy's bools and numbers. Its times are left out: they would become bare integers.
    if getattr(getattr(value, "dtype", None), "kind", None) in ("b", "i", "u", "f"):
        return value.tolist()  # type: ignore[attr-defined]
    raise TypeError(f"a value of type {type(value).__name__} cannot be sent")


def _spell_in_event(value: object) -> object:
    """A space has no decimal type, and a price sent as text would not add up."""
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value == int(value) else float(value)
    return _spell(value)
