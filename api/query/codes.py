"""The refusals that only reads give: their codes, statuses and messages, in one list."""

from api.refusal import Refusal
from store.errors import Damaged

_LESS_MEMORY = "Filter earlier, or group, join and sort fewer rows."

CODES: dict[str, tuple[int, str]] = {
    "invalid_query": (400, 'Send a JSON object with "sql": {problem}.'),
    "invalid_sql": (400, "{problem}"),
    "query_not_allowed": (400, "A query is one statement that only reads tables: {problem}."),
    "query_timeout": (400, "The query ran past its time limit of {limit} s. Make it do less."),
    "query_out_of_memory": (
        400,
        "The query passed its memory limit of {limit} MiB. " + _LESS_MEMORY,
    ),
    "query_crashed": (400, "DuckDB crashed, most likely at the memory limit. " + _LESS_MEMORY),
    "result_too_large": (400, "The result is over {limit} bytes. Ask for fewer rows or columns."),
    "query_too_large": (413, "The body of a query is over {limit} bytes. Shorten it."),
    "queries_busy": (503, "This front-end runs {limit} queries at a time, and is busy. Retry."),
    "query_unavailable": (503, "The query's process {problem}. Retry, and see the server's log."),
    "storage_damaged": (503, "{problem}."),
}
_MESSAGE_CHARACTERS_MAX = 4000


def refuse(code: str, **blanks: object) -> Refusal:
    return refusal_with(code, CODES[code][1].format(**blanks)[:_MESSAGE_CHARACTERS_MAX])


def refusal_with(code: str, message: str) -> Refusal:
    status = CODES[code][0]
    return Refusal(status, code, message, retry_after_s=1 if status == 503 else None)


def damaged(error: Damaged, root: str) -> Refusal:
    """Name the file as the store does, since where the store lies is not the caller's business."""
    return refuse("storage_damaged", problem=str(error).removeprefix(f"{root.rstrip('/')}/"))
