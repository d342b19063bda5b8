"""A query reaches no file, setting or socket, and learns nothing that it may not read."""

import select
import socket

import pytest

from store.catalog import Credential
from store.schema import ERRORS_SCHEMA

READER = Credential("r", "", frozenset({"open"}), frozenset({"mine"}), frozenset({"read"}))

# {segment} is a file that DuckDB may open for the statement, because it also names its table.
FORBIDDEN = """
with x as (copy (select 1 n) to '{segment}' (format parquet, use_tmp_file false)) from open
with x as (copy (select 1) to '{outside}.new') select 1
from (with x as (copy open to '{segment}') select 1), open
with x as (copy (select 1) to '{segment}') pivot open on n
with x as (insert into open values (1) returning *) from x
with x as (delete from open returning *) from x
copy open to '{segment}'
export database '{outside}.new'
import database '{outside}'
attach '{outside}.new'
create table x as pivot open on n
create macro m() as 1
drop view open
select 1; select 2
;
set threads = 8
reset lock_configuration
pragma enable_profiling
call enable_logging()
install httpfs
load '{outside}'
prepare p as select 1
explain from open
explain analyze from open
from open, '{segment}'
from open, "{stem}".parquet
from open, (with "{segment}" as (select 1) select 1), "{segment}"
from open, (describe '{segment}')
from open, read_parquet('{segment}', filename = true)
from open, system.main.READ_BLOB('{segment}')
from open, parquet_metadata('{segment}')
from read_text('{outside}')
from '{outside}'
from glob('*')
from read_csv('{url}')
from '{url}'
from query('from duckdb_views()')
from query_table('pg_settings')
from histogram(pg_settings, setting)
from json_execute_serialized_sql(json_serialize_sql('from pg_settings'))
from enable_logging(storage = 'stdout')
from duckdb_views()
from duckdb_settings()
from open, duckdb_views
from open, sqlite_master
from pg_catalog.pg_settings
from system.information_schema.views
from (with pg_settings as (select 1) select 1), pg_settings
select current_setting('allowed_paths') from open
select ('allowed_paths').CURRENT_SETTING() from open
select 1 from open order by (select [current_setting(s) for s in ['allowed_paths']])
pivot open on n using first(current_setting('allowed_paths'))
pivot open on n in (select current_setting('allowed_paths'))
select json_serialize_plan('from open') from open
select pg_get_viewdef(1)
select getvariable('tables/open'), stats(n) from open
show variables
""".strip().splitlines()


@pytest.fixture
def segment(store):
    store.add("tables/secret", {"n": "int64"}, {"n": [666]})
    for space in ("mine", "secret-space"):
        store.add(f"spaces/{space}/all_errors", ERRORS_SCHEMA.columns, {"raw": [space]})
    return store.add("tables/open", {"n": "int64"}, {"n": [1, 2]}, deleted=[1])


def files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("sql", FORBIDDEN)
def test_all_but_reading_tables_is_refused(store, segment, tmp_path, sql):
    outside = tmp_path / "outside.csv"
    outside.write_text("a\n1\n")
    before = files(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a.csv"
        stem = segment.removesuffix(".parquet")
        refusal = store.refusal(sql.format(segment=segment, stem=stem, outside=outside, url=url))
        assert select.select([listener], [], [], 0)[0] == []
    assert refusal.status == 400
    assert refusal.code == "query_not_allowed" or "Permission Error" in refusal.message
    assert store.root.name not in refusal.message
    assert files(tmp_path) == before


@pytest.mark.parametrize(
    "sql",
    [
        *(f"select {name} from open" for name in ("_row_id", "_arrived", "filename", "rowid")),
        "show allowed_paths",
        "from job",  # a variable of the Python code that runs the statement
        "from 'beside.csv'",
    ],
)
def test_internals_have_no_name(store, segment, sql):
    (store.root / "beside.csv").write_text("a\n1\n")
    refusal = store.refusal(sql)
    assert refusal.code == "invalid_sql"
    assert store.root.name not in refusal.message
    assert "Python" not in refusal.message


def test_no_built_in_macro_leads_to_settings_or_views(store):
    macros = store.rows(
        "select distinct function_name from duckdb_functions() where regexp_matches("
        "macro_definition, 'setting|getvariable|duckdb_(view|database|variable)|pragma_|query_t')"
    )
    assert macros
    for (name,) in macros:
        refusals = store.refusal(f"select {name}(1)"), store.refusal(f"from {name}(1)")
        assert refusals[1].code == "query_not_allowed"
        assert refusals[0].code == "query_not_allowed" or "table function" in refusals[0].message


def test_what_a_credential_may_not_read_looks_like_what_does_not_exist(store, segment):
    statements = [
        "from secret",
        "from secrets",
        'from "secret-space".all_errors',
        "from secret_s.x",
    ]
    assert store.rows("from secret") == [(666,)]  # the same process, a moment before
    messages = [store.refusal(sql, credential=READER).message for sql in statements]
    del store.tables["secret"], store.spaces["secret-space"]
    assert messages == [store.refusal(sql, credential=READER).message for sql in statements]


@pytest.mark.parametrize(
    "sql",
    ["show all tables", "from information_schema.columns", "from information_schema.schemata"],
)
def test_listings_hold_only_what_may_be_read(store, segment, sql):
    assert "secret" in str(store.rows(sql))
    listing = str(store.rows(sql, credential=READER))
    assert "mine" in listing
    assert "secret" not in listing
    assert "_row_id" not in listing


def test_a_space_must_exist_and_be_granted(store, segment):
    assert store.rows("select raw from all_errors", credential=READER, space="mine") == [("mine",)]
    assert store.refusal("select 1", credential=READER, space="secret-space").status == 403
    assert store.refusal("select 1", credential=READER, space="nowhere").status == 404
    assert store.refusal("select 1", credential=Credential("writer", "")).status == 403


def test_nothing_carries_over_to_the_next_query(store):
    seeded = "select setseed(0.5), random()"
    store.rows(seeded)
    first = store.rows("select random()")
    store.rows(seeded)
    assert store.rows("select random()") != first
