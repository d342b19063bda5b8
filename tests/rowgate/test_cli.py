import re
import subprocess
import sys

import pytest

from store.config.load import load_config
from tests.harness import STARTER_CONFIG, run_rowgate, sha256


def test_help_loads_no_heavy_library():
    output = run_rowgate("--help", env={"PYTHONPROFILEIMPORTTIME": 1})
    loaded = {line.split("|")[-1].strip() for line in output.stderr.splitlines()}
    assert "click" in loaded
    assert not loaded & {"duckdb", "falcon", "numpy", "pyarrow", "redis", "rich"}
    assert set(re.findall(r"^  (\w+)  ", output.stdout, re.MULTILINE)) >= {
        *("up", "web", "writer", "worker", "check", "reload", "token"),
        *("status", "query", "load", "verify", "backup", "drop"),
    }


def test_check_ignores_a_store_package_in_the_working_directory(tmp_path):
    (tmp_path / "rowgate.toml").write_text(STARTER_CONFIG)
    (tmp_path / "store.py").write_text("raise SystemExit('the wrong store')")
    command = [sys.executable, "-m", "rowgate", "check"]
    assert b"rowgate.toml is valid" in subprocess.check_output(command, cwd=tmp_path)


@pytest.mark.parametrize("flags", [[], ["--public"]])
def test_a_new_token_comes_with_config_lines_that_load(tmp_path, flags):
    printed = run_rowgate("token", "shop", *flags).stdout
    token = re.search(r"^rg_\w{48}$", printed, re.MULTILINE)[0]
    lines = printed[printed.index("[credentials") :]
    (tmp_path / "rowgate.toml").write_text(lines)

    credential = load_config(tmp_path / "rowgate.toml").credentials["shop"]
    assert (credential.token_sha256, credential.public) == (sha256(token), bool(flags))
    assert token not in lines


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check"], "rowgate.toml: No such file or directory"),
        (["reload"], "`rowgate up` is not running one"),
        (["worker", "--redis-url", "cache:6379"], "must look like redis://"),
        (["worker", "--redis-url", "redis://:a/b@127.0.0.1"], "percent-encoded"),
        (["worker", "--prefix", "a b"], "--prefix"),
        (["up", "--port", "7171", "--public-port", "7171"], "are both 7171"),
    ],
)
def test_a_mistake_is_one_line_and_status_1(tmp_path, arguments, message):
    result = run_rowgate(*arguments, cwd=tmp_path)
    assert result.returncode == 1
    assert re.fullmatch(f"Error: .*{re.escape(message)}.*\n", result.stderr)
