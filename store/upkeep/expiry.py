"""Expiry: a job finds the rows that are too old, and the writer deletes them like any others."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from pyroaring import BitMap64

from store.disk import Disk
from store.manifest import Segment
from store.schema import ARRIVED, IDENTITY, LINE_BYTES, ROW_ID
from store.segment import INTERNAL_FIELDS, as_array, as_bitmap, read_segment
from store.write.change import Change
from store.write.head import Head


class Expired(Struct, frozen=True, tag=True):
    """Row ids, as bitmaps. Only an event with an identity can be deleted while the job runs."""

    anonymous: bytes
    anonymous_bytes: int  # their share of the space's usage
    identified: bytes


def check_interval_s(expire_after_s: float) -> float:
    """Give how often a table is searched, and so by how much a row may outlive its time."""
    return min(max(expire_after_s / 10, 1), 600)


def find_expired(disk: Disk, path: str, segments: tuple[Segment, ...], cutoff_us: int) -> Expired:
    anonymous, identified, anonymous_bytes = BitMap64(), BitMap64(), 0
    for segment in segments:
        for rows in read_segment(disk, path, segment, pa.schema(INTERNAL_FIELDS.values())):
            old = rows.filter(pc.less_equal(rows[ARRIVED], cutoff_us))
            plain = old.filter(old[IDENTITY].is_null())
            anonymous |= as_bitmap(plain[ROW_ID].to_numpy())
            anonymous_bytes += pc.sum(plain[LINE_BYTES], min_count=0).as_py()
            identified |= as_bitmap(old[ROW_ID].filter(old[IDENTITY].is_valid()).to_numpy())
    anonymous.run_optimize()
    return Expired(anonymous.serialize(), anonymous_bytes, identified.serialize())


def stage_expiry(head: Head, path: str, expired: Expired) -> list[Change]:
    """Update the key index, and give the deletion of those rows that are still there."""
    deleted, freed_bytes = BitMap64.deserialize(expired.anonymous), expired.anonymous_bytes
    if identified := BitMap64.deserialize(expired.identified):
        live = head.index.live_entries()
        entries = live[np.isin(head.index.row_ids[live], as_array(identified))]
        freed_bytes += int(head.index.values[entries, 0].sum())
        deleted |= as_bitmap(head.index.remove(entries))
    return [Change(path, deleted=deleted, usage_bytes=-freed_bytes)] if deleted else []
