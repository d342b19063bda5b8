"""One JSON object a line, on standard error, from every process and every library.

Log with `logging.getLogger("rowgate").info("short event name", extra={"key": value})`.
"""

import json
import logging
import re
from datetime import UTC, datetime

_BUILT_IN_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}
# Libraries quote URLs in their errors: "redis://user:SECRET@host", "/rows?token=SECRET".
_URL_PASSWORD = re.compile(r"(://[^/:@\s]*:)[^/\s]*@")
_QUERY_SECRET = re.compile(r"([?&](?:token|password|ssl_password)=)[^&\s]*")


def redact(text: str) -> str:
    """Blank the passwords and tokens of any URL in the text."""
    return _QUERY_SECRET.sub(r"\1***", _URL_PASSWORD.sub(r"\1***@", text))


class _JsonLines(logging.Formatter):
    def __init__(self, process: str) -> None:
        super().__init__()
        self._process = process

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "process": self._process,
            "pid": record.process,
            "event": record.getMessage(),
        }
        for name, value in vars(record).items():
            if name not in _BUILT_IN_FIELDS:
                line.setdefault(name, value)
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(
            {
                name: value if isinstance(value, int | float | None) else redact(str(value))
                for name, value in line.items()
            }
        )


def configure_logging(process: str) -> None:
    """Send rowgate's events, and the warnings of its libraries, to standard error."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines(process))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("rowgate").setLevel(logging.INFO)
