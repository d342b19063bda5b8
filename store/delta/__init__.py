"""A Delta Lake log over a table's own Parquet segments, for other engines to read."""

from store.delta.publish import Publication, named_files, prepare

__all__ = ["Publication", "named_files", "prepare"]
