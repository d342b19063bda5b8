"""Read a statement's parsed tree: refuse all but reading, and collect the names that it uses.

DuckDB's settings cannot do this. It must be allowed the segments' paths, and whoever may read a
path may also overwrite it, with a COPY inside a WITH that is still typed as a SELECT.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import duckdb
import msgspec

from api.query.codes import refuse
from api.query.messages import MAIN, Names, Relation
from api.refusal import Refusal

_QUERY_NODES = {"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE"}
_TABLE_FUNCTIONS = {
    *("generate_series", "range", "repeat", "repeat_row", "unnest", "json_each", "json_tree"),
    *("duckdb_functions", "duckdb_keywords", "pg_timezone_names", "test_all_types"),
}
# These show settings, plans, the text of views or figures on deleted rows, or write to a log.
_REFUSED_FUNCTIONS = {
    *("current_setting", "getvariable", "get_block_size", "json_serialize_plan"),
    *("pg_get_viewdef", "stats", "write_log"),
    # These take DuckDB's own structures from the caller, unchecked.
    *("combine", "combine_aggr", "finalize", "json_deserialize_sql", "to_aggregate_state"),
}
_LISTINGS = {"tables", "columns", "schemata"}  # in information_schema
_PATH_CHARACTER = re.compile(r"[/\\]")
_WORD = re.compile(rb"\w+|.", re.DOTALL)
_AFTER_PIVOT_COLUMNS = {
    *(b"using", b"group", b"order", b"limit", b"offset", b"union", b"except", b"intersect"),
    *(b")", b";"),
}


class Inspector:
    """Parses statements, and never runs one."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection
        self._last = Names()
        views = "select view_name from duckdb_views() where schema_name <> 'information_schema'"
        self._system_views = {name for (name,) in connection.execute(views).fetchall()}

    def names(self, sql: str) -> Names:
        """Raise Refusal, or DuckDB's own error, unless this is one statement that only reads."""
        tables, subqueries, lists_tables = set(), set(), False
        for node in _nodes(self._tree(sql)):
            kind = node.get("type")
            function = node.get("function_name", "").lower()
            if function in _REFUSED_FUNCTIONS or function.startswith("__internal"):
                raise _refused(f"the function {function} is not available")
            if "cte_map" in node:
                subqueries |= {cte["key"].lower() for cte in node["cte_map"].get("map", ())}
            if not isinstance(kind, str):
                continue
            if kind.endswith("_NODE") and kind not in _QUERY_NODES:
                raise _refused("WITH may hold nothing but SELECT")
            if kind == "TABLE_FUNCTION":
                name = node["function"].get("function_name", "")
                if name.lower() not in _TABLE_FUNCTIONS:
                    raise _refused(f"the table function {name} is not available")
            elif kind == "SHOW_REF" and node["show_type"] in ("SHOW_SPECIAL", "SHOW_FROM"):
                if "variables" in node.get("table_name", "").lower():
                    raise _refused("SHOW VARIABLES is not available")
                lists_tables = True
            elif kind == "BASE_TABLE" or (kind == "SHOW_REF" and "query" not in node):
                schema, name = self._table_name(node["qualified_name"]["path"])
                tables.add((schema, name))
                lists_tables |= schema == "information_schema"
        self._last = Names(frozenset(tables), frozenset(subqueries), lists_tables)
        return self._last

    def check_bound(self, relations: list[Relation]) -> None:
        """Refuse DuckDB's own views in the last statement, unless tables so named hide them."""
        bound = {relation.name.lower() for relation in relations if relation.schema == MAIN}
        for name in {name for _, name in self._last.tables} & self._system_views - bound:
            raise _unavailable(name)

    def _tree(self, sql: str) -> Any:
        statements = self._connection.extract_statements(sql)
        if len(statements) != 1:
            raise _refused(f"this text holds {len(statements)} statements")
        if statements[0].type == duckdb.StatementType.MULTI:
            sql = _with_pivot_values(sql)
        serialize = "select json_serialize_sql(?, skip_null := true, skip_empty := true)"
        tree = msgspec.json.decode(self._connection.execute(serialize, [sql]).fetchall()[0][0])
        if tree["error"]:
            kinds = "SELECT, PIVOT without a subquery after IN, DESCRIBE, SUMMARIZE or SHOW TABLES"
            raise _refused(f"use {kinds}")
        return tree

    def _table_name(self, path: list[str]) -> tuple[str, str]:
        *qualifiers, name = (part.lower() for part in path)
        # DuckDB reads a file if it finds no table of that name, and all segments are in folders.
        if any(map(_PATH_CHARACTER.search, path)):
            raise _refused("files are not available")
        schema = qualifiers[-1] if qualifiers and qualifiers[-1] not in ("", "memory") else MAIN
        is_listing = "information_schema" in qualifiers
        if (is_listing and name not in _LISTINGS) or (qualifiers and name in self._system_views):
            raise _unavailable(name)
        return schema, name


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    pending = [tree]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            yield value
            pending.extend(value.values())
        elif isinstance(value, list):
            pending.extend(value)


def _with_pivot_values(sql: str) -> str:
    """Turn each column of a PIVOT that has no IN into `(column) IN (NULL)`, and nothing else.

    DuckDB gives no tree for a PIVOT that finds its own values. This text has one, with all the
    tables and functions of the original. If a column is missed, there is no tree, and no query.
    """
    text = f"{sql}\n".encode()  # so that it does not end inside a comment
    words = [
        (start, match[0].lower())
        for start, kind in duckdb.tokenize(sql)
        if kind != duckdb.token_type.comment and (match := _WORD.match(text, start))
    ]
    states = [""]  # for each open bracket: which part of a PIVOT this is, if any
    column_starts: dict[int, int] = {}  # by depth of brackets
    additions: dict[int, bytes] = {}  # by offset
    for start, word in [*words, (len(text), b";")]:
        ends_columns = word in _AFTER_PIVOT_COLUMNS
        if states[-1] in ("column", "listed") and (ends_columns or word == b","):
            if states[-1] == "column":
                additions |= {column_starts[len(states)]: b" (", start: b") IN (NULL) "}
            states[-1] = "" if ends_columns else "column"
            column_starts[len(states)] = start + len(word)
        if word in (b"(", b"[", b"{"):
            states.append("")
        elif word in (b")", b"]", b"}") and len(states) > 1:
            states.pop()
        elif word in (b"pivot", b"pivot_wider"):
            states[-1] = "source"
        elif word == b"join" and states[-1] == "source":
            states[-1] = "join"
        elif word in (b"on", b"using") and states[-1] == "join":
            states[-1] = "source"
        elif word == b"on" and states[-1] == "source":
            states[-1], column_starts[len(states)] = "column", start + len(word)
        elif word == b"in" and states[-1] == "column":
            states[-1] = "listed"
    cuts = pairwise([0, *sorted(additions), len(text)])
    return b"".join(additions.get(start, b"") + text[start:end] for start, end in cuts).decode()


def _unavailable(view: str) -> Refusal:
    return _refused(f"{view} is not available; try SHOW TABLES or DESCRIBE")


def _refused(problem: str) -> Refusal:
    return refuse("query_not_allowed", problem=problem)
