"""The bytes of a segment: encoding rows as Parquet, and joining files without decoding them."""
