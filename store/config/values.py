"""The kinds of value in a config file, read the way people write them."""

import difflib
import ipaddress
import json
import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any

from msgspec import Struct

from store.catalog import Rate
from store.schema import PLAIN_TYPES

LIST_ITEMS_MAX = 1000
TEXT_CHARACTERS_MAX = 2000

_SECONDS: dict[str, Decimal | int] = {
    "ms": Decimal("0.001"),
    "s": 1,
    "m": 60,
    "min": 60,
    "h": 3600,
    "d": 86400,
    "w": 604800,
}
_BYTES = {"B": 1, "KB": 10**3, "MB": 10**6, "GB": 10**9, "TB": 10**12} | {
    f"{prefix}iB": 1024**power for power, prefix in enumerate("KMGT", start=1)
}
_NUMBER = r"[0-9]{1,18}(?:\.[0-9]{1,9})?"
_DURATION_PART = rf"({_NUMBER}) ?(ms|min|[smhdw]) ?"
_ORIGIN = r"([a-z][a-z0-9+.-]*)://([a-z0-9._-]+|\[[0-9a-f:]+\])(?::([0-9]{1,5}))?/?"
_DEFAULT_PORTS = {("http", "80"), ("https", "443")}


class Unfit(Exception):
    """A value is not of its kind. The argument, if there is one, is the whole explanation."""


class Kind(Struct, frozen=True):
    expects: str  # completes "expected ..."
    parse: Callable[[Any], Any]  # raises Unfit
    spell: Callable[[Any], str] = json.dumps  # a parsed value, as TOML


def quote(value: object) -> str:
    """Show a value in a message: on one line, and short."""
    text = json.dumps(value, default=str)
    return text if len(text) <= 80 else f"{text[:77]}..."


def suggest(word: str, known: Iterable[str]) -> str:
    """Name the known word that was probably meant, or else a few of them."""
    by_lower_case = {name.lower(): name for name in known}
    if close := difflib.get_close_matches(word.lower()[:200], by_lower_case, n=1):
        return f'did you mean "{by_lower_case[close[0]]}"?'
    names = list(by_lower_case.values())
    return f"choose from {', '.join(names[:20])}" if names else "none is declared"


def _require(condition: object, *explanation: str) -> None:
    if not condition:
        raise Unfit(*explanation)


def _match(pattern: str, value: object) -> re.Match[str]:
    if not isinstance(value, str) or len(value) > TEXT_CHARACTERS_MAX:
        raise Unfit
    if not (match := re.fullmatch(pattern, value)):
        raise Unfit
    return match


def _spell(amount: float, units: Mapping[str, Decimal | int]) -> str:
    exact = Decimal(str(amount))
    unit = max((name for name in units if exact % units[name] == 0), key=units.__getitem__)
    return f'"{int(exact / units[unit])}{unit}"'


def _seconds(value: object) -> float:
    parts = re.findall(_DURATION_PART, _match(f"(?:{_DURATION_PART})+", value)[0])
    return float(sum(Decimal(number) * _SECONDS[unit] for number, unit in parts))


def _bytes(value: object) -> int:
    if type(value) is int:
        return value
    number, unit = _match(rf"(?i)({_NUMBER}) ?([KMGT]i?B|B)", value).groups()
    factors = {name.lower(): factor for name, factor in _BYTES.items()}
    _require(unit.lower() in factors)
    return int(Decimal(number) * factors[unit.lower()])


def _bounded(read: Callable[[Any], float], least: object, most: object) -> Callable[[Any], float]:
    def parse(value: object) -> float:
        amount = read(value)
        _require(read(least) <= amount <= read(most))
        return amount

    return parse


def _exactly(wanted: type) -> Callable[[Any], Any]:
    def parse(value: object) -> object:
        _require(type(value) is wanted)
        return value

    return parse


def duration(least: str, most: str) -> Kind:
    return Kind(
        f'a duration from "{least}" to "{most}"',
        _bounded(_seconds, least, most),
        lambda seconds: _spell(seconds, _SECONDS),
    )


def size(least: str, most: str) -> Kind:
    return Kind(
        f'a size from "{least}" to "{most}"',
        _bounded(_bytes, least, most),
        lambda count: _spell(count, _BYTES),
    )


def integer(least: int, most: int) -> Kind:
    return Kind(f"a whole number from {least} to {most}", _bounded(_exactly(int), least, most))


def text(expects: str, pattern: str = r"[^\x00-\x1f]+") -> Kind:
    return Kind(expects, lambda value: _match(pattern, value)[0])


def list_of(expects: str, item: Callable[[Any], str]) -> Kind:
    def parse(value: Any) -> tuple[str, ...]:
        _require(isinstance(value, list))
        _require(len(value) <= LIST_ITEMS_MAX, f"list at most {LIST_ITEMS_MAX} items")
        return tuple(map(item, value))

    return Kind(expects, parse, lambda items: json.dumps(sorted(items)))


def one_of(choices: tuple[str, ...]) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        word = name(value)
        _require(word in choices, f"{quote(word)} is unknown; {suggest(word, choices)}")
        return word

    return parse


def name(value: object) -> str:
    return _match(".+", value)[0]


def origin(value: object) -> str:
    """Spell an origin as browsers send it."""
    scheme, host, port = _match(_ORIGIN, name(value).lower()).groups()
    is_default = port is None or (scheme, port) in _DEFAULT_PORTS
    return f"{scheme}://{host}" if is_default else f"{scheme}://{host}:{port}"


def network(value: object) -> str:
    try:
        return str(ipaddress.ip_network(name(value)))
    except ValueError:
        raise Unfit from None


def _rate(value: object) -> Rate:
    count, unit = _match(r"([1-9][0-9]{0,9}) ?/ ?(s|m|min|h)", value).groups()
    return Rate(int(count), int(_SECONDS[unit]))


def _column_type(value: object) -> tuple[str, bool]:
    """Give the type, and whether the column is required."""
    spelled = name(value).removesuffix("?").strip()
    if spelled.startswith("decimal"):
        advice = 'write a decimal as "decimal(p,s)": p digits (1 to 38), s of them after the point'
        digits = re.fullmatch(r"decimal\( *([0-9]{1,2}) *, *([0-9]{1,2}) *\)", spelled)
        precision, scale = map(int, digits.groups()) if digits else (0, 0)
        _require(1 <= precision <= 38 and scale <= precision, advice)
        spelled = f"decimal({precision},{scale})"
    elif spelled not in PLAIN_TYPES:
        types = ", ".join([*PLAIN_TYPES, "decimal(p,s)"])
        raise Unfit(f"{quote(spelled)} is not a type; choose from {types}")
    return spelled, not name(value).endswith("?")


def _private(kind: Kind, advice: str) -> Kind:
    """Keep a wrong value out of the message, because it may be a secret in the wrong place."""

    def parse(value: object) -> object:
        try:
            return kind.parse(value)
        except Unfit:
            raise Unfit(f"expected {kind.expects}; {advice}") from None

    return Kind(kind.expects, parse)


BOOLEAN = Kind("true or false", _exactly(bool))
SECTION = _private(Kind("a section of settings", _exactly(dict)), "start it with its [name]")
RATE = Kind('a count for each s, m or h, such as "500/s"', _rate)
COLUMN_TYPE = Kind('a type in quotes, such as "string" or "int64?"', _column_type)
TOKEN_HASH = _private(text("64 hex digits", "[0-9a-fA-F]{64}"), "`rowgate token` prints them")
VARIABLE = _private(
    text("the name of an environment variable", "(?!rg_)[A-Za-z_][A-Za-z0-9_]*"),
    "the token itself goes into that variable",
)
BUCKET = _private(
    text('"s3://bucket/prefix"', r"s3://[A-Za-z0-9._-]+(?:[/?][^\x00-\x20@]*)?"),
    "keys go into AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
)
