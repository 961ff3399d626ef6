"""The manual against the product: its links, its examples, and the locks of its results."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from stackshake.cli import COMMANDS
from stackshake.util.resources import ROOT
from unit.compat.test_released_options import options

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def anchors(page):
    titles = re.findall(r"^#+ (.+)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


EXAMPLES = [
    pytest.param(command, output, id=f"{page.stem}: {command[:50]}")
    for page in PAGES
    for block in re.findall(r"<!-- tested -->\n```console\n(.*?)```", page.read_text(), re.S)
    for command, output in re.findall(r"^\$ (.+)\n((?:(?!\$ ).*\n)*)", block, re.M)
]


@pytest.mark.parametrize(("command", "shown"), EXAMPLES)
def test_an_example_prints_what_the_manual_shows(command, shown, tmp_path):
    """`...` stands for any text, and a line may be wrapped."""
    for name in ("docs", "tests", "matrix.yaml", "locks"):
        (tmp_path / name).symlink_to(ROOT / name)
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        command,
        shell=True,
        cwd=tmp_path,
        env=env,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    pattern = ".*".join(re.escape(" ".join(part.split())) for part in shown.split("..."))
    assert re.fullmatch(pattern, " ".join(done.stdout.split())), done.stdout


def test_every_option_that_the_manual_gives_a_command_exists():
    commands = re.findall(r"\bstackshake ([a-z]+)((?: [^\s|#`;&]+)*)", "\n".join(map(Path.read_text, PAGES)))
    used = {
        (name, flag)
        for name, rest in commands
        if name in COMMANDS
        for flag in re.findall(r" (--[\w-]+)", rest)
    }
    assert len(used) > 20
    assert [(name, flag) for name, flag in sorted(used) if flag not in {*options(name), "--help"}] == []


def test_a_stack_of_both_the_default_matrix_and_the_atlas_has_one_lock():
    atlas = {lock.name: lock.read_text() for lock in ROOT.glob("docs/atlas/locks/*.txt")}
    shared = {lock.name: lock.read_text() for lock in ROOT.glob("locks/*.txt") if lock.name in atlas}
    assert shared and shared == {name: atlas[name] for name in shared}
