"""The bodies of a space's requests, decoded to the rows that the writer stages."""

from api.events.body import EventsBody
from api.events.decode import decode_events
from api.events.review import novelties, only_deletions

__all__ = ["EventsBody", "decode_events", "novelties", "only_deletions"]
