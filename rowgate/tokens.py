"""Make a token. It is shown once; the config file gets only its hash."""

import re
import secrets

from store.config.load import hash_token
from store.config.options import NAME_CHARACTERS_MAX
from store.errors import OperatorError

_PRIVATE_LINES = 'operations = ["write", "read"]  # also: "delete", "replace", "monitor"'
_PUBLIC_LINES = """\
public = true
origins = ["https://example.com"]  # the pages that may use it
limits = { rate = "500/s", batch_rows = 100, body = "64KiB" }"""


def describe_new_token(name: str, public: bool) -> str:
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_-]*", name) or len(name) > NAME_CHARACTERS_MAX:
        raise OperatorError("a credential's name is a letter, then letters, digits, _ or -")
    # The prefix tells people and secret scanners what a stray token belongs to.
    token = f"rg_{secrets.token_hex(24)}"
    return f"""\
Token, shown only this once:

{token}

Add this to the config file, remove open_to_localhost if it is there, and run `rowgate reload`:

[credentials.{name}]
token_sha256 = "{hash_token(token)}"
tables = ["*"]
spaces = ["*"]
{_PUBLIC_LINES if public else _PRIVATE_LINES}"""
