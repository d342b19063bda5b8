"""Thrift's compact protocol, as far as a Parquet footer uses it: all but maps, sets and doubles.

It needs no schema, so a field that it has never heard of comes out as it went in.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from msgspec import Struct

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _BINARY, _LIST, _STRUCT = 1, 2, 3, 4, 5, 6, 8, 9, 12
_LONG_LIST = 15


class Value(Struct):
    kind: int
    content: Any  # an int, bytes, Fields, or a list of contents; None if the kind says it all
    item_kind: int = 0


Fields = dict[int, Value]  # by id, ascending


def decode(data: bytes) -> Fields:
    fields: Fields = _read(iter(data), _STRUCT)
    return fields


def encode(fields: Fields) -> bytes:
    output = bytearray()
    _write(output, _STRUCT, fields)
    return bytes(output)


def _read(source: Iterator[int], kind: int) -> Any:
    if kind in (_I16, _I32, _I64):
        number = _read_count(source)
        return (number >> 1) ^ -(number & 1)
    if kind == _BINARY:
        return bytes(islice(source, _read_count(source)))
    if kind == _BYTE:
        return next(source)
    if kind != _STRUCT:
        raise ValueError(f"a Parquet footer holds an unexpected Thrift type, {kind}")
    fields, number = {}, 0
    while header := next(source):
        step, kind = divmod(header, 16)
        number = number + step if step else _read(source, _I16)
        if kind == _LIST:
            count, item_kind = divmod(next(source), 16)
            count = _read_count(source) if count == _LONG_LIST else count
            fields[number] = Value(
                kind, [_read(source, item_kind) for _ in range(count)], item_kind
            )
        else:
            fields[number] = Value(kind, None if kind in (_TRUE, _FALSE) else _read(source, kind))
    return fields


def _read_count(source: Iterator[int]) -> int:
    number = shift = 0
    while (byte := next(source)) >= 128:
        number |= (byte - 128) << shift
        shift += 7
    return number | byte << shift


def _write(output: bytearray, kind: int, content: Any) -> None:
    if kind in (_I16, _I32, _I64):
        _write_count(output, (content << 1) ^ (content >> 63))
    elif kind == _BINARY:
        _write_count(output, len(content))
        output += content
    elif kind == _BYTE:
        output.append(content)
    elif kind == _STRUCT:
        last = 0
        for number, value in content.items():
            step, last = number - last if 0 < number - last < 16 else 0, number
            output.append(step * 16 + value.kind)
            if not step:
                _write(output, _I16, number)
            if value.kind == _LIST:
                _write_list(output, value.item_kind, value.content)
            else:
                _write(output, value.kind, value.content)
        output.append(0)


def _write_list(output: bytearray, kind: int, items: list[Any]) -> None:
    output.append(min(len(items), _LONG_LIST) * 16 + kind)
    if len(items) >= _LONG_LIST:
        _write_count(output, len(items))
    for item in items:
        _write(output, kind, item)


def _write_count(output: bytearray, number: int) -> None:
    while number >= 128:
        output.append(number % 128 + 128)
        number >>= 7
    output.append(number)
