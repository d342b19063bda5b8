"""Send rows or events over HTTP; query them as Parquet tables."""
