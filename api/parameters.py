"""Query parameters and the idempotency key. A value is never echoed: it might be a token."""

from collections.abc import Set

from falcon.asgi import Request

from api.codes import refuse
from api.refusal import Refusal

KEY_LENGTH_MAX = 255


def _wrong(problem: str) -> Refusal:
    return refuse("invalid_parameter", problem=problem)


def parameters(request: Request, known: Set[str]) -> dict[str, str]:
    """Give the parameters. A misspelt one would silently get its default, so it is refused."""
    given = request.params
    for name, value in given.items():
        if name not in known and name != "token":
            meant = [other for other in known if other.lower() == name.lower()]
            hint = f"Did you mean {meant[0]}?" if meant else f"Known: {', '.join(sorted(known))}."
            raise _wrong(f"The URL has an unknown parameter. {hint}")
        if not isinstance(value, str):
            raise _wrong(f"Give {name} only once.")
    return given  # type: ignore[return-value]


def required(given: dict[str, str], name: str) -> str:
    if not given.get(name):
        raise _wrong(f"Add the parameter {name}.")
    return given[name]


def flag(given: dict[str, str], name: str, default: bool) -> bool:
    if name not in given:
        return default
    if (value := given[name].lower()) not in ("true", "false"):
        raise _wrong(f"Set {name} to true or false.")
    return value == "true"


def whole_number(given: dict[str, str], name: str, default: int, most: int) -> int:
    value = given.get(name, str(default))
    if not (value.isascii() and value.isdigit() and len(value) < 20 and int(value) <= most):
        raise _wrong(f"Set {name} to a whole number from 0 to {most}.")
    return int(value)


def waits_until_visible(given: dict[str, str]) -> bool:
    if given.get("wait", "visible") != "visible":
        raise _wrong("Set wait to visible, or leave it out.")
    return "wait" in given


def idempotency_key(request: Request) -> str | None:
    key = request.get_header("idempotency-key")
    # Headers come as Latin-1, and the limit is on the characters that the sender wrote.
    if key is not None and not (
        0 < len(key.encode("latin-1").decode(errors="surrogateescape")) <= KEY_LENGTH_MAX
    ):
        raise _wrong(f"Give Idempotency-Key 1 to {KEY_LENGTH_MAX} characters, or leave it out.")
    return key
