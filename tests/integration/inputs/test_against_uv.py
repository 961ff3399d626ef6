"""The reader against uv itself, on an index on loopback: both must come to the same releases."""

import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest
import uv
from packaging.version import Version

from local_index import LocalIndex
from stackshake.inputs.read import read_path

NAMES = ["alpha", "be-ta", "gamma", "delta", "epsilon"]
RELEASES = ["1.0", "1.5", "2.0", "2.1", "3.0"]
# Each allows 1.5, so any of them go together.
RANGES = ["", "==1.5", ">=1.5", "<2.1", "~=1.0", "!=3.0", "==1.*", " >= 1.0, <= 2.0", "===1.5"]
MARKERS = [
    *["", "", ""],
    "; sys_platform == 'linux'",
    "; sys_platform == 'darwin'",
    " ; python_version >= '3.12'",
    "; python_version < '3.12' or platform_machine == 'aarch64'",
]
PYTHON = f"3.{sys.version_info.minor}"


@pytest.fixture(scope="module")
def index():
    with LocalIndex() as index:
        for name in NAMES:
            for release in RELEASES:
                index.add(name, release)
        yield index


@pytest.fixture
def run_uv(index, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # uv must read the project's own settings, and nobody else's.
    env = {
        name: value for name, value in (os.environ | index.env).items() if value and name != "UV_NO_CONFIG"
    }
    env.pop("UV_CONFIG_FILE", None)
    env |= {"XDG_CONFIG_HOME": str(tmp_path), "XDG_CONFIG_DIRS": str(tmp_path), "UV_PYTHON": sys.executable}

    def run_uv(*arguments):
        done = subprocess.run(
            [uv.find_uv_bin(), "--no-cache", *arguments], env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return dict(re.findall(r"(?m)^(?: \+ )?([\w-]+)==([\d.]+)", done.stdout + done.stderr))

    return run_uv


def installed(file, python=PYTHON):
    """The releases that the reader's lines come to, as none of the packages has dependencies."""
    assert not file.unread
    return {
        name: max(filter(line.allows, RELEASES), key=Version) for name, line in file.wanted(python).items()
    }


def some_lines(draw, most=3):
    names = draw.choices(NAMES, k=draw.randint(1, most))
    spelt = [draw.choice([name, name.upper().replace("-", "_")]) for name in names]
    return [name + draw.choice(RANGES) + draw.choice(MARKERS) for name in spelt]


@pytest.mark.parametrize("seed", range(12))
def test_requirements_files(run_uv, seed):
    draw = random.Random(seed)
    Path("sub").mkdir()
    Path("r.txt").write_text(
        "\n".join(["-r sub/base.txt  # ours", "alpha", *some_lines(draw), "## delta==3.0"])
    )
    Path("sub/base.txt").write_text("\r\n".join([*some_lines(draw), "-c pins.txt"]), encoding="utf-8-sig")
    Path("sub/pins.txt").write_text("\n".join(some_lines(draw, 5)))
    python = draw.choice(["3.11", "3.12"])
    target = ["--python-version", python, "--python-platform", "x86_64-manylinux_2_28"]
    assert installed(read_path(Path("r.txt")), python) == run_uv("pip", "compile", "r.txt", *target)


@pytest.mark.parametrize("seed", range(12))
def test_a_project_its_lock_and_what_uv_exports_of_it(run_uv, seed):
    draw = random.Random(seed)
    overrides = [draw.choice(NAMES[1:]) + "==2.1" + draw.choice(MARKERS)]
    constraints = [line for line in some_lines(draw) if line[:2].lower() != overrides[0][:2]]
    rival = next(name for name in NAMES[1:] if not overrides[0].startswith(name))
    Path("pyproject.toml").write_text(f"""[project]
name = "rl"
version = "1"
requires-python = ">=3.10"
dependencies = {["alpha", *some_lines(draw)]}
[project.optional-dependencies]
dev = {some_lines(draw)}
all = ["rl[dev]"]
[dependency-groups]
dev = {some_lines(draw)}
ci = [{{include-group = "dev"}}]
old = ["{rival}<=1.5"]
new = ["{rival}>=1.5"]
[tool.uv]
default-groups = {draw.choice([["dev"], [], ["ci"]])}
conflicts = [[{{group = "old"}}, {{group = "new"}}]]
override-dependencies = {overrides}
constraint-dependencies = {constraints}
""")
    extras, groups = draw.choice([[], ["dev"], ["all"]]), draw.choice([[], ["ci"], ["old"], ["new"]])
    flags = [*(f"--extra={name}" for name in extras), *(f"--group={name}" for name in groups)]
    expected = run_uv("sync", *flags)

    # A lock serves all parts and platforms at once, so it may hold a package below what this one allows.
    declared = read_path(Path("pyproject.toml"), extras=extras, groups=groups).wanted(PYTHON)
    assert declared.keys() == expected.keys()
    assert all(line.allows(expected[name]) for name, line in declared.items())

    assert installed(read_path(Path(), extras=extras, groups=groups)) == expected
    for name in ("pylock.toml", "requirements.txt"):
        run_uv("export", "--quiet", "--no-emit-project", "-o", name, *flags)
        assert installed(read_path(Path(name))) == expected, name
    Path("pyproject.toml").unlink()
    assert installed(read_path(Path("uv.lock"), extras=extras, groups=groups)) == expected


@pytest.mark.parametrize("seed", range(6))
def test_one_install_after_another(run_uv, seed):
    draw = random.Random(seed)
    choices = ["", "==1.0", "==2.0", ">=2.1", "<2.1", "<=1.5"]
    commands = [
        [
            "pip",
            "install",
            *draw.choice([[], [], ["-U"]]),
            *(name + draw.choice(choices) for name in draw.sample(NAMES[:3], 2)),
        ]
        for _ in range(3)
    ]
    commands.insert(2, ["pip", "uninstall", draw.choice(NAMES[:3])])
    run_uv("venv")
    for command in commands:
        run_uv(*command, "--python", ".venv")
    steps = ["RUN uv " + " ".join(f"'{word}'" for word in command) for command in commands]
    Path("Dockerfile").write_text("\n".join([f"FROM python:{PYTHON}", *steps]))
    assert installed(read_path(Path("Dockerfile"))) == run_uv("pip", "freeze", "--python", ".venv")
