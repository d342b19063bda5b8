"""What either reader makes of some lines, before the rules on names, times and nonces."""

import pyarrow as pa
from msgspec import Struct

from api.events.fields import Fields
from api.events.garbage import Reasons
from api.events.values import Values
from store.events.rows import Indices


class Parsed(Struct, frozen=True):
    event_codes: Indices  # for each line, into `event_names`
    event_names: list[str]
    fields: Fields
    times: Values | None  # None if no line has one, like the next two
    nonces: Values | None
    deletions: Values | None
    reasons: Reasons
    line_bytes: Indices
    raw: pa.Array  # see store.events.outline
    outline_codes: Indices  # into `outlines`
    outlines: list[str]  # the first is the empty one
