"""Reading rows: SQL and previews. DuckDB is imported only by the child processes that run SQL."""

from api.query.queries import Queries

__all__ = ["Queries"]
