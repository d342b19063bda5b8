"""The OpenAPI 3.1 document for one credential: only what it may use, with each table's types."""

from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import msgspec
from falcon.asgi import Request, Response

from api import replies
from api.access import LOCAL
from api.front import Front
from api.routes import API_ROUTES, EVENTS_PATH, QUERY_PATH, ROWS_PATH, Route
from api.rows.body import ARROW
from store.catalog import Catalog, Credential
from store.schema import Column, Schema

Json = dict[str, Any]

MEANINGS = {
    200: "Done.",
    400: "The body, a column, a value or a parameter is wrong.",
    401: "No valid token.",
    402: "The space is at its storage limit.",
    403: "The credential lacks this table, space, operation or origin.",
    404: "No such table, space or route.",
    405: "DELETE or PUT on an append table, or a method that the route lacks.",
    408: "The request stopped arriving, or arrived too slowly.",
    413: "Too many rows or bytes.",
    415: "Unknown content type or encoding.",
    429: "Over a limit of the credential, or the public share of the queue is full.",
    431: "The URL and headers are too long.",
    503: "Not now. Nothing was written.",
    504: "Outcome unknown. Retry with the same Idempotency-Key.",
}
REPLY_HEADERS = {
    "Idempotent-Replayed": "`true` if the key was known, and this is the first reply again.",
    "Idempotent-Mismatch": "`true` if, besides, the body or method differs from the first.",
    "Rowgate-Garbage-Lines": "Events: how many lines went to `all_errors`. 0 if fire-and-forget.",
    "Retry-After": "With 429, 503 and 504: whole seconds to wait, at least 1.",
}
NDJSON = "application/x-ndjson"

_VALUE_SCHEMAS: dict[str, Json] = {
    "string": {"type": "string"},
    "bool": {"type": "boolean"},
    "int32": {"type": "integer", "format": "int32", "minimum": -(2**31), "maximum": 2**31 - 1},
    "int64": {"type": "integer", "format": "int64", "minimum": -(2**63), "maximum": 2**63 - 1},
    "float64": {"type": "number", "format": "double"},
    "date": {"type": "string", "format": "date"},
    "timestamp": {"type": "string", "format": "date-time"},
}
_TEXT = {"schema": {"type": "string"}}
_QUERY: Json = {
    "type": "object",
    "required": ["sql"],
    "additionalProperties": False,
    "properties": {
        "sql": {"type": "string", "examples": ["select 1 as one"]},
        "space": {"type": ["string", "null"], "description": "Brings its views into scope."},
        "params": {
            "type": ["array", "object", "null"],
            "description": "Values for `?` or `$name`.",
        },
    },
}


async def _serve(front: Front, request: Request, response: Response) -> None:
    access, credential = front.identify(request)
    replies.send_json(response, document(access.catalog, credential))


OPENAPI_ROUTE = Route(
    "GET",
    "/v1/openapi.json",
    _serve,
    "Give OpenAPI 3.1 for all that the credential may use",
    reply="application/json",
    statuses=(401, 403, 503),
)


def refusal_type(route: Route, status: int) -> type:
    if status == 402:
        return replies.RefusedStorage
    return replies.RefusedRows if (status, route.path) == (400, ROWS_PATH) else replies.Refused


def components() -> dict[str, Json]:
    types = [route.reply for route in API_ROUTES if isinstance(route.reply, type)]
    types += [replies.Refused, replies.RefusedRows, replies.RefusedStorage]
    return msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")[1]


def document(catalog: Catalog, credential: Credential) -> Json:
    schemas = components()
    paths: dict[str, Json] = {}
    for route in (*API_ROUTES, OPENAPI_ROUTE):
        if route.operation is None or route.operation in credential.operations:
            for path, operation in _operations(route, catalog, credential, schemas):
                paths.setdefault(path, {})[route.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "rowgate", "version": version("rowgate")},
        "security": [] if credential.name == LOCAL else [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operations(
    route: Route, catalog: Catalog, credential: Credential, schemas: dict[str, Json]
) -> Iterator[tuple[str, Json]]:
    spaces = sorted(credential.spaces & catalog.spaces.keys())
    if route.path.startswith("/v1/tables/"):
        for name in sorted(credential.tables & catalog.tables.keys()):
            schema = catalog.tables[name].schema
            operation = _operation(route, name)
            if route.path == ROWS_PATH:
                if route.method != "POST" and not schema.key:
                    continue
                operation["x-rowgate-key"] = list(schema.key)
                operation["requestBody"] = _rows_body(name, schema, route.method, schemas)
            yield route.path.format(name=name), operation
    elif route.path.startswith("/v1/spaces/"):
        yield from ((route.path.format(name=name), _operation(route, name)) for name in spaces)
    elif route.path == EVENTS_PATH:
        if spaces:
            operation = _operation(route)
            operation["parameters"][0]["schema"] = {"type": "string", "enum": spaces}
            example = '{"event": "page_view", "properties": {"path": "/cart"}}'
            operation["requestBody"] = {"content": {"text/plain": _TEXT | {"example": example}}}
            yield route.path, operation
    elif route.path == QUERY_PATH:
        operation = _operation(route)
        content = {"application/json": {"schema": _QUERY}}
        operation["requestBody"] = {"required": True, "content": content}
        operation["responses"]["200"]["content"] |= {NDJSON: {}, ARROW: {}}
        yield route.path, operation
    else:
        yield route.path, _operation(route)


def _operation(route: Route, name: str = "") -> Json:
    responses = {"200": _response(200, route.reply)}
    responses |= {str(s): _response(s, refusal_type(route, s)) for s in route.statuses}
    if 504 in route.statuses:
        names = ["Idempotent-Replayed", "Idempotent-Mismatch"]
        names += ["Rowgate-Garbage-Lines"] * (route.path == EVENTS_PATH)
        responses["200"]["headers"] = {name: _header(name) for name in names}
    words = [route.method.lower(), *route.path.format(name=name).removeprefix("/v1").split("/")]
    operation: Json = {
        "operationId": ".".join(filter(None, words)),
        "summary": route.summary,
        "parameters": [
            {
                "name": parameter.name,
                "in": parameter.place,
                "description": parameter.meaning,
                "required": parameter.required,
                "schema": parameter.schema,
            }
            for parameter in route.parameters
        ],
        "responses": responses,
    }
    return operation if 401 in route.statuses else operation | {"security": []}


def _response(status: int, reply: type | str) -> Json:
    response: Json = {"description": MEANINGS[status]}
    if isinstance(reply, str):
        response["content"] = {reply: {}}
    else:
        response["content"] = {"application/json": {"schema": _reference(reply.__name__)}}
    if status in (429, 503, 504):
        response["headers"] = {"Retry-After": _header("Retry-After")}
    return response


def _header(name: str) -> Json:
    return {"description": REPLY_HEADERS[name]} | _TEXT


def _reference(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


def _rows_body(table: str, schema: Schema, method: str, schemas: dict[str, Json]) -> Json:
    keys_only = method == "DELETE"
    columns = [column for column in schema.columns if not keys_only or column.name in schema.key]
    name = f"{table}.{'key' if keys_only else 'row'}"
    schemas[name] = {
        "type": "object",
        "properties": {column.name: _value_schema(column) for column in columns},
        "required": [column.name for column in columns if column.required],
        "additionalProperties": False,
    }
    content = {
        "application/json": {"schema": {"type": "array", "items": _reference(name)}},
        NDJSON: _TEXT,
        ARROW: {},
    }
    return {"required": True, "content": content}


def _value_schema(column: Column) -> Json:
    if column.type.startswith("decimal("):
        precision, scale = map(int, column.type[len("decimal(") : -1].split(","))
        whole = f"[0-9]{{1,{precision - scale}}}" if precision > scale else "0"
        fraction = f"[0-9]{{1,{scale}}}0*" if scale else "0+"
        value: Json = {
            "type": ["string", "number"],
            "format": "decimal",
            "pattern": f"^-?{whole}(\\.{fraction})?$",
            "description": column.type,
        }
    else:
        value = _VALUE_SCHEMAS[column.type]
    if column.required:
        return value
    return {"anyOf": [value, {"type": "null"}]}
