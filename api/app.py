"""The Falcon apps of the two listeners, and the one place where a failure becomes a reply."""

import logging
import math
import os
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import falcon
from falcon.asgi import App, Request, Response

from api.codes import refusal_body, refuse
from api.front import Front
from api.openapi import OPENAPI_ROUTE
from api.refusal import Refusal
from api.routes import API_ROUTES, PAGE_ROUTES, Handler, Route
from store.errors import Damaged

ROUTES = (*API_ROUTES, OPENAPI_ROUTE, *PAGE_ROUTES)

_EXPOSED = "Retry-After, Idempotent-Replayed, Idempotent-Mismatch, Rowgate-Garbage-Lines"
_PREFLIGHT = {
    "Access-Control-Allow-Methods": "POST",
    "Access-Control-Allow-Headers": "Authorization,Content-Type,Content-Encoding,Idempotency-Key",
    "Access-Control-Max-Age": "7200",
}

log = logging.getLogger("rowgate")


class _Cors:
    """Let any page read the public listener's replies. Its credentials decide who may write."""

    async def process_response(
        self, request: Request, response: Response, resource: object, succeeded: bool
    ) -> None:
        response.set_header("Vary", "Origin")
        origin = request.get_header("origin")
        if origin and origin.isascii() and origin.isprintable():
            response.set_header("Access-Control-Allow-Origin", origin)
            # sendBeacon insists on this. It is harmless, since rowgate reads no cookies.
            response.set_header("Access-Control-Allow-Credentials", "true")
            response.set_header("Access-Control-Expose-Headers", _EXPOSED)


def create_app(front: Front) -> Callable[..., Awaitable[None]]:
    main = _listener_app(front, ROUTES, public=False)
    public = _listener_app(front, tuple(route for route in ROUTES if route.public), public=True)

    async def by_listener(scope: dict[str, Any], receive: Any, send: Any) -> None:
        await (public if scope.get("listener") == "public" else main)(scope, receive, send)

    return by_listener


def _listener_app(front: Front, routes: tuple[Route, ...], public: bool) -> App[Request, Response]:
    middleware: Any = _Cors() if public else front
    app: App[Request, Response] = App(middleware=[middleware])
    app.req_options.keep_blank_qs_values = True
    by_path: dict[str, dict[str, Handler]] = defaultdict(dict)
    for route in routes:
        handlers = by_path[route.path]
        handlers[route.method] = route.handler
        if route.method == "GET":
            handlers["HEAD"] = route.handler
        elif public:
            handlers["OPTIONS"] = _preflight
    for path, handlers in by_path.items():
        responders = {f"on_{m.lower()}": partial(handler, front) for m, handler in handlers.items()}
        app.add_route(path, SimpleNamespace(**responders))
    for kind in (Exception, falcon.HTTPError):
        app.add_error_handler(kind, partial(_answer_failure, front))
    return app


async def _preflight(front: Front, request: Request, response: Response, name: str = "") -> None:
    response.status = 204
    response.set_headers(_PREFLIGHT)
    if request.get_header("access-control-request-private-network"):
        response.set_header("Access-Control-Allow-Private-Network", "true")


async def _answer_failure(
    front: Front, request: Request, response: Response, error: Exception, fields: object
) -> None:
    refusal = error if isinstance(error, Refusal) else _explain(front, request, response, error)
    error.__traceback__ = None  # its frames hold the body, and are part of a cycle
    response.status = refusal.status
    response.content_type = falcon.MEDIA_JSON
    response.data = refusal_body(refusal)
    if refusal.status in (429, 503, 504):
        response.set_header("Retry-After", str(max(1, math.ceil(refusal.retry_after_s or 1))))
    elif refusal.status == 401:
        response.set_header("WWW-Authenticate", "Bearer")


def _explain(front: Front, request: Request, response: Response, error: Exception) -> Refusal:
    if isinstance(error, falcon.HTTPMethodNotAllowed):
        response.set_headers(error.headers or {})
        problem = f"This route takes only {response.get_header('Allow')}."
        return refuse("method_not_allowed", problem=problem)
    if isinstance(error, falcon.HTTPRouteNotFound):
        return refuse("not_found", what="route")
    if isinstance(error, falcon.HTTPBadRequest):
        return refuse("malformed_request")
    # Only the route's template is logged, since a URL may hold a token.
    where = {"method": request.method, "route": request.uri_template}
    if not isinstance(error, Damaged | OSError):
        log.error("request failed", exc_info=error, extra=where)
        return refuse("internal_error")
    log.error("storage unreadable", extra=where | {"error": str(error)})
    problem = str(error).replace(f"{front.deployment.data_dir.absolute()}{os.sep}", "")
    if storage := front.access().catalog.settings.storage:
        for root in (storage, storage.partition("://")[2]):
            problem = problem.replace(root.rstrip("/") + "/", "")
    return refuse("storage_unavailable", problem=problem)
