"""What `rowgate up` prints once it is ready: commands that work as they stand."""

import ipaddress
import json
import shlex
from urllib.parse import unquote, urlsplit

from rowgate.listeners import Listeners
from store.catalog import Catalog
from store.deployment import Deployment
from store.logs import redact
from store.queue.keys import Keys

_SAMPLE_VALUES = {
    "string": "test",
    "bool": True,
    "date": "2027-01-04",
    "timestamp": "2027-01-04T09:30:00Z",
}


def greeting(
    catalog: Catalog, deployment: Deployment, listeners: Listeners, ephemeral: bool
) -> str:
    url = listeners.url(listeners.port)
    is_open = catalog.settings.open_to_localhost and _is_loopback(listeners.host)
    lines = [f"rowgate is ready at {url}"]
    if listeners.public_port:
        lines.append(f"The public listener is at {listeners.url(listeners.public_port)}")
    lines.append(f"Data is in {deployment.data_dir}{', and is deleted on exit' * ephemeral}")
    if is_open:
        lines.append("open_to_localhost is on: programs on this machine need no token.")
    elif catalog.settings.open_to_localhost:
        lines.append(f"open_to_localhost is ignored: {listeners.host} is not a loopback address.")
    if not is_open and not catalog.credentials:
        lines.append("Every call is refused until there is a credential: run `rowgate token`.")
    return "\n".join(
        [
            "",
            *lines,
            "",
            "Try it:",
            f"  {_curl(catalog, url, is_open)}",
            "Batches waiting in the queue:",
            f"  {_redis_cli(deployment.redis_url)} LLEN {Keys(deployment.prefix).queue}",
            "",
        ]
    )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _curl(catalog: Catalog, url: str, is_open: bool) -> str:
    # A write is suggested only while trying things out, never against a secured installation.
    if not is_open:
        return f'curl -H "Authorization: Bearer $ROWGATE_TOKEN" {shlex.quote(f"{url}/v1/tables")}'
    if not catalog.tables:
        return shlex.join(["curl", f"{url}/v1/spaces"])
    name, table = next(iter(catalog.tables.items()))
    row = {
        column.name: _SAMPLE_VALUES.get(column.type, 0)
        for column in table.schema.columns
        if column.required
    }
    target = f"{url}/v1/tables/{name}/rows?wait=visible"
    return shlex.join(["curl", "--json", json.dumps([row]), target])


def _redis_cli(redis_url: str) -> str:
    if redact(redis_url) != redis_url:
        return 'redis-cli -u "$REDIS_URL"'
    if redis_url.startswith("unix://"):
        return shlex.join(["redis-cli", "-s", unquote(urlsplit(redis_url).path)])
    return shlex.join(["redis-cli", "-u", redis_url])
