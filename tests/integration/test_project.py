"""The package as users get it."""

import json
import os
import re
import subprocess
import sys
from importlib import metadata

from packaging.requirements import Requirement

from stackshake import cli as command_line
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


def test_every_command_has_help_and_a_mistyped_one_gets_the_near_one(cli):
    for name in command_line.COMMANDS:
        assert command_line.run([name, "--help"]) == 0
    done = cli("matirx")
    assert done.returncode == 2 and "did you mean 'matrix'" in done.stderr
