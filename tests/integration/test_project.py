"""The package as users get it."""

import json
import os
import re
import shlex
import subprocess
import sys
from importlib import metadata

import pytest
from packaging.requirements import Requirement

from stackshake import cli as command_line
from stackshake.cli.parser import parser_of
from stackshake.locking.resolver import uv_program
from stackshake.util import resources


def test_the_noxfile_asks_for_what_the_package_needs():
    script = re.findall(r'^#   "(.+)",$', (resources.ROOT / "noxfile.py").read_text(), re.M)
    needed = [line for line in metadata.requires("stackshake") if "extra ==" not in line]
    assert set(map(Requirement, script)) == set(map(Requirement, needed))


def test_the_wheel_carries_the_matrix_its_locks_the_templates_and_the_probes(tmp_path):
    uv = [uv_program(), "--quiet", "--system-certs"]
    subprocess.run([*uv, "build", "--wheel", "--out-dir", tmp_path, resources.ROOT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    subprocess.run(
        [*uv, "pip", "install", "-p", sys.executable, "--no-deps", "--target", site, wheel], check=True
    )
    env = {
        **os.environ,
        "PYTHONPATH": str(site),
        "UV_OFFLINE": "1",
        "STACKSHAKE_CACHE": str(tmp_path / "cache"),
    }

    def run(*arguments):
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=env, text=True)

    assert run("-c", "from stackshake.util import resources; print(resources.PROBES)").startswith(str(site))
    assert (site / "stackshake/bundled/probes/agent.py").exists()
    assert len(json.loads(run("-m", "stackshake", "plan", "--json"))["stacks"]) == 7
    assert len(run("-m", "stackshake", "render", "--arch", "x86_64", "--out", "out").splitlines()) == 7


@pytest.mark.parametrize("name", command_line.COMMANDS)
def test_a_commands_help_names_no_type_and_has_an_example_that_parses(name, capsys):
    assert command_line.run([name, "--help"]) == 0
    assert not re.search(r"<\w|[{}]|x>=|None", capsys.readouterr().out)
    parser = parser_of(name)
    _, command, *arguments = shlex.split(parser.help.partition("Example: ")[2])
    assert command == name and parser.make_context(name, arguments).params


def test_a_mistyped_command_gets_the_near_one(cli):
    done = cli("matirx")
    assert done.returncode == 2 and "did you mean 'matrix'" in done.stderr
