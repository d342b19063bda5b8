import re
from pathlib import Path

from api import reference

ROOT = Path(__file__).parents[2]


def test_the_http_reference_is_up_to_date():
    written = (ROOT / "docs/http.md").read_text()
    assert written == reference.render(), "run: python -m api.reference > docs/http.md"


def test_the_reference_has_every_code_that_the_source_can_give():
    source = "".join(path.read_text() for path in (ROOT / "api").rglob("*.py"))
    listed = {code: status for code, (status, _) in reference.ALL_CODES.items()}
    built = {
        code: int(status) for status, code in re.findall(r'Refusal\(\s*(\d+),\s*"(\w+)"', source)
    }
    named = set(re.findall(r'refuse\(\s*"(\w+)"', source))
    assert built.items() <= listed.items()
    assert named <= set(listed)
