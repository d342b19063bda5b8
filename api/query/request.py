"""What a caller may ask of `POST /v1/query`."""

from codecs import BOM_UTF8
from typing import Any

import falcon
import msgspec

from api.query.codes import refuse
from api.query.messages import ARROW, JSON, NDJSON

BODY_BYTES_MAX = 1 << 20
PARAMS_DEPTH_MAX = 16


class QueryRequest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    sql: str
    space: str | None = None
    params: list[Any] | dict[str, Any] | None = None


def parse_request(body: bytes) -> QueryRequest:
    if len(body) > BODY_BYTES_MAX:
        raise refuse("query_too_large", limit=BODY_BYTES_MAX)
    try:
        request = msgspec.json.decode(body.removeprefix(BOM_UTF8), type=QueryRequest)
        _check_depth(request.params)
    except RecursionError:
        problem = f"params may be nested {PARAMS_DEPTH_MAX} deep at most"
        raise refuse("invalid_query", problem=problem) from None
    except ValueError as error:
        raise refuse("invalid_query", problem=error) from None
    if "\0" in request.sql:
        raise refuse("invalid_query", problem="write a NUL character as chr(0)")
    return request


def reply_type(accept: str) -> str:
    """Choose the reply's media type. JSON is the answer to anything that names no other."""
    try:
        return falcon.mediatypes.best_match((JSON, NDJSON, ARROW), accept.lower()) or JSON
    except ValueError:
        return JSON


def _check_depth(params: object) -> None:
    level = [params]
    for _ in range(PARAMS_DEPTH_MAX + 1):
        nests = [value for value in level if isinstance(value, list | dict)]
        level = [item for nest in nests for item in (nest.values() if type(nest) is dict else nest)]
    if nests:
        raise RecursionError
