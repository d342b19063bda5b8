"""Values as JSON text, a column at a time. Stored types are spelled as they are written."""

from collections.abc import Callable, Iterable, Iterator

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from api.query.codes import refuse

# Gives JSON text for values that only their source understands. No stored value needs it.
Fallback = Callable[[pa.Field, pa.Array], pa.Array]

_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896  # of the years 1 and 9999, counted from 1970
_UNITS_PER_DAY = {"s": 86_400, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}


def json_reply(
    head: bytes,
    batches: Iterable[pa.RecordBatch],
    epoch: int,
    bytes_max: int,
    fallback: Fallback | None = None,
) -> bytes:
    """Give `{<head>"rows": [objects], "epoch": n}`."""
    rows = list(row_texts(batches, ",", bytes_max, fallback))
    if rows:
        rows[-1] = rows[-1][:-1]
    return b"".join([b"{", head, b'"rows":[', *rows, b'],"epoch":%d}' % epoch])


def row_texts(
    batches: Iterable[pa.RecordBatch], ending: str, bytes_max: int, fallback: Fallback | None
) -> Iterator[memoryview]:
    """Yield runs of JSON objects, each followed by `ending`. Raise a 400 past `bytes_max`."""
    size_bytes = 0
    for batch in filter(len, batches):
        text = _run(_objects(batch.schema, batch.columns, ending, fallback))
        size_bytes += len(text)
        if size_bytes > bytes_max:
            raise refuse("result_too_large", limit=bytes_max)
        yield text


def spell(field: pa.Field, values: pa.Array, fallback: Fallback | None) -> pa.Array:
    """Give the JSON text of each value. A null stays null."""
    kind = values.type
    extension = getattr(kind, "extension_name", None)
    if extension == "arrow.json":
        return _documents(values.storage)
    if extension == "arrow.bool8":
        return values.storage.cast(pa.bool_()).cast(pa.string())
    if extension or b"ARROW:extension:name" in (field.metadata or ()):
        return _foreign(field, values, fallback)
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind):
        return values.cast(pa.string())
    if pa.types.is_string(kind):
        return _strings(values)
    if pa.types.is_floating(kind):
        return _floats(values)
    if pa.types.is_decimal(kind):
        return _decimals(values)
    if pa.types.is_timestamp(kind) or pa.types.is_date32(kind):
        return _times(field, values, fallback)
    if pa.types.is_struct(kind) and kind.num_fields:
        return pc.if_else(values.is_valid(), _objects(kind, values.flatten(), "", fallback), None)
    if pa.types.is_map(kind):
        return _maps(values, fallback)
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        items = spell(kind.value_field, values.flatten(), fallback).fill_null("null")
        return _join("[", _regroup(values, items), "]")
    return _foreign(field, values, fallback)


def _objects(
    fields: Iterable[pa.Field], columns: list[pa.Array], ending: str, fallback: Fallback | None
) -> pa.Array:
    pieces: list[str | pa.Array] = []
    for field, column in zip(fields, columns, strict=True):
        name = msgspec.json.encode(field.name).decode()
        pieces.append(f"{',' if pieces else '{'}{name}:")
        pieces.append(spell(field, column, fallback).fill_null("null"))
    return _join(*pieces, "}" + ending)


def _maps(maps: pa.Array, fallback: Fallback | None) -> pa.Array:
    kind = maps.type
    lists = maps.cast(pa.list_(kind.field(0)))
    keys, items = lists.flatten().flatten()
    keys = spell(kind.key_field, keys, fallback)
    keys = pc.if_else(pc.starts_with(keys, '"'), keys, _strings(keys))
    pairs = _join(keys, ":", spell(kind.item_field, items, fallback).fill_null("null"))
    return _join("{", _regroup(lists, pairs), "}")


def _regroup(lists: pa.Array, items: pa.Array) -> pa.Array:
    """Join the texts of some lists' items with commas, list by list."""
    ends = np.cumsum(pc.list_value_length(lists).fill_null(0).to_numpy())
    offsets = pa.array(np.insert(ends, 0, 0), pa.int32())
    return pc.binary_join(pa.ListArray.from_arrays(offsets, items, mask=lists.is_null()), ",")


def _strings(values: pa.Array) -> pa.Array:
    codes = np.frombuffer(_run(values), np.uint8)
    special = codes[(codes < 0x20) | (codes == ord('"')) | (codes == ord("\\"))]
    # In falling order the backslash comes first, before any escape adds more of them.
    for code in sorted(np.unique(special), reverse=True):
        escape = msgspec.json.encode(chr(code)).decode()[1:-1]
        values = pc.replace_substring(values, chr(code), escape)
    return _join('"', values, '"')


def _floats(values: pa.Array) -> pa.Array:
    texts = values.cast(pa.string())
    # Without a point, -0 would lose its sign and a large number would pass for an exact integer.
    texts = pc.if_else(pc.ascii_is_decimal(pc.ascii_ltrim(texts, "-")), _join(texts, ".0"), texts)
    if pc.all(pc.is_finite(values), min_count=0).as_py():
        return texts
    infinities = pc.if_else(pc.less(values, 0), '"-Infinity"', '"Infinity"')
    return pc.if_else(pc.is_nan(values), '"NaN"', pc.if_else(pc.is_inf(values), infinities, texts))


def _decimals(values: pa.Array) -> pa.Array:
    # Arrow's own text turns to exponents for small values, so the point is placed here.
    scale = values.type.scale
    texts = values.view(pa.decimal128(38, 0)).cast(pa.string())
    if scale:
        signs = pc.if_else(pc.starts_with(texts, "-"), "-", "")
        digits = pc.ascii_lpad(pc.ascii_ltrim(texts, "-"), scale + 1, "0")
        texts = _join(signs, pc.binary_replace_slice(digits, -scale, -scale, "."))
    return _join('"', texts, '"')


def _times(field: pa.Field, values: pa.Array, fallback: Fallback | None) -> pa.Array:
    is_date = pa.types.is_date32(values.type)
    counts = values.view(pa.int32() if is_date else pa.int64()).fill_null(0).to_numpy()
    days = counts if is_date else counts // _UNITS_PER_DAY[values.type.unit]
    is_infinite = np.abs(counts) == np.iinfo(counts.dtype).max
    is_beyond = is_infinite | (days < _FIRST_DAY) | (days > _LAST_DAY)
    if fallback and is_beyond.any():
        ordinary = _times(field, pc.if_else(is_beyond, None, values), None)
        return pc.if_else(is_beyond, _foreign(field, values, fallback), ordinary)
    if is_date:
        return _join('"', values.cast(pa.string()), '"')
    texts = values.view(pa.timestamp(values.type.unit)).cast(pa.string())
    is_whole = counts % (_UNITS_PER_DAY[values.type.unit] // 86_400) == 0
    texts = pc.if_else(is_whole, pc.binary_replace_slice(texts, 19, 99, ""), texts)
    return _join('"', pc.binary_replace_slice(texts, 10, 11, "T"), 'Z"')


def _documents(texts: pa.Array) -> pa.Array:
    """Embed JSON values. DuckDB also lets NaN and trailing commas pass: those go as strings."""
    lines = pc.replace_substring(pc.replace_substring(texts, "\n", " "), "\r", " ")
    if _is_json(b"".join([b"[", _run(_join(lines, ",").drop_null()), b"0]"])):
        return lines
    is_json = [_is_json(text or "") for text in texts.to_pylist()]
    return pc.if_else(is_json, lines, _strings(texts))


def _is_json(text: str | bytes) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def _foreign(field: pa.Field, values: pa.Array, fallback: Fallback | None) -> pa.Array:
    assert fallback, f"{values.type} is not a stored type"
    return _documents(fallback(field, values))


def _join(*pieces: str | pa.Array) -> pa.Array:
    # Given a bare str, Arrow would first guess its type, which is slow.
    texts = [pa.scalar(p, pa.string()) if isinstance(p, str) else p for p in (*pieces, "")]
    return pc.binary_join_element_wise(*texts)


def _run(texts: pa.Array) -> memoryview:
    """Give the bytes of all the strings, end to end, without copying them."""
    _, offsets, data = texts.buffers()
    if data is None or len(texts) == 0:
        return memoryview(b"")
    bounds = np.frombuffer(offsets, np.int32, len(texts) + 1, texts.offset * 4)
    return memoryview(data).cast("B")[bounds[0] : bounds[-1]]
