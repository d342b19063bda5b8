"""Every setting of the config file. Both the reader and the reference page are driven from here.

Defaults stand in `store.catalog`, beside the fields that these settings fill.
"""

from typing import get_args

from msgspec import Struct

from store.catalog import MIB, Operation
from store.config import values
from store.config.values import Kind, duration, integer, size
from store.queue.keys import SLOTS

FILE_BYTES_MAX = 8 * MIB
NAME_CHARACTERS_MAX = 128
NAMES_MAX = 1000  # of tables, of spaces, of credentials, and of columns in one table
PUBLIC_BODY_BYTES = MIB


class Option(Struct, frozen=True):
    field: str
    kind: Kind
    meaning: str


_NAMES = values.list_of('a list of names, such as ["a", "b"]', values.name)
_AGE = duration("1ms", "36500d")

SERVER = {
    "epoch_interval": Option(
        "epoch_interval_s", duration("1ms", "1h"), "How soon an acknowledged write is visible."
    ),
    "publish_interval": Option(
        "publish_interval_s", duration("10ms", "1d"), "How far the Delta tables may lag behind."
    ),
    "write_timeout": Option(
        "write_timeout_s", duration("10ms", "1h"), "How long a write waits for the writer (504)."
    ),
    "read_timeout": Option(
        "read_timeout_s", duration("10ms", "1h"), "How long a client may be silent in a request."
    ),
    "purge_after": Option(
        "purge_after_s",
        duration("0s", "365d"),
        "How long a deleted or replaced row may stay inside a live Parquet file.",
    ),
    "retain_files": Option(
        "retain_files_s",
        duration("0s", "365d"),
        "How long a file outlives the last Delta version that names it.",
    ),
    "backlog": Option(
        "backlog_bytes",
        size("1KiB", "64GiB"),
        "How much may be logged but not yet visible before writes get 503.",
    ),
    "storage": Option(
        "storage", values.BUCKET, "Keeps the tables in a bucket in place of the data directory."
    ),
    "open_to_localhost": Option(
        "open_to_localhost",
        values.BOOLEAN,
        "Lets this machine call without a token. Cannot be combined with credentials.",
    ),
    "trusted_proxies": Option(
        "trusted_proxies",
        values.list_of('a list of addresses or networks, such as ["10.0.0.0/8"]', values.network),
        "Peers whose `X-Forwarded-For` is believed.",
    ),
    "public_slots": Option(
        "public_slots",
        integer(1, SLOTS),
        "How many slots of the queue all public credentials may hold together.",
    ),
    "country_database": Option(
        "country_database",
        values.text("the path of an .mmdb file"),
        "Replaces the built-in country data. A relative path starts at the config file.",
    ),
}

LIMITS = {
    "body": Option(
        "body_bytes", size("1B", "256MiB"), "Bytes in one request, as sent and as decoded (413)."
    ),
    "batch_rows": Option(
        "batch_rows", integer(1, 100_000_000), "Rows or lines in one request (413)."
    ),
    "rate": Option("rate", values.RATE, "Rows or lines, over all front-ends together (429)."),
    "new_values": Option(
        "new_values", values.RATE, "Strings, event names and field names not sent before (429)."
    ),
}

QUERY = {
    "timeout": Option("timeout_s", duration("10ms", "1h"), "How long one query may run."),
    "memory": Option("memory_bytes", size("16MiB", "1TiB"), "Memory for one query."),
    "result": Option("result_bytes", size("1B", "2GiB"), "The size of one result."),
    "concurrency": Option(
        "concurrency", integer(1, 64), "Queries that one front-end process runs at once."
    ),
}

TABLE = {
    "columns": Option("columns", values.SECTION, 'Required. One `name = "type"` for each column.'),
    "key": Option(
        "key", _NAMES, "The columns that identify a row. With a key: upsert. Without: append."
    ),
    "expire_after": Option(
        "expire_after_s", _AGE, "Deletes rows this long after they arrived. Append tables only."
    ),
}

SPACE = {
    "storage_limit": Option(
        "storage_limit_bytes", size("0B", "1024TiB"), "Bytes of lines that the space holds (402)."
    ),
    "upgrade_url": Option(
        "upgrade_url",
        values.text("an http:// or https:// URL", r"https?://[^\x00-\x20]+"),
        "The `upgradeUrl` of a 402.",
    ),
    "expire_after": Option("expire_after_s", _AGE, "Deletes events this long after they arrived."),
}

CREDENTIAL = {
    "token_sha256": Option(
        "token_sha256", values.TOKEN_HASH, "The token's SHA-256, from `rowgate token`."
    ),
    "token_env": Option(
        "token_env", values.VARIABLE, "In place of the hash: where the writer finds the token."
    ),
    "tables": Option("tables", _NAMES, 'The tables it may use; `["*"]` is all of them.'),
    "spaces": Option("spaces", _NAMES, 'The spaces it may use; `["*"]` is all of them.'),
    "operations": Option(
        "operations",
        values.list_of('a list such as ["write", "read"]', values.one_of(get_args(Operation))),
        "Any of `write`, `delete`, `replace`, `read` and `monitor`.",
    ),
    "public": Option(
        "public",
        values.BOOLEAN,
        "For a token inside a web page. It works on the public port alone, and only appends.",
    ),
    "origins": Option(
        "origins",
        values.list_of('a list of origins, such as ["https://shop.example.com"]', values.origin),
        "The only pages that may use a public credential. Left out: any.",
    ),
    "limits": Option("limits", values.SECTION, "Overrides settings of `[limits]`."),
}

# The file's top level: the server's settings, and the sections that hold the rest.
FILE = SERVER | {
    name: Option(name, values.SECTION, "")
    for name in ("limits", "query", "tables", "spaces", "credentials")
}
