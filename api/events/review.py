"""What the limits need to know about one request's decoded lines."""

import pyarrow as pa
import pyarrow.compute as pc

from store.events.rows import DELETE, TRACKED, owners, unwrap_lists


def only_deletions(rows: pa.Table) -> bool:
    """Tell whether there are lines, and none of them can add to what a space holds."""
    return rows.num_rows > 0 and bool((rows["action"].to_numpy() == DELETE).all())


def novelties(rows: pa.Table) -> set[bytes]:
    """Give the event names, field names and string values that the lines would store.

    They are spelled `event`, `event.field` and `event.field=value`. Nonces are keys, and tracked
    fields are not the sender's doing, so neither is among them.
    """
    found: set[bytes] = set()
    for lines in rows.to_batches():
        events = lines["event"].dictionary_decode()
        lengths, items = unwrap_lists(lines["fields"])
        names = items.field("name").dictionary_decode()
        sent = items.field("source").to_numpy() != TRACKED
        fields = pc.binary_join_element_wise(events.take(owners(lengths)), names, ".").filter(sent)
        values = pc.binary_join_element_wise(fields, items.field("text").filter(sent), "=")
        for texts in (events.filter(lines["action"].to_numpy() < DELETE), fields, values):
            found.update(texts.unique().drop_null().view(pa.binary()).to_pylist())
    return found
