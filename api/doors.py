"""The two write routes. Each checks what the headers show, reads the body, and awaits an answer."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from falcon.asgi import Request, Response
from xxhash import xxh3_64_intdigest

from api.access import is_public, without_port
from api.body import Hold, media_type, read_body
from api.codes import LIMIT_HELP_PATH, refusal_for, refuse
from api.events import EventsBody
from api.front import Front
from api.intake import PATIENCE_S
from api.packing import Entry, Target
from api.parameters import flag, idempotency_key, parameters, required, waits_until_visible
from api.refusal import Refusal
from api.replies import Appended, Written, send_json
from api.rows import MEDIA_TYPES, RowsBody
from store.catalog import Catalog, Credential, Operation
from store.parcel import Action, Outcome, Reply
from store.queue.offer import Answer, Denial
from store.schema import space_path, table_path

RECALL_FOR_BAD_BODY_S = 1.5

_ROWS_PARAMETERS = frozenset({"wait"})
_EVENTS_PARAMETERS = frozenset(
    {"spaceName", "fireAndForget", "wait", "trackIpAddress", "trackCountry"}
)
_EFFECTS: dict[str, tuple[Operation, Action]] = {
    "POST": ("write", "write"),
    "DELETE": ("delete", "delete"),
    "PUT": ("replace", "replace"),
}
_FINGERPRINT_SEEDS = {"POST": 1, "DELETE": 2, "PUT": 3}


async def write_rows(front: Front, request: Request, response: Response, name: str) -> None:
    access, credential = front.identify(request)
    operation, action = _EFFECTS[request.method]
    access.permit(credential, operation, "table", name)
    schema = access.catalog.tables[name].schema
    if action != "write" and not schema.key:
        response.set_header("Allow", "POST")
        problem = f"{name} has no key, so rows can only be added to it. Use POST."
        raise refuse("method_not_allowed", problem=problem)
    visible = waits_until_visible(parameters(request, _ROWS_PARAMETERS))
    content_type = media_type(request)
    if content_type not in MEDIA_TYPES:
        raise refuse("unsupported_media_type", known=", ".join(sorted(MEDIA_TYPES)))
    limits = credential.limits

    def wrap(data: bytes) -> RowsBody:
        return RowsBody(content_type, data, limits.batch_rows, limits.body_bytes)

    target = Target(table_path(name), action, credential.public, schema=schema)
    outcome = await _write(front, access.catalog, credential, target, request, response, wrap)
    if visible:
        await _until_visible(front, access.catalog, outcome.epoch)
    send_json(response, Written(outcome.written, outcome.replaced, outcome.missing, outcome.epoch))


async def append_events(front: Front, request: Request, response: Response) -> None:
    access, credential = front.identify(request)
    catalog = access.catalog
    given = parameters(request, _EVENTS_PARAMETERS)
    name = required(given, "spaceName")
    access.permit(credential, "write", "space", name)
    visible = waits_until_visible(given)
    forget = flag(given, "fireAndForget", True) and not visible
    track_ip, track_country = (
        flag(given, "trackIpAddress", False),
        flag(given, "trackCountry", False),
    )

    def wrap(data: bytes) -> EventsBody:
        return EventsBody(
            data=data,
            rows_max=credential.limits.batch_rows,
            received_us=time.time_ns() // 1000,
            may_delete="delete" in credential.operations,
            public_name=credential.name if credential.public else None,
            ip=access.client_address(request) if track_ip or track_country else None,
            track_ip=track_ip,
            track_country=track_country,
            country_database=catalog.settings.country_database,
        )

    early = forget and request.get_header("idempotency-key") is None
    target = Target(space_path(name), "events", credential.public, early)
    try:
        outcome = await _write(front, catalog, credential, target, request, response, wrap)
    except Refusal as refusal:
        if refusal.status == 402:
            space = catalog.spaces[name]
            refusal.details["limitBytes"] = space.storage_limit_bytes
            refusal.details["upgradeUrl"] = space.upgrade_url or _limit_help_url(front, request)
        raise
    if forget:
        outcome = Outcome(0)
    elif visible or outcome.reshaped:
        await _until_visible(front, catalog, outcome.epoch)
    response.set_header("Rowgate-Garbage-Lines", str(outcome.garbage))
    send_json(response, Appended(outcome.written, outcome.body_bytes))


def _limit_help_url(front: Front, request: Request) -> str:
    authority = request.netloc
    if is_public(request):  # which serves no pages
        host = without_port(authority)
        authority = f"[{host}]:{front.port}" if ":" in host else f"{host}:{front.port}"
    return f"http://{authority}{LIMIT_HELP_PATH}"


async def _write(
    front: Front,
    catalog: Catalog,
    credential: Credential,
    target: Target,
    request: Request,
    response: Response,
    wrap: Callable[[bytes], RowsBody | EventsBody],
) -> Outcome:
    key = idempotency_key(request)
    loop = asyncio.get_running_loop()
    hold = Hold(front.budgets[credential.public])
    try:
        data = await read_body(request, credential.limits.body_bytes, hold, front.threads)
        if front.access().catalog is not catalog:  # a slow body must not outlast its token
            access, current = front.identify(request)
            kind = "space" if target.action == "events" else "table"
            access.permit(current, _EFFECTS[request.method][0], kind, target.name)
        fingerprint = xxh3_64_intdigest(data, _FINGERPRINT_SEEDS[request.method]) if key else 0
        future, until_s = loop.create_future(), loop.time() + PATIENCE_S
        entry = Entry(credential, wrap(data), len(data), key, fingerprint, hold, future, until_s)
        del data
        front.intake.submit(catalog, target, entry)
        try:
            answer = await entry.answer
        except Refusal as refusal:
            answer = None
            if key and refusal.status == 400:
                with suppress(TimeoutError):
                    async with asyncio.timeout(RECALL_FOR_BAD_BODY_S):
                        answer = await _recall(front, catalog, target, entry)
            if not (isinstance(answer, Reply) and answer.outcome):
                raise
        if key and isinstance(answer, Denial) and answer.reason == "storage":
            recalled = await _recall(front, catalog, target, entry)
            if not (isinstance(recalled, Reply) and recalled.verdict == "unknown_key"):
                answer = recalled
    finally:
        hold.resize(0)
    return _outcome(front, answer, response)


def _recall(front: Front, catalog: Catalog, target: Target, entry: Entry) -> asyncio.Future[Answer]:
    """Ask the writer whether it knows the key of a request that would otherwise be refused."""
    loop = asyncio.get_running_loop()
    entry.hold.resize(0)
    recall = replace(entry, body=None, body_bytes=0, row_count=0, values="")
    recall.answer, recall.patience_ends_s = loop.create_future(), loop.time() + PATIENCE_S
    front.intake.submit(catalog, Target(target.path, "recall", target.public), recall)
    return recall.answer


def _outcome(front: Front, answer: Answer, response: Response) -> Outcome:
    if answer is None:
        return Outcome(0)
    if isinstance(answer, Denial):
        raise refusal_for(answer)
    if answer.verdict == "stale":
        front.follower.poke()
        raise refuse("config_changed")
    if answer.verdict == "full":
        raise refuse("writes_closed", problem="the writer's disk is full")
    if answer.verdict == "unreadable":
        raise refuse("version_mismatch")
    if answer.outcome is None:
        raise refuse("outcome_unknown", problem="The writer's answer was lost")
    if answer.verdict != "applied":
        response.set_header("Idempotent-Replayed", "true")
    if answer.verdict == "mismatched":
        response.set_header("Idempotent-Mismatch", "true")
    return answer.outcome


async def _until_visible(front: Front, catalog: Catalog, epoch: int) -> None:
    settings = catalog.settings
    try:
        async with asyncio.timeout(settings.write_timeout_s + settings.epoch_interval_s):
            await front.follower.reach(epoch)
    except TimeoutError:
        raise refuse("outcome_unknown", problem="It is logged, but not visible yet") from None
