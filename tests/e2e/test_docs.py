"""The examples of the README and the manual, run in order against one fresh `rowgate up`.

Blocks fenced as `sh` or `python` run, and a refusal fails them. A word after the language, which
readers do not see, changes that: `sh no-run` is left out, and `sh refused` must get a refusal.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from tests.harness import ROWGATE, Http, Process, eventually, free_port
from tests.harness.processes import PATIENCE_S, environment

ROOT = Path(__file__).parents[2]
FENCE = re.compile(r"^ *```(\w*) *(.*)\n((?:.*\n)*?) *```$", re.MULTILINE)
INSTALLS_OR_SERVES = re.compile(
    r"\bpip install\b|^(make|git|sudo|docker|honcho)\b|^\S*rowgate (up|web|writer|worker)\b",
    re.MULTILINE,
)
CURL_REFUSED = 22


def examples(page):
    text = page.read_text()
    return [
        (text.count("\n", 0, block.start()) + 1, block[1], block[2], dedent(block[3]))
        for block in FENCE.finditer(text)
        if block[1] in ("sh", "python") and block[2] != "no-run"
    ]


PAGES = list(filter(examples, [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]))


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    directory, port = tmp_path_factory.mktemp("docs"), free_port()
    (directory / ".curlrc").write_text("fail-with-body\nno-progress-meter\n")
    env = {
        "PORT": port,
        "ROWGATE_URL": f"http://127.0.0.1:{port}",
        "CURL_HOME": directory,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    process = Process("up", [*ROWGATE, "up", "--web", 1, "--workers", 1], directory, env).start()
    try:
        eventually(lambda: not process.alive or Http(env["ROWGATE_URL"]).ready())
        assert process.alive, process.log
        yield process
    finally:
        process.stop()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_work(up, page, monkeypatch):
    monkeypatch.chdir(up.directory)
    monkeypatch.setenv("ROWGATE_URL", up.env["ROWGATE_URL"])
    names = {}
    for line, language, mark, code in examples(page):
        place = f"{page.name}, line {line}"
        assert mark in ("", "refused"), f"{place}: unknown mark"
        code = code.replace(":7070", f":{up.env['PORT']}")
        if "rowgate-data/tables/orders" in code:  # the Delta log comes a little after the rows
            eventually(lambda: list(up.directory.glob("*/tables/orders/_delta_log/*.json")))
        if language == "python":
            exec(compile(code, place, "exec"), names)
            continue
        assert not INSTALLS_OR_SERVES.search(code), f"{place}: fence this as `sh no-run`"
        done = subprocess.run(
            ["bash", "-e", "-o", "pipefail", "-c", code],
            env=environment(up.env),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )
        expected = CURL_REFUSED if mark else 0
        assert done.returncode == expected, f"{place}:\n{done.stdout}\n{done.stderr}"
