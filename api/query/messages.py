"""What a front-end and its query process say to each other.

1. The front-end sends the text of a statement, and gets the `Names` that it uses.
2. It sends a `Job` with those of them that the caller may read, and gets a `Result`.

Either answer may be a `Failure`. So the process never hears of a table that the caller may not
read, and needs neither the config nor the keys to a bucket.
"""

from msgspec import Struct

from store.manifest import Table

JSON = "application/json"
NDJSON = "application/x-ndjson"
ARROW = "application/vnd.apache.arrow.stream"

MAIN = "main"  # the SQL schema of names that have no qualifier
ALL_EVENTS = "all_events"


class Statement(Struct, frozen=True, tag=True):
    sql: str


class Names(Struct, frozen=True, tag=True):
    """All in lower case, as DuckDB ignores case even between quotes."""

    tables: frozenset[tuple[str, str]] = frozenset()  # schema and name
    subqueries: frozenset[str] = frozenset()  # defined by WITH
    lists_tables: bool = False


class Relation(Struct, frozen=True):
    """A name in SQL, and the stored tables behind it."""

    schema: str
    name: str
    tables: dict[str, Table]  # by path; exactly one, unless this spans a space's events
    spans_events: bool = False
    outline: bool = False  # there to be listed or suggested: it has columns, and cannot be read


class Job(Struct, frozen=True, tag=True):
    sql: str
    params_json: bytes  # MessagePack has no integers beyond 64 bits
    relations: list[Relation]
    root: str  # the local directory that holds their files
    epoch: int
    media_type: str
    remaining_s: float


class Result(Struct, frozen=True, tag=True):
    """The body of the reply follows, as a message of its own."""

    is_spent: bool  # the process holds so much memory that the next query would go short


class Failure(Struct, frozen=True, tag=True):
    code: str
    message: str
    is_spent: bool
