"""Fill the tables of docs/configuration.md from the settings' definitions: `make docs`."""

import re
from pathlib import Path

from store.catalog import Credential, Limits, QueryLimits, Settings, SpaceConfig
from store.config import options

PAGE = Path(__file__).parents[2] / "docs" / "configuration.md"
SECTIONS = {
    "server": (options.SERVER, Settings()),
    "tables": (options.TABLE, None),
    "spaces": (options.SPACE, SpaceConfig()),
    "credentials": (options.CREDENTIAL, Credential("", "", limits=None)),
    "limits": (options.LIMITS, Limits()),
    "query": (options.QUERY, QueryLimits()),
}


def table(section):
    settings, defaults = SECTIONS[section]
    lines = ["| setting | default | meaning | takes |", "|---|---|---|---|"]
    for name, option in settings.items():
        default = getattr(defaults, option.field, None)
        shown = f"`{option.kind.spell(default)}`" if default or default is False else ""
        lines.append(f"| `{name}` | {shown} | {option.meaning} | {option.kind.expects} |")
    return "\n".join(lines)


def refreshed(page):
    return re.sub(
        r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)",
        lambda match: f"{match[1]}{table(match[2])}\n{match[3]}",
        page,
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    PAGE.write_text(refreshed(PAGE.read_text()))
