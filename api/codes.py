"""The refusals that the front-end itself gives: their codes, statuses and messages, in one list."""

import msgspec

from api.refusal import Refusal
from store.queue.offer import Denial

_SAME_KEY = "The batch may still land: send it again with the same Idempotency-Key."

CODES: dict[str, tuple[int, str]] = {
    "malformed_request": (400, "This is not valid HTTP/1.1."),
    "invalid_parameter": (400, "{problem}"),
    "incomplete_body": (400, "The body did not arrive whole. Nothing was written; send it again."),
    "invalid_encoding": (400, "The body is not complete, valid {encoding}. Nothing was written."),
    "unauthorized": (401, "Send a valid token as 'Authorization: Bearer <token>'.{hint}"),
    "storage_limit": (402, "The space is at its storage limit. Delete events, or raise the limit."),
    "forbidden": (403, "This credential lacks {what}. Grant it in the config, or use another."),
    "not_found": (404, "There is no such {what}."),
    "method_not_allowed": (405, "{problem}"),
    "request_timeout": (408, "The request arrived too slowly. Nothing was written; send it again."),
    "body_too_large": (413, "The body is over {limit} bytes, as sent or decoded. Split the batch."),
    "too_many_values": (413, "The batch has over {limit} distinct values. Split the batch."),
    "unsupported_media_type": (415, "Set Content-Type to one of: {known}."),
    "unsupported_encoding": (415, "Set Content-Encoding to gzip or zstd, or leave it out."),
    "rate_limited": (429, "This credential is over its rate. Retry after the time given."),
    "new_values_limited": (429, "This credential sent too many new values. Retry later."),
    "public_queue_full": (429, "The public share of the queue is full. Retry shortly."),
    "headers_too_large": (431, "The URL and headers are over {limit} bytes. Shorten them."),
    "queue_full": (503, "The queue is full. Nothing was written; retry shortly."),
    "overloaded": (503, "Too many bodies are in memory. Nothing was written; retry shortly."),
    "redis_unavailable": (503, "Redis is away. Nothing was written; retry shortly."),
    "not_ready": (503, "Not ready: {problem}. Retry shortly."),
    "writes_closed": (503, "Writes are paused: {problem}. Nothing was written; retry later."),
    "config_changed": (503, "The config changed meanwhile. Nothing was written; send it again."),
    "version_mismatch": (
        503,
        "The writer could not read the batch. If a retry fails too, upgrade it and the front-ends.",
    ),
    "storage_unavailable": (503, "Stored data cannot be read: {problem}."),
    "internal_error": (503, "rowgate failed on this request. Its log has the details."),
    "outcome_unknown": (504, "{problem}. " + _SAME_KEY),
}

LIMIT_HELP_PATH = "/console/storage-limit"


def refuse(code: str, retry_after_s: float = 1, **blanks: object) -> Refusal:
    status, message = CODES[code]
    retry = retry_after_s if status in (429, 503, 504) else None
    return Refusal(status, code, message.format(**blanks), retry_after_s=retry)


def refusal_body(refusal: Refusal) -> bytes:
    body = {"error": refusal.code, "message": refusal.message} | refusal.details
    return msgspec.json.encode(body)


def refusal_for(denial: Denial) -> Refusal:
    match denial.reason:
        case "closed":
            return refuse("writes_closed", problem=denial.detail)
        case "stale":
            return refuse("config_changed")
        case "storage":
            refusal = refuse("storage_limit")
            refusal.details["usedBytes"] = denial.amount
            return refusal
        case "rate":
            return refuse("rate_limited", denial.amount / 1000)
        case "new_values":
            return refuse("new_values_limited", denial.amount / 1000)
        case "full":
            return refuse("queue_full")
        case "public_full":
            return refuse("public_queue_full")
        case "away":
            return refuse("redis_unavailable")
        case "lost":
            return refuse("outcome_unknown", problem="Redis was lost after the batch was sent")
        case "timeout":
            return refuse("outcome_unknown", problem="The writer did not answer in time")
