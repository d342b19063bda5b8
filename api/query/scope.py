"""Which names a caller's statement can see. What is left out here does not exist for DuckDB."""

from collections.abc import Iterator
from difflib import get_close_matches

from msgspec.structs import replace

from api.codes import refuse
from api.query.messages import ALL_EVENTS, MAIN, Names, Relation
from store.catalog import Catalog, Credential
from store.manifest import Manifest, Table
from store.schema import ERRORS_SCHEMA, ERRORS_VIEW, EVENT_VIEW_PREFIX, table_path, view_path

_SUGGESTIONS_MAX = 3
_DUCKDB_SCHEMAS = (MAIN, "information_schema", "pg_catalog")


def check_access(catalog: Catalog, credential: Credential | None, space: str | None) -> None:
    if credential and "read" not in credential.operations:
        raise refuse("forbidden", what="the operation 'read'")
    if space is None:
        return
    if space not in catalog.spaces:
        raise refuse("not_found", what="space")
    if credential and space not in credential.spaces:
        raise refuse("forbidden", what=f"the space {space!r}")


def stored_table(manifest: Manifest, catalog: Catalog, name: str) -> Table:
    return manifest.tables.get(table_path(name)) or Table(catalog.tables[name].schema)


def resolve(
    names: Names,
    manifest: Manifest,
    catalog: Catalog,
    credential: Credential | None,
    space: str | None,
) -> list[Relation]:
    """Give the relations that a statement names, and outlines of those it lists or misspells."""
    schemas = {schema for schema, _ in names.tables}
    visible = {
        (relation.schema.lower(), relation.name.lower()): relation
        for relation in _readable(
            manifest, catalog, credential, space, None if names.lists_tables else schemas
        )
    }
    named = [visible.pop(key) for key in names.tables if key in visible]
    if names.lists_tables:
        return named + [_outline(relation) for relation in visible.values()]
    found = {(relation.schema.lower(), relation.name.lower()) for relation in named}
    unknown = [key for key in names.tables - found if key[1] not in names.subqueries]
    for schema, name in unknown[:_SUGGESTIONS_MAX]:
        siblings = [key[1] for key in visible if key[0] == schema]
        for close in get_close_matches(name[:200], siblings, 1, cutoff=0):
            named.append(_outline(visible.pop((schema, close))))
    return named


def _readable(
    manifest: Manifest,
    catalog: Catalog,
    credential: Credential | None,
    chosen_space: str | None,
    schemas: set[str] | None,
) -> Iterator[Relation]:
    """Yield what may be read. The chosen space comes last, so its views win over tables."""
    for name in catalog.tables:
        if credential is None or name in credential.tables:
            yield Relation(MAIN, name, {table_path(name): stored_table(manifest, catalog, name)})
    for space in catalog.spaces:
        is_wanted = schemas is None or space.lower() in schemas
        is_allowed = credential is None or space in credential.spaces
        if is_wanted and is_allowed and space.lower() not in _DUCKDB_SCHEMAS:
            yield from _views(manifest, space, schema=space)
    if chosen_space is not None:
        yield from _views(manifest, chosen_space, schema=MAIN)


def _views(manifest: Manifest, space: str, schema: str) -> Iterator[Relation]:
    events: dict[str, Table] = {}
    for name, table in ({ERRORS_VIEW: Table(ERRORS_SCHEMA)} | manifest.views(space)).items():
        tables = {view_path(space, name): table}
        yield Relation(schema, name, tables)
        if name.startswith(EVENT_VIEW_PREFIX) and table.segments:
            events |= tables
    yield Relation(schema, ALL_EVENTS, events, spans_events=True)


def _outline(relation: Relation) -> Relation:
    tables = {path: Table(table.schema) for path, table in relation.tables.items()}
    return replace(relation, tables={} if relation.spans_events else tables, outline=True)
