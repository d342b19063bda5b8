"""The manual's HTTP reference. Write it with `python -m api.reference > docs/http.md`."""

import re
from collections.abc import Iterable, Iterator

from api.app import ROUTES
from api.codes import CODES
from api.connection import HEAD_BYTES_MAX
from api.openapi import MEANINGS, REPLY_HEADERS, Json, components, refusal_type
from api.query.codes import CODES as QUERY_CODES
from api.routes import EVENTS_PATH, QUERY_PATH, ROWS_PATH, Route
from api.rows import MEDIA_TYPES

ALL_CODES = {
    **CODES,
    **QUERY_CODES,
    # The decoders word these for themselves.
    "invalid_rows": (400, "A value or column is wrong. `problems` lists each one."),
    "too_many_rows": (413, "The batch is over `batch_rows`."),
}
_MESSAGES = {
    "invalid_sql": "DuckDB refuses the statement. The message is its own.",
    "storage_damaged": "A stored file is missing or damaged. The message names it.",
    "invalid_parameter": "A parameter or the Idempotency-Key is wrong, unknown or repeated.",
    "method_not_allowed": "The route or the table does not take this method.",
    "outcome_unknown": "The batch may still land: send it again with the same Idempotency-Key.",
}
_BODIES = {
    ROWS_PATH: f"rows, as {', '.join(f'`{name}`' for name in sorted(MEDIA_TYPES))}.",
    EVENTS_PATH: "events as NDJSON. The content type is not checked.",
    QUERY_PATH: "JSON with `sql`, and optionally `space` and `params`. "
    "`Accept` can ask for NDJSON or Arrow.",
}
_OPENING = f"""# HTTP reference

<!-- Generated: python -m api.reference > docs/http.md -->

Routes that can answer 401 need `Authorization: Bearer <token>`; see [access](access.md).
A body may be chunked, and may have `Content-Encoding: gzip` or `zstd`. The URL and headers together
may hold {HEAD_BYTES_MAX >> 10} KiB. A write or preview with an unknown parameter is refused.

```sh
curl http://127.0.0.1:7070/v1/openapi.json
```
"""


def render() -> str:
    return "\n".join(_sections())


def _sections() -> Iterator[str]:
    yield _OPENING
    yield "## Routes\n"
    for route in ROUTES:
        yield from _route(route)
    yield "## Statuses\n"
    yield "Every refusal is JSON with `error` and `message`. Only a 504 may have written."
    yield "A request that is not valid HTTP can get 400, 408 or 431 on any route.\n"
    yield _table(("status", "meaning"), MEANINGS.items())
    yield "## Error codes\n"
    codes = sorted(ALL_CODES.items(), key=lambda item: item[1][0])
    rows = [(status, f"`{code}`", _spell(code, text)) for code, (status, text) in codes]
    yield _table(("status", "`error`", "meaning"), rows)
    yield "## Reply headers\n"
    yield _table(("header", "meaning"), [(f"`{k}`", text) for k, text in REPLY_HEADERS.items()])
    yield "## Bodies\n"
    for name, schema in sorted(components().items()):
        yield f"### {name}\n"
        fields = [
            (f"`{field}`", _type(shape), shape.get("description", ""))
            for field, shape in schema["properties"].items()
        ]
        yield _table(("field", "type", "meaning"), fields)


def _route(route: Route) -> Iterator[str]:
    yield f"### `{route.method} {route.path}`\n"
    needs = f" Needs the operation `{route.operation}`." if route.operation else ""
    yield f"{route.summary}.{needs}{' The public listener serves it too.' * route.public}\n"
    if route.path in _BODIES:
        yield f"Body: {_BODIES[route.path]}\n"
    if route.parameters:
        rows = [
            (
                f"`{each.name}`",
                each.place,
                "required" if each.required else str(each.schema.get("default", "")).lower(),
                each.meaning,
            )
            for each in route.parameters
        ]
        yield _table(("parameter", "in", "default", "meaning"), rows)
    reply = f"`{route.reply}`" if isinstance(route.reply, str) else _link(route.reply.__name__)
    statuses = {reply: ["200"]}
    for status in route.statuses:
        statuses.setdefault(_link(refusal_type(route, status).__name__), []).append(str(status))
    yield _table(("status", "body"), [(", ".join(each), body) for body, each in statuses.items()])


def _spell(code: str, template: str) -> str:
    text = _MESSAGES.get(code, template).replace("{hint}", "").replace("'Auth", "`Auth")
    return re.sub(r"\{\w+\}", "…", text.replace(">'", ">`"))


def _type(shape: Json) -> str:
    if "$ref" in shape:
        return _link(shape["$ref"].rpartition("/")[2])
    if "anyOf" in shape:
        return " or ".join(map(_type, shape["anyOf"]))
    if "enum" in shape:
        return " or ".join(f'`"{value}"`' for value in shape["enum"])
    return f"array of {_type(shape['items'])}" if "items" in shape else str(shape["type"])


def _link(name: str) -> str:
    return f"[{name}](#{name.lower()})"


def _table(heads: tuple[str, ...], rows: Iterable[tuple[object, ...]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |\n" for row in (heads, *rows)]
    return "".join((lines[0], "|---" * len(heads) + "|\n", *lines[1:]))


if __name__ == "__main__":
    print(render(), end="")
