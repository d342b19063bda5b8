"""Plain HTTP requests: one connection each, never retried."""

import json as jsonlib
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException, HTTPMessage
from urllib.parse import urlencode, urlsplit

from tests.harness.processes import PATIENCE_S


@dataclass(frozen=True)
class Reply:
    status: int
    headers: HTTPMessage  # any letter case; None for a missing one
    body: bytes

    @property
    def json(self):
        return jsonlib.loads(self.body)

    @property
    def text(self):
        return self.body.decode()


class Http:
    """Requests to one listener. Set `token` to send it with every request."""

    def __init__(self, url, token=None):
        self.url, self.token = url, token

    def request(
        self,
        method,
        path,
        body=None,
        *,
        json=None,
        headers=None,
        params=None,
        token=...,
        key=None,
        timeout_s=PATIENCE_S,
    ):
        """Send `body` (bytes, text, or an iterator for a chunked body) or `json`.

        `key` is the Idempotency-Key. `token=None` sends no token.
        """
        token = self.token if token is ... else token
        sent = {}
        if json is not None:
            body, sent["content-type"] = jsonlib.dumps(json), "application/json"
        if token is not None:
            sent["authorization"] = f"Bearer {token}"
        if key is not None:
            sent["idempotency-key"] = key
        sent |= {name.lower(): value for name, value in (headers or {}).items()}
        if params:
            path += ("&" if "?" in path else "?") + urlencode(params)
        with closing(HTTPConnection(urlsplit(self.url).netloc, timeout=timeout_s)) as connection:
            connection.request(method, path, body.encode() if isinstance(body, str) else body, sent)
            with connection.getresponse() as response:
                return Reply(response.status, response.headers, response.read())

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, body=None, **options):
        return self.request("POST", path, body, **options)

    def put(self, path, body=None, **options):
        return self.request("PUT", path, body, **options)

    def delete(self, path, body=None, **options):
        return self.request("DELETE", path, body, **options)

    def write(self, table, rows, method="POST", visible=True, **options):
        """Send rows as a JSON array and, unless told otherwise, wait until they are visible."""
        path = f"/v1/tables/{table}/rows{'?wait=visible' * visible}"
        return self.request(method, path, json=rows, **options)

    def send_events(self, space, events, visible=True, **options):
        """Send a list of events, or a ready-made body."""
        body = "\n".join(map(jsonlib.dumps, events)) if isinstance(events, list) else events
        path = f"/v1/Spaces/AppendRecords?spaceName={space}{'&wait=visible' * visible}"
        return self.post(path, body, **options)

    def sql(self, sql, space=None, params=None, **options):
        """Give the rows of a query that must succeed."""
        query = {"sql": sql, "space": space, "params": params}
        query = {name: value for name, value in query.items() if value is not None}
        reply = self.post("/v1/query", json=query, **options)
        assert reply.status == 200, reply.text
        return reply.json["rows"]

    def ready(self):
        try:
            return self.get("/readyz", timeout_s=5).status == 200
        except (OSError, HTTPException):
            return False
