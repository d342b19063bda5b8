"""Who is calling, and what they may do. Everything here needs only a request's headers."""

from functools import lru_cache
from hashlib import sha256
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import get_args

from falcon.asgi import Request

from api.codes import refuse
from store.catalog import Catalog, Credential, Operation

LOCAL = ""  # the name of the caller whom open_to_localhost lets in

_FORWARDING = (
    b"forwarded",
    b"x-forwarded",
    b"x-real-ip",
    b"via",
    b"cf-connecting-ip",
    b"true-client-ip",
    b"x-client-ip",
)


class Access:
    """The rules of one catalog. A request keeps the one it started with."""

    def __init__(self, catalog: Catalog, bound_to_loopback: bool) -> None:
        self.catalog = catalog
        settings = catalog.settings
        credentials = catalog.credentials.values()
        self._by_hash = {credential.token_sha256: credential for credential in credentials}
        public = [credential for credential in credentials if credential.public]
        self._public_names = {
            "table": {name for credential in public for name in credential.tables},
            "space": {name for credential in public for name in credential.spaces},
        }
        self._proxies = [ip_network(network, strict=False) for network in settings.trusted_proxies]
        self._local: Credential | None = None
        if settings.open_to_localhost and bound_to_loopback and not credentials:
            self._local = Credential(
                LOCAL,
                "",
                frozenset(catalog.tables),
                frozenset(catalog.spaces),
                frozenset(get_args(Operation)),
                limits=settings.limits,
            )

    def identify(self, request: Request) -> Credential:
        """Give the caller's credential. Raise 401, or 403 for its origin."""
        public = is_public(request)
        if self._local and not public:
            if _is_local(request):
                return self._local
            raise refuse("unauthorized", hint=" Only this machine may call without one.")
        scheme, _, token = (request.get_header("authorization") or "").partition(" ")
        if scheme.lower() == "bearer":
            secret = token.strip(" ").encode("latin-1")
        else:
            secret = ((public and request.get_param("token")) or "").encode()
        credential = self._by_hash.get(sha256(secret).hexdigest()) if secret else None
        if credential is None or credential.public != public:
            kind = "public" if public else "private"
            raise refuse("unauthorized", hint=f" This port takes only {kind} credentials.")
        if credential.origins and request.get_header("origin") not in credential.origins:
            raise refuse("forbidden", what="this origin")
        return credential

    def permit(self, credential: Credential, operation: Operation, kind: str, name: str) -> None:
        """Raise 404 or 403 unless the credential may do this to a "table" or "space"."""
        is_table = kind == "table"
        exists = name in (self.catalog.tables if is_table else self.catalog.spaces)
        if not exists or (credential.public and name not in self._public_names[kind]):
            raise refuse("not_found", what=kind)
        if name not in (credential.tables if is_table else credential.spaces):
            raise refuse("forbidden", what=f"the {kind} {name}")
        require(credential, operation)

    def client_address(self, request: Request) -> str | None:
        """Give the nearest address that is not a trusted proxy's, or None if it is garbled."""
        address = _parse_address(request.scope["client"][0])
        forwarded = request.get_header("x-forwarded-for")
        hops = forwarded.split(",") if forwarded else []
        while address and hops and any(address in network for network in self._proxies):
            address = _parse_address(without_port(hops.pop().strip()))
        return str(address) if address else None


def require(credential: Credential, operation: Operation) -> None:
    if operation not in credential.operations:
        raise refuse("forbidden", what=f"the operation {operation}")


def is_public(request: Request) -> bool:
    return bool(request.scope["listener"] == "public")


@lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    address = _parse_address(host)
    return address.is_loopback if address else host.lower() == "localhost"


def _is_local(request: Request) -> bool:
    """Tell a program on this machine from a proxy, a foreign page and a rebound DNS name."""
    scope = request.scope
    hosts, origins = [], []
    for name, value in scope["headers"]:
        if name == b"host":
            hosts.append(value)
        elif name == b"origin":
            origins.append(value)
        elif name.startswith(_FORWARDING):
            return False
    return (
        scope["http_version"] == "1.1"
        and len(hosts) == 1
        and is_loopback(scope["client"][0])
        and is_loopback(without_port(hosts[0].decode("latin-1")))
        and (not origins or origins == [b"http://" + hosts[0]])
    )


def without_port(authority: str) -> str:
    host, _, port = authority.rpartition(":")
    if not port.isdigit() or (":" in host and not host.endswith("]")):
        host = authority
    return host[1:-1] if host.startswith("[") and host.endswith("]") else host


def _parse_address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text.partition("%")[0])
    except ValueError:
        return None
    return (isinstance(address, IPv6Address) and address.ipv4_mapped) or address
