import json
import subprocess
from pathlib import Path

import pytest

from integration.locking.conftest import bare_machine, index  # noqa: F401
from stackshake import cli


@pytest.fixture
def library(index):  # noqa: F811
    """`tuner` imports a name that `models` loses in 3.0, and declares no upper bound."""
    for version in ("1.0", "1.5", "2.0", "2.1"):
        index.add("models", version, files={"models/__init__.py": "class Cache: ...\nclass Model: ...\n"})
    for version in ("3.0", "3.1"):
        index.add("models", version, files={"models/__init__.py": "class Model: ...\n"})
    index.add(
        "tuner", "1.0", requires=["models"], files={"tuner/__init__.py": "\nfrom models import Cache\n"}
    )
    index.add("tuner", "2.0", requires=["models"], files={"tuner/__init__.py": "from models import Model\n"})
    return index


@pytest.fixture
def check(capsys):
    def call(*arguments):
        code = cli.run(["check", "--json", *map(str, arguments)])
        return code, json.loads(capsys.readouterr().out)

    return call


@pytest.fixture
def commit(tmp_path):
    """Commits files to a repository in the working folder, and returns the commit's hash."""

    def git(*arguments):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return subprocess.check_output(["git", *who, *arguments], cwd=tmp_path, text=True).strip()

    def call(files):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)
        git("add", "--", *files)
        git("commit", "--quiet", "-m", "change")
        return git("rev-parse", "HEAD")

    git("init", "--quiet")
    return call
