"""Find the lines that repeat a key inside one object, which the parser passes over in silence.

Every string in a line, key or value, has two unescaped quotes. So a line has more of them than
its parsed event accounts for exactly when the parser dropped a key.
"""

import numpy as np

from api.events.garbage import Reasons, explain_repeat
from store.events.rows import Indices


def check_repeats(
    lines: list[bytes], text: bytes, offsets: Indices, strings: Indices, reasons: Reasons
) -> None:
    """`text` is the lines joined, and `strings` says how many strings each line's event has."""
    if b"\\" in text:
        # With the escaped backslashes blanked, a backslash before a quote escapes it.
        codes = np.frombuffer(text.replace(b"\\\\", b"  "), np.uint8)
        quotes = codes == ord('"')
        quotes[1:] &= codes[:-1] != ord("\\")
    else:
        quotes = np.frombuffer(text, np.uint8) == ord('"')
    if not reasons and np.count_nonzero(quotes) == 2 * strings.sum():
        return
    counts = np.add.reduceat(quotes, offsets[:-1], dtype=np.int32)
    for line in (counts != 2 * strings).nonzero()[0].tolist():
        if line not in reasons:
            reasons[line] = explain_repeat(lines[line])
