"""Where one installation's parts are: all that a process is told on its command line."""

from pathlib import Path

from msgspec import Struct


class Deployment(Struct, frozen=True):
    data_dir: Path
    redis_url: str
    prefix: str = "rowgate"
