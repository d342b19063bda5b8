"""Static pages: the console's files, and the note that a 402 links to. None needs a token."""

from functools import cache
from pathlib import Path

from falcon.asgi import Request, Response

from api.codes import refuse
from api.front import Front

_MEDIA_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
    ".png": "image/png",
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; object-src 'none'; base-uri 'none'; "
        "form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}
_STORAGE_LIMIT_HELP = """This space is full

It has reached its storage limit, so it takes no new events. Reading and deleting still work.

Whoever runs this rowgate can make room in the config file, under [spaces.<name>]:

    storage_limit = "10GiB"    raise the limit, or remove the line
    expire_after = "90d"       or let old events expire

and then run `rowgate reload`. Set upgrade_url there to send people to a page of your own.
"""


@cache
def _console_files() -> dict[str, tuple[str, bytes]]:
    """Read them all once, so that no name from a request ever reaches the file system."""
    paths = Path(__file__).with_name("console").glob("*")
    return {
        path.name: (_MEDIA_TYPES[path.suffix], path.read_bytes())
        for path in paths
        if path.suffix in _MEDIA_TYPES
    }


async def console(
    front: Front, request: Request, response: Response, name: str = "index.html"
) -> None:
    if name not in _console_files():
        raise refuse("not_found", what="file")
    response.content_type, response.data = _console_files()[name]
    response.set_headers(_HEADERS)


async def storage_limit_help(front: Front, request: Request, response: Response) -> None:
    response.content_type = "text/plain; charset=utf-8"
    response.text = _STORAGE_LIMIT_HELP
