"""Environments that exist: `interpreter` stacks, `--launcher`, and `doctor` on a pair."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from small_runs import statuses
from stand_ins import small_stack, write

SEEN = "import os\nRANKS = 1\ndef run(rank):\n    return {'through': os.environ.get('THROUGH')}\n"


def make_environment(folder):
    """A virtual environment whose `torch` imports and can do nothing. Returns its folder of packages."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    small_stack(packages)
    return packages


@pytest.fixture
def matrix(cli, tmp_path):
    def run(stacks, *arguments):
        write(tmp_path / "project/seen.py", SEEN)
        text = (
            f"defaults: {{env: {{GLOO_SOCKET_IFNAME: lo}}}}\nstacks: {stacks}\npairs: none\nprobes: [seen.py]"
        )
        write(tmp_path / "project/matrix.yaml", text)
        env = {"STACKSHAKE_CACHE": str(tmp_path / "cache")}
        done = cli("matrix", "-f", "project/matrix.yaml", "--json", *arguments, env=env)
        return json.loads(done.stdout)["cells"], done

    return run


def test_an_interpreter_is_probed_as_it_is_at_each_run(matrix, tmp_path):
    packages = make_environment(tmp_path / "project/env")
    (before,), done = matrix("[{interpreter: env}]")
    assert "runtime: venv, because each stack is an environment that exists" in done.stderr
    write(packages / "torch/__init__.py", "raise ImportError('changed since')")
    (after,), _ = matrix("[{interpreter: env}]")
    assert (statuses(before)["imports"], statuses(after)["imports"], after["cached"]) == (
        "pass",
        "fail",
        False,
    )
    assert not (tmp_path / "project/locks").exists()


def test_a_launcher_starts_each_sandbox_and_a_missing_python_is_an_error(matrix, tmp_path):
    make_environment(tmp_path / "project/env")
    stacks = "[{name: gone, interpreter: /no/such/python}, {name: a, interpreter: env/bin/python}]"
    (gone, cell), done = matrix(stacks, "--launcher", "env 'THROUGH=two words'")
    assert (gone["verdict"], "/no/such/python" in gone["detail"], done.returncode) == ("error", True, 3)
    assert [probe["data"] for probe in cell["probes"] if probe["name"] == "seen"] == [
        {"through": "two words"}
    ]
    assert "--launcher" in cell["command"]


@pytest.mark.parametrize(
    ("launcher", "reason"),
    [
        ("sh -c 'echo no route >&2; exit 255'", "exit status 255 of sh: no route"),
        ("""sh -c '"$@" </dev/null' sh""", "does it pass on its standard input?"),
        ("sh -c 'exec sleep 60'", "sh did not start a sandbox within 2 s"),
    ],
)
def test_a_launcher_that_does_not_work_is_an_error(matrix, launcher, reason):
    timeout = ["--set", "queue-timeout=2"] * ("sleep" in launcher)
    (cell,), done = matrix(f"[{{interpreter: {sys.executable}}}]", "--launcher", launcher, *timeout)
    assert (cell["verdict"], reason in cell["detail"], done.returncode) == ("error", True, 3), cell["detail"]


def test_doctor_does_not_judge_a_pair_with_a_broken_side(cli, tmp_path):
    make_environment(tmp_path / "a")
    done = cli("doctor", "--python", "a", "--server-python", sys.executable)
    assert done.returncode == 1
    assert "has no torch; name the environment to probe with --server-python" in done.stdout
    assert "untested: the trainer fails by itself" in done.stdout
    done = cli("doctor", "--python", "a", "--server-python", "b")
    assert (done.returncode, "--server-python b: no such program" in done.stderr) == (2, True)


@pytest.mark.torch
def test_doctor_probes_two_environments_and_their_pair(cli, stack_python, tmp_path):
    site = "import sysconfig; print(sysconfig.get_path('purelib'))"
    lender = Path(subprocess.check_output([stack_python, "-c", site], text=True).strip())
    subprocess.run([stack_python, "-m", "venv", "--without-pip", tmp_path / "a"], check=True)
    (packages,) = (tmp_path / "a").glob("lib/*/site-packages")
    # torch alone, as importing vLLM would take most of the time.
    for name in ("torch", "torchgen", "nvidia", "cusparselt", "typing_extensions.py", "sympy", "mpmath"):
        (packages / name).symlink_to(lender / name)
    done = cli("doctor", "--python", "a", "--server-python", "a", "--json")
    cells = json.loads(done.stdout)["cells"]
    assert [(cell["id"], cell["kind"]) for cell in cells][2:] == [("trainer+server", "pair")]
    assert (done.returncode, statuses(cells[2])["gloo"]) == (0, "pass"), [cell["detail"] for cell in cells]
