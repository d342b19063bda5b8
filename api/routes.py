"""Every route, once. The apps, the OpenAPI document and the HTTP reference are built from this."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from api import doors, pages, reads, replies, watch
from api.codes import LIMIT_HELP_PATH
from store.catalog import Operation

Handler = Callable[..., Awaitable[None]]  # takes the Front, the request, the response, path fields


class Parameter(NamedTuple):
    name: str
    place: str
    schema: dict[str, object]
    meaning: str
    required: bool = False


class Route(NamedTuple):
    method: str
    path: str
    handler: Handler
    summary: str
    operation: Operation | None = None
    reply: type | str = "text/plain"  # a JSON reply's type, or another reply's media type
    statuses: tuple[int, ...] = ()
    parameters: tuple[Parameter, ...] = ()
    public: bool = False  # the public listener serves it too


def _flag(name: str, default: bool, meaning: str) -> Parameter:
    return Parameter(name, "query", {"type": "boolean", "default": default}, meaning)


_WRITING = (
    Parameter(
        "wait",
        "query",
        {"type": "string", "enum": ["visible"]},
        "`visible`: reply only once every reader would see the result.",
    ),
    Parameter(
        "Idempotency-Key",
        "header",
        {"type": "string", "minLength": 1, "maxLength": 255},
        "The same key within 24 hours writes nothing and gets the first reply.",
    ),
)
_EVENTS = (
    Parameter("spaceName", "query", {"type": "string"}, "The space.", required=True),
    _flag("fireAndForget", True, "`true`: reply with zeros once safe. `false`: with real counts."),
    _flag("trackIpAddress", False, "Add the client's address as the field `ip`."),
    _flag("trackCountry", False, "Add the client's country code as the field `country`."),
    *_WRITING,
)
_LIMIT = Parameter(
    "limit",
    "query",
    {
        "type": "integer",
        "minimum": 0,
        "maximum": reads.PREVIEW_ROWS_MAX,
        "default": reads.PREVIEW_ROWS,
    },
    "How many rows, up to 10,000.",
)
_LIST = (401, 403, 503)
_READ = (401, 403, 404, 503)
_WRITE = (400, 401, 403, 404, 408, 413, 415, 429, 503, 504)

ROWS_PATH = "/v1/tables/{name}/rows"
EVENTS_PATH = "/v1/Spaces/AppendRecords"
QUERY_PATH = "/v1/query"


def _rows_route(method: str, summary: str, operation: Operation) -> Route:
    is_post = method == "POST"
    statuses = _WRITE if is_post else tuple(sorted((*_WRITE, 405)))
    written = replies.Written
    return Route(
        method,
        ROWS_PATH,
        doors.write_rows,
        summary,
        operation,
        written,
        statuses,
        _WRITING,
        is_post,
    )


API_ROUTES = (
    _rows_route("POST", "Write rows, or replace those with the same keys", "write"),
    _rows_route("DELETE", "Remove rows of an upsert table by key", "delete"),
    _rows_route("PUT", "Make an upsert table equal to the body, in one step", "replace"),
    Route(
        "POST", EVENTS_PATH, doors.append_events, "Append events to a space, one a line",
        "write", replies.Appended, tuple(sorted((*_WRITE, 402))), _EVENTS, public=True,
    ),
    Route("GET", "/v1/tables", reads.list_tables, "List tables", "read", replies.Tables, _LIST),
    Route(
        "GET", "/v1/tables/{name}", reads.describe_table, "Describe a table",
        "read", replies.TableDetail, _READ,
    ),
    Route(
        "GET", "/v1/tables/{name}/preview", reads.preview, "Show a table's newest rows",
        "read", replies.Preview, (400, *_READ), (_LIMIT,),
    ),
    Route("GET", "/v1/spaces", reads.list_spaces, "List spaces", "read", replies.Spaces, _LIST),
    Route(
        "GET", "/v1/spaces/{name}", reads.describe_space, "Describe a space and its views",
        "read", replies.SpaceDetail, _READ,
    ),
    Route(
        "POST", QUERY_PATH, reads.query, "Run one read-only SQL statement",
        "read", replies.Result, (400, 401, 403, 404, 408, 413, 415, 503),
    ),
    Route(
        "GET", "/v1/status", watch.status, "Show the state of queue, writer and workers",
        "monitor", replies.Status, _LIST,
    ),
    Route("GET", "/metrics", watch.metrics, "Give Prometheus metrics", "monitor", statuses=_LIST),
    Route(
        "GET", "/healthz", watch.health, "Tell that this process lives",
        reply=replies.Health, public=True,
    ),
    Route(
        "GET", "/readyz", watch.readiness, "Tell whether writes would be taken",
        reply=replies.Health, statuses=(503,),
    ),
)  # fmt: skip
PAGE_ROUTES = (
    Route("GET", "/", pages.console, "Open the console", reply="text/html"),
    Route("GET", "/console/{name}", pages.console, "Give a file of the console", statuses=(404,)),
    Route("GET", LIMIT_HELP_PATH, pages.storage_limit_help, "Explain a 402"),
)
