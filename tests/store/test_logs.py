import json
import subprocess
import sys

import pytest

from store.logs import redact

PROGRAM = """
import logging
from store.logs import configure_logging

configure_logging("writer")
logging.getLogger("rowgate").info("took", extra={"rows": 3, "key": 'two\\nlines"'})
logging.getLogger("library").info("chatter")
try:
    raise OSError("no answer from redis://:hunter2@cache")
except OSError:
    logging.getLogger("library").exception("failed")
"""


def test_each_event_is_one_json_line_without_secrets():
    output = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True).stderr
    took, failed = map(json.loads, output.splitlines())

    assert took.keys() == {"time", "level", "process", "pid", "event", "rows", "key"}
    assert (took["process"], took["event"], took["rows"]) == ("writer", "took", 3)
    assert took["key"] == 'two\nlines"'
    assert failed["level"] == "error"
    assert failed["traceback"].endswith("OSError: no answer from redis://:***@cache")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("rediss://me:p@ss@cache:6380/0", "rediss://me:***@cache:6380/0"),
        ("unix:///run/r.sock?db=1&password=p", "unix:///run/r.sock?db=1&password=***"),
        ("POST /rows?token=abc&wait=visible", "POST /rows?token=***&wait=visible"),
        ("redis://cache:6379/0", "redis://cache:6379/0"),
    ],
)
def test_urls_lose_their_secrets(text, expected):
    assert redact(text) == expected
