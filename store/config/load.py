"""Read the config file into a Catalog. Every error names the setting, and what to write there."""

import hashlib
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from store.catalog import (
    Catalog,
    Credential,
    Limits,
    QueryLimits,
    Settings,
    SpaceConfig,
    TableConfig,
)
from store.config import options
from store.config.values import COLUMN_TYPE, SECTION, Kind, Unfit, quote, suggest
from store.errors import ConfigError
from store.schema import Column, Schema

Section = dict[str, Any]


def load_config(path: Path) -> Catalog:
    """Read and check a config file, with the variables that it names. Raise ConfigError."""
    try:
        return _catalog(_read_toml(path), path.absolute().parent)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def _read_toml(path: Path) -> Section:
    try:
        with path.open("rb") as file:
            data = file.read(options.FILE_BYTES_MAX + 1)
        if len(data) > options.FILE_BYTES_MAX:
            raise ConfigError(f"is larger than {options.FILE_BYTES_MAX >> 20} MiB")
        return tomllib.loads(data.decode("utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"{error.strerror}; name the config file with --config") from None
    except UnicodeDecodeError:
        raise ConfigError("is not UTF-8; save it in that encoding") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"is not valid TOML: {error}") from None


def _catalog(document: Section, directory: Path) -> Catalog:
    fields = _fields("", document, options.FILE)
    tables = {
        name: _table(f"tables.{name}", section)
        for name, section in _named("tables", fields.pop("tables", {})).items()
    }
    spaces = {
        name: SpaceConfig(**_fields(f"spaces.{name}", section, options.SPACE))
        for name, section in _named("spaces", fields.pop("spaces", {}), hyphens=True).items()
    }
    credential_sections = _named("credentials", fields.pop("credentials", {}), hyphens=True)
    fields["limits"] = Limits(**_fields("limits", fields.get("limits", {}), options.LIMITS))
    fields["query"] = QueryLimits(**_fields("query", fields.get("query", {}), options.QUERY))
    if "country_database" in fields:
        fields["country_database"] = str(directory / fields["country_database"])
    catalog = Catalog(Settings(**fields), tables, spaces)

    if credential_sections and catalog.settings.open_to_localhost:
        raise ConfigError(
            "open_to_localhost: cannot be combined with credentials; remove that line"
        )
    by_token: dict[str, Credential] = {}
    for name, section in credential_sections.items():
        credential = _credential(name, section, catalog)
        if (first := by_token.setdefault(credential.token_sha256, credential)) is not credential:
            raise ConfigError(
                f"credentials.{name}: has the same token as credentials.{first.name}; "
                "make another with `rowgate token`"
            )
    return replace(catalog, credentials={each.name: each for each in by_token.values()})


def _value(where: str, value: object, kind: Kind) -> Any:
    try:
        return kind.parse(value)
    except Unfit as unfit:
        explanation = str(unfit) or f"expected {kind.expects}, got {quote(value)}"
        raise ConfigError(f"{where}: {explanation}") from None


def _fields(where: str, section: object, known: Mapping[str, options.Option]) -> Section:
    """Parse a section's settings, and give them under the names of the catalog's fields."""
    fields = {}
    for name, value in _value(where, section, SECTION).items():
        setting = f"{where}.{quote(name)[1:-1]}".removeprefix(".")
        if name not in known:
            advice = suggest(name, known)
            if name in options.SERVER:
                advice = "move it to the top of the file, above the first [section]"
            raise ConfigError(f"{setting}: unknown setting; {advice}")
        fields[known[name].field] = _value(setting, value, known[name].kind)
    return fields


def _named(where: str, section: Section, hyphens: bool = False) -> Section:
    """Check the names that a section declares."""
    if len(section) > options.NAMES_MAX:
        raise ConfigError(f"{where}: has {len(section)} entries; the most is {options.NAMES_MAX}")
    pattern = "[A-Za-z][A-Za-z0-9_-]*" if hyphens else "[A-Za-z][A-Za-z0-9_]*"
    by_lower_case: dict[str, str] = {}
    for name in section:
        if not re.fullmatch(pattern, name) or len(name) > options.NAME_CHARACTERS_MAX:
            raise ConfigError(
                f"{where}: {quote(name)} is not a valid name; start with a letter, and use up to "
                f"{options.NAME_CHARACTERS_MAX} letters, digits{', hyphens' * hyphens} "
                "and underscores"
            )
        if (first := by_lower_case.setdefault(name.lower(), name)) != name:
            raise ConfigError(f'{where}: "{first}" and "{name}" differ only in case; rename one')
    return section


def _table(where: str, section: object) -> TableConfig:
    fields = _fields(where, section, options.TABLE)
    columns = {
        name: Column(name, *_value(f"{where}.columns.{name}", spelled, COLUMN_TYPE))
        for name, spelled in _named(f"{where}.columns", fields.pop("columns", {})).items()
    }
    if not columns:
        raise ConfigError(f'{where}: has no columns; add [{where}.columns] with name = "type"')
    key = fields.pop("key", None)
    if key is not None:
        if not key or len(set(key)) < len(key):
            raise ConfigError(
                f"{where}.key: name one or more columns, each once; an append table has no key"
            )
        for name in key:
            if name not in columns:
                raise ConfigError(f"{where}.key: no column {quote(name)}; {suggest(name, columns)}")
            if not columns[name].required:
                raise ConfigError(f'{where}.key: "{name}" may not be optional; remove its "?"')
        if "expire_after_s" in fields:
            raise ConfigError(
                f"{where}.expire_after: only append tables expire; remove this or the key"
            )
    return TableConfig(Schema(tuple(columns.values()), key or ()), **fields)


def _credential(name: str, section: object, catalog: Catalog) -> Credential:
    where = f"credentials.{name}"
    fields = _fields(where, section, options.CREDENTIAL)
    public = fields.get("public", False)
    operations = frozenset(fields.get("operations", ["write"]))
    tables, limits = set(catalog.tables), catalog.settings.limits
    if public:
        upsert_tables = {table for table in tables if catalog.tables[table].schema.key}
        if named := upsert_tables.intersection(fields.get("tables", ())):
            raise ConfigError(
                f'{where}.tables: "{min(named)}" is an upsert table, in which a public credential '
                "could overwrite rows; name append tables only"
            )
        if operations != {"write"}:
            raise ConfigError(f"{where}.operations: a public credential may only write; remove it")
        tables -= upsert_tables
        limits = replace(limits, body_bytes=min(limits.body_bytes, options.PUBLIC_BODY_BYTES))
    elif "origins" in fields:
        raise ConfigError(f"{where}.origins: only public credentials have it; add public = true")
    own_limits = _fields(f"{where}.limits", fields.get("limits", {}), options.LIMITS)
    return Credential(
        name=name,
        token_sha256=_token_hash(where, fields),
        tables=_granted(f"{where}.tables", fields.get("tables", ()), tables),
        spaces=_granted(f"{where}.spaces", fields.get("spaces", ()), set(catalog.spaces)),
        operations=operations,
        public=public,
        origins=frozenset(fields.get("origins", ())),
        limits=replace(limits, **own_limits),
    )


def _granted(where: str, names: tuple[str, ...], declared: set[str]) -> frozenset[str]:
    for name in names:
        if name != "*" and name not in declared:
            advice = suggest(name, sorted(declared))
            raise ConfigError(f"{where}: {quote(name)} is not in this file; {advice}")
    return frozenset(declared if "*" in names else names)


def _token_hash(where: str, fields: Section) -> str:
    if ("token_sha256" in fields) == ("token_env" in fields):
        raise ConfigError(
            f"{where}: needs either token_sha256 or token_env; `rowgate token` makes a token"
        )
    if variable := fields.get("token_env"):
        token = os.environ.get(variable, "").strip()  # secret files tend to end in a newline
        if not token:
            raise ConfigError(
                f"{where}.token_env: {variable} is unset or empty; set it for the writer"
            )
        if not re.fullmatch("[!-~]+", token):
            raise ConfigError(
                f"{where}.token_env: {variable} must hold visible ASCII characters, without spaces"
            )
        return hash_token(token)
    digest: str = fields["token_sha256"].lower()
    if digest == hash_token(""):
        raise ConfigError(f"{where}.token_sha256: is the hash of no token; use `rowgate token`")
    return digest
