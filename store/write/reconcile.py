"""Compare a config with what is stored: what has to change, and what may not."""

from msgspec.structs import replace

from store.catalog import Catalog
from store.errors import ConfigError
from store.schema import Schema, owner_path, space_path, table_path
from store.write.change import Change
from store.write.stage import open_space
from store.write.state import State


def configured_paths(config: Catalog) -> set[str]:
    return {*map(table_path, config.tables), *map(space_path, config.spaces)}


def schema_changes(state: State, config: Catalog) -> list[Change]:
    """Give the changes that make the stored tables fit the config, or raise ConfigError."""
    stored = {owner_path(path).lower(): owner_path(path) for path in state.heads}
    for path in configured_paths(config):
        if (twin := stored.get(path.lower(), path)) != path:
            raise ConfigError(f"{path} differs only in case from the stored {twin}; use that name")

    changes = []
    for name, table in config.tables.items():
        head = state.heads.get(table_path(name))
        if head and head.live_count and not table.schema.accepts(head.schema):
            reason = _difference(head.schema, table.schema)
            raise ConfigError(
                f"tables.{name} holds data, so {reason}. It can gain optional columns and make "
                "columns optional; for anything else, declare a new table"
            )
        if head is None or head.schema != table.schema:
            changes.append(Change(table_path(name), table.schema))
    for name in config.spaces:
        changes += open_space(state, space_path(name))
    return changes


def _difference(old: Schema, new: Schema) -> str:
    if old.key != new.key:
        return f"its key cannot change from {list(old.key)} to {list(new.key)}"
    added = {column.name: column for column in new.columns}
    for before in old.columns:
        after = added.pop(before.name, None)
        if after is None:
            return f'column "{before.name}" cannot be removed or renamed'
        if after.type != before.type:
            return f'column "{before.name}" cannot change from {before.type} to {after.type}'
        if after.required > before.required:
            return f'column "{before.name}" cannot become required'
    required = next(column for column in added.values() if column.required)
    return f'the new column "{required.name}" must be optional ("{required.type}?")'


def harmful_expiries(
    state: State, config: Catalog, in_force_s: dict[str, float], now_us: int
) -> list[str]:
    """Name the tables and spaces whose new or shorter `expire_after` would delete stored rows."""
    cutoffs_us = {
        owner: now_us - age_s * 1e6
        for owner, age_s in config.expiries_s().items()
        if age_s < in_force_s.get(owner, float("inf"))
    }
    arrivals = [
        *((path, s.oldest_us) for path, t in state.manifest.tables.items() for s in t.segments),
        *((path, us) for path, p in state.backlog.tables.items() for us in p.arrivals_us),
    ]
    return sorted(
        {owner for path, us in arrivals if us <= cutoffs_us.get(owner := owner_path(path), -1)}
    )


def with_expiries(config: Catalog, ages_s: dict[str, float | None]) -> Catalog:
    """Give the config with some `expire_after` settings replaced, by path."""
    tables = {
        name: replace(table, expire_after_s=ages_s.get(table_path(name), table.expire_after_s))
        for name, table in config.tables.items()
    }
    spaces = {
        name: replace(space, expire_after_s=ages_s.get(space_path(name), space.expire_after_s))
        for name, space in config.spaces.items()
    }
    return replace(config, tables=tables, spaces=spaces)
