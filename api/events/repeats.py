"""Find the lines that repeat a key inside one object, which the parser passes over in silence.

Every string in a line, key or value, has two unescaped quotes. So a line has more of them than
its parsed event accounts for exactly when the parser dropped a key.
"""

from itertools import repeat

import numpy as np
import pyarrow as pa

from api.events.garbage import Reasons, explain_repeat
from store.event_rows import Indices


def check_repeats(lines: list[bytes], raw: pa.Array, strings: Indices, reasons: Reasons) -> None:
    """`raw` holds the lines again, and `strings` says how many strings each one's event has."""
    expected = 2 * strings
    for line in reasons:
        expected[line] = lines[line].count(b'"')
    offsets = np.frombuffer(raw.buffers()[1], np.int32, len(raw) + 1)
    quotes = np.frombuffer(raw.buffers()[2], np.uint8, offsets[-1]) == ord('"')
    if np.count_nonzero(quotes) == expected.sum():
        return
    surplus = np.add.reduceat(quotes, offsets[:-1], dtype=np.int32) - expected
    suspects = surplus.nonzero()[0]
    texts = map(lines.__getitem__, suspects.tolist())
    # Once the escaped backslashes are gone, a backslash before a quote escapes it.
    texts = map(bytes.replace, texts, repeat(b"\\\\"), repeat(b""))
    escaped = np.fromiter(map(bytes.count, texts, repeat(b'\\"')), np.int64, len(suspects))
    for line in suspects[surplus[suspects] != escaped].tolist():
        reasons[line] = explain_repeat(lines[line])
