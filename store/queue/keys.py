"""The names of all Redis keys and channels.

The disk is the truth. Apart from queued fire-and-forget events, nothing here needs to outlive
Redis, so the scripts keep most writes out of its append-only file and spare it an fsync.
"""

SLOTS = 64
QUEUE_BYTES = 512 << 20


class Keys:
    def __init__(self, prefix: str = "rowgate") -> None:
        self.prefix = prefix

        # Front-ends to the writer. One script adds a parcel and its tickets, and another removes
        # them. A ticket is "<origin>:<sequence>:<index>:<bytes>:<flags>":
        #   origin    hex id of one push connection, new after every reconnect
        #   sequence  number of the parcel's push, rising within an origin
        #   index     of the request in its parcel
        #   bytes     the request's share of the parcel's size
        #   flags     "d" if pushed into the append-only file, "p" if public; both or neither
        self.queue = f"{prefix}:queue"  # list of tickets, one for each request
        self.parcels = f"{prefix}:parcels"  # hash: "<origin>:<sequence>" to a Parcel, or its note
        self.idle = f"{prefix}:idle"  # the name of the writer's last turn, if it found no ticket
        self.wake = f"{prefix}:wake"  # channel: the writer has something to read

        # Among the front-ends.
        self.counts = f"{prefix}:counts"  # hash: replies by listener and status
        self.limits = f"{prefix}:limits:"  # then rate:, new_values: or seen:, and a credential

        # Workers and commands to the writer.
        self.proposals = f"{prefix}:proposals"  # list
        self.commands = f"{prefix}:commands"  # list
        self.jobs = f"{prefix}-upkeep".replace(":", "-")  # name of the RQ queue

        # The writer to front-ends. It puts all of these back after a flush or a restart.
        self.store = f"{prefix}:store"  # "<store id>:<writer id>" of the namespace's owner
        self.mirror = f"{prefix}:mirror"  # changes when Redis has lost data, queued parcels too
        self.catalog = f"{prefix}:catalog"  # Catalog (JSON)
        self.catalog_version = f"{prefix}:catalog_version"
        self.epoch = f"{prefix}:epoch"
        self.usage = f"{prefix}:usage"  # hash: "spaces/<name>" to bytes, if it has a storage limit
        self.closed = f"{prefix}:closed"  # while set, pushes get 503; the value says why
        self.writer = f"{prefix}:writer"  # WriterStatus (JSON); expires when the writer is silent
        self.signed_off = f"{prefix}:signed_off"  # set while the last writer's stop was clean
        self.news = f"{prefix}:news"  # channel: epoch, catalog or mirror changed; read them again

    def replies(self, origin: str) -> str:
        """Name the channel that carries an origin's replies, each message a list (msgpack)."""
        return f"{self.prefix}:replies:{origin}"

    def lease(self, job_id: str) -> str:
        """Name the key that a worker keeps alive while it runs a job."""
        return f"{self.prefix}:lease:{job_id}"

    def answer(self, command_id: str) -> str:
        """Name the list that receives the writer's answer to a command."""
        return f"{self.prefix}:answer:{command_id}"
