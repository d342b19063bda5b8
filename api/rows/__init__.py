"""Bodies of the tables door, turned into checked and hashed Arrow rows."""

from api.rows.body import MEDIA_TYPES, RowsBody
from api.rows.decode import decode_rows

__all__ = ["MEDIA_TYPES", "RowsBody", "decode_rows"]
