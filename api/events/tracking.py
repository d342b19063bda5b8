"""The fields that the server adds to events on request: the client's address and its country."""

from functools import lru_cache
from ipaddress import IPv6Address, ip_address
from typing import Any

from api.codes import refuse
from api.events.body import EventsBody


def tracked_fields(body: EventsBody) -> dict[str, str | None]:
    """Raise Refusal if the operator's country database cannot be read."""
    fields: dict[str, str | None] = {}
    if body.track_ip or body.track_country:
        address = _plain_address(body.ip)
        if body.track_ip:
            fields["ip"] = address
        if body.track_country:
            fields["country"] = _country(address, body.country_database) if address else None
    return fields


def _plain_address(text: str | None) -> str | None:
    """Spell an address one way. A dual-stack listener shows IPv4 clients as `::ffff:a.b.c.d`."""
    try:
        address = ip_address((text or "").partition("%")[0])
    except ValueError:
        return None
    return str(address.ipv4_mapped or address if isinstance(address, IPv6Address) else address)


def _country(address: str, database: str | None) -> str | None:
    # Imported here, so that only servers that track countries load the data.
    if database is None:
        import iptocc

        return iptocc.country_code(address)
    import maxminddb

    try:
        record = _open_database(database).get(address)
    except (OSError, maxminddb.InvalidDatabaseError) as error:
        problem = "this front-end cannot read the file that country_database names"
        raise refuse("not_ready", 30, problem=problem) from error
    except ValueError:  # an IPv6 address, and a database of IPv4 only
        return None
    return _country_code(record)


@lru_cache(maxsize=1)
def _open_database(path: str) -> Any:
    import maxminddb

    # Read whole: a mapped file that the operator overwrites would crash the process.
    try:
        return maxminddb.open_database(path, maxminddb.MODE_MEMORY)
    except ValueError as error:
        raise maxminddb.InvalidDatabaseError(str(error)) from error


def _country_code(record: object) -> str | None:
    """Take the code from MaxMind's and DB-IP's nested records, or from a flat `country_code`."""
    match record:
        case (
            {"country": {"iso_code": str(code)}}
            | {"registered_country": {"iso_code": str(code)}}
            | {"country_code": str(code)}
        ):
            return code
    return None
