"""pyarrow and DuckDB load pandas if it is installed: most of a second, for nothing that we use."""

import sys


class _Absent:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def hide_pandas() -> None:
    """Make this process, and those forked from it, behave as if pandas were not installed."""
    sys.meta_path.insert(0, _Absent())
