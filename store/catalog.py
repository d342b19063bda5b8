"""The running config, as the writer hands it to the front-ends. It holds no token, only hashes."""

from typing import Literal

from msgspec import Struct

from store.schema import Schema, space_path, table_path

MIB = 1 << 20

Operation = Literal["write", "delete", "replace", "read", "monitor"]


class Rate(Struct, frozen=True):
    count: int
    period_s: int


class Limits(Struct, frozen=True):
    """A credential's limits, with the server's defaults already filled in."""

    body_bytes: int = 64 * MIB
    batch_rows: int = 1_000_000
    rate: Rate | None = None
    new_values: Rate | None = None


class Credential(Struct, frozen=True):
    name: str
    token_sha256: str  # lower-case hex
    tables: frozenset[str] = frozenset()  # "*" is already expanded, here and in `spaces`
    spaces: frozenset[str] = frozenset()
    operations: frozenset[Operation] = frozenset({"write"})
    public: bool = False
    origins: frozenset[str] = frozenset()
    limits: Limits = Limits()


class TableConfig(Struct, frozen=True):
    schema: Schema
    expire_after_s: float | None = None


class SpaceConfig(Struct, frozen=True):
    storage_limit_bytes: int | None = None
    upgrade_url: str | None = None
    expire_after_s: float | None = None


class QueryLimits(Struct, frozen=True):
    timeout_s: float = 30
    memory_bytes: int = 1024 * MIB
    result_bytes: int = 64 * MIB
    concurrency: int = 2  # for each front-end process


class Settings(Struct, frozen=True):
    epoch_interval_s: float = 0.2
    publish_interval_s: float = 10
    write_timeout_s: float = 30
    read_timeout_s: float = 10  # the longest that a client may stay silent inside a request
    purge_after_s: float = 24 * 3600  # the longest that a deleted row stays in a live segment
    retain_files_s: float = 600  # how long a file outlives the last Delta version that names it
    backlog_bytes: int = 256 * MIB  # logged but not yet visible; past it writes get 503
    storage: str | None = None  # "s3://bucket/prefix"; None means the data directory
    open_to_localhost: bool = False
    trusted_proxies: tuple[str, ...] = ()  # networks, as "10.0.0.0/8"
    public_slots: int = 16
    country_database: str | None = None  # an .mmdb file on the front-ends
    limits: Limits = Limits()
    query: QueryLimits = QueryLimits()


class Catalog(Struct, frozen=True):
    settings: Settings = Settings()
    tables: dict[str, TableConfig] = {}
    spaces: dict[str, SpaceConfig] = {}
    credentials: dict[str, Credential] = {}
    # The writer fills these in.
    store_id: str = ""
    hash_seed: int = 0
    version: int = 0  # grows with every start and reload
    spool: str | None = None  # where the writer finds spooled parcels

    def expiries_s(self) -> dict[str, float]:
        """Give `expire_after` by path, for the tables and spaces that have it."""
        tables = {table_path(name): table.expire_after_s for name, table in self.tables.items()}
        spaces = {space_path(name): space.expire_after_s for name, space in self.spaces.items()}
        return {path: age for path, age in (tables | spaces).items() if age is not None}
