"""Changing versions in the user's files."""

import errno
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from stackshake.errors import InputError
from stackshake.inputs.rewrite import plan_rewrite, write

NAMES = ["vllm", "trl", "transformers", "torch", "deepspeed", "flash_attn", "peft"]
HASH = "ab" * 32
# Each layout is a file's name, its start, the ways to write one pin, and its end.
LAYOUTS = {
    "requirements": (
        "requirements.txt",
        "# café, OLD\n--prefer-binary\n\n",
        [
            "NAME==VERSION\n",
            "  NAME[a,b] == VERSION  # was NAME==OLD\n",
            "## NAME==OLD\nNAME===VERSION ; python_version >= '3.9'\n",
            "NAME \\\n  ==VERSION\n",
            "NAME==OLD ; sys_platform == 'darwin'\nNAME (==VERSION); sys_platform == 'linux'\n",
        ],
        "six",
    ),
    "pyproject": (
        "pyproject.toml",
        '[project]\nname = "rl"\nversion = "OLD"  # é\ndescription = """\n"trl==OLD" # \\" """\n'
        "dependencies = [\n",
        [
            '  "NAME==VERSION",\n',
            "\t'NAME[a] == VERSION', # \"NAME==OLD\"\n",
            '"NAME==VERSION; os_name == \\"posix\\"", ',
        ],
        ']\n[project.optional-dependencies]\n"old" = ["trl==OLD"]\n',
    ),
    "poetry": (
        "pyproject.toml",
        '[tool.poetry]\nversion = "OLD"\n[tool.poetry.dependencies]\npython = "^3.11"\n',
        [
            'NAME = "VERSION"  # OLD\n',
            '"NAME" = { version = "==VERSION", extras = ["a"] }\n',
            'NAME = [\n {version = "OLD", platform = "darwin"},\n'
            ' {version = "VERSION", platform = "linux"},\n]\n',
        ],
        "",
    ),
    "conda": (
        "environment.yml",
        "name: é\ndependencies:\n  - python=3.11\n  - pip:\n",
        ["      - NAME==VERSION  # OLD\n", "      - 'NAME == VERSION'\n"],
        "  - mkl=OLD\n",
    ),
    "conda's own": (
        "environment.yaml",
        "dependencies:\n",
        [
            "- NAME=VERSION\n",
            "- conda-forge::NAME==VERSION # OLD\n",
            '- "NAME VERSION"\n',
            "- NAME=VERSION=*cuda*\n",
        ],
        "",
    ),
    "dockerfile": (
        "Dockerfile",
        "FROM python:3.11 AS old\nRUN pip install trl==OLD\nFROM python:3.11\n",
        [
            "RUN pip install NAME==OLD\nRUN pip install NAME==VERSION\n",
            'ARG V_NAME=VERSION\nRUN pip install "NAME==${V_NAME}"\n',
            "ENV V_NAME VERSION\nRUN apt-get update && \\\n  # NAME==OLD\n"
            "  python -m pip install -q \\\n  NAME==$V_NAME\n",
            'RUN ["pip", "install", "NAME==VERSION"]\n',
            "RUN <<EOF\nuv pip install --system 'NAME==VERSION'\nEOF\n",
            "RUN pip install NAME==${UNSET:-VERSION}\n",
        ],
        "LABEL was=OLD\n",
    ),
}


def some_version(draw):
    return (
        f"{draw.randint(1, 12)}.{draw.randint(0, 30)}.{draw.randint(0, 9)}{draw.choice(['', '', '.post1'])}"
    )


def render(layout, styles, versions, saved_as):
    _, start, _, end = LAYOUTS[layout]
    items = [style.replace("NAME", name).replace("VERSION", versions[name]) for name, style in styles.items()]
    text = (start + "".join(items) + end).replace("OLD", "0.1.0")
    newline, encoding = saved_as
    return text.replace("\n", newline).encode(encoding)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_nothing_but_the_versions_changes(read, layout):
    name, _, ways, _ = LAYOUTS[layout]
    for seed in range(25):
        draw = random.Random(seed)
        styles = {package: draw.choice(ways) for package in draw.sample(NAMES, draw.randint(1, len(NAMES)))}
        old = {package: some_version(draw) for package in styles}
        changes = {
            package: some_version(draw) for package in draw.sample(list(old), draw.randint(1, len(old)))
        }
        saved_as = draw.choice(["\n", "\r\n"]), draw.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16"])
        write(plan_rewrite(read({name: render(layout, styles, old, saved_as)}), changes))
        assert Path(name).read_bytes() == render(layout, styles, old | changes, saved_as), seed


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_added_pin_is_installed_and_takes_nothing_away(read, layout):
    name, _, ways, _ = LAYOUTS[layout]
    for style in ways:
        before = render(
            layout, {"trl": style, "vllm": ways[0]}, {"trl": "1.0.0", "vllm": "2.0.0"}, ("\r\n", "utf-8")
        )
        write(plan_rewrite(read({name: before}), {"trl": "1.1.0", "datasets": "4.5.0"}))
        pins = {package: line.exact for package, line in read({}, name).wanted("3.11").items() if line.exact}
        assert pins == {"trl": "1.1.0", "vllm": "2.0.0", "datasets": "4.5.0"}, style
        after = Path(name).read_bytes()
        rest = iter(after)
        assert all(byte in rest for byte in before.replace(b"1.0.0", b"1.1.0"))
        assert after.count(b"\n") == after.count(b"\r\n")


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("r.txt", "trl>=0.20,<0.24  # ours\ntorch\n", "trl==0.27.0  # ours\ntorch==2.9.0\n"),
        (
            "r.txt",
            "trl[vllm]; os_name=='posix'\ntorch==2.8.0+cu126",
            "trl[vllm]==0.27.0; os_name=='posix'\ntorch==2.9.0+cu126",
        ),
        (
            "r.txt",
            "trl<0.24\ntrl>=0.2\ntrl==0.23.1\ntorch==2.9\n",
            "trl==0.27.0\ntrl>=0.2\ntrl==0.27.0\ntorch==2.9\n",
        ),
        (
            "pyproject.toml",
            '[tool.poetry.dependencies]\ntrl = "^0.23"\ntorch = "*"\n',
            '[tool.poetry.dependencies]\ntrl = "0.27.0"\ntorch = "2.9.0"\n',
        ),
        (
            "pyproject.toml",
            '[project]\ndependencies = ["trl<0.2"]\n[tool.uv]\noverride-dependencies = ["trl==0.23.1"]\n',
            '[project]\ndependencies = ["torch==2.9.0", "trl<0.2"]\n[tool.uv]\n'
            'override-dependencies = ["trl==0.27.0"]\n',
        ),
        (
            "env.yml",
            "dependencies:\n- pytorch=2.8.0=py311_cuda12.6_0\n- trl>=0.2\n",
            "dependencies:\n- pytorch=2.9.0\n- trl=0.27.0\n",
        ),
        (
            "Dockerfile",
            "ARG T=2.8.0-cuda12.8-cudnn9-devel\nFROM pytorch/pytorch:$T\n"
            "RUN pip install trl==0.2 && pip install -U trl",
            "ARG T=2.9.0-cuda12.8-cudnn9-devel\nFROM pytorch/pytorch:$T\n"
            "RUN pip install trl==0.2 && pip install -U trl==0.27.0",
        ),
    ],
)
def test_whatever_decides_a_version_becomes_its_pin(read, name, before, after):
    write(plan_rewrite(read({name: before}), {"trl": "0.27.0", "torch": "2.9.0"}))
    assert Path(name).read_text() == after


def test_includes_and_constraints_change_and_the_diff_applies(read):
    files = {
        "r.txt": "-r sub/base.txt\n-c c.txt\nvllm==0.11.0",
        "sub/base.txt": "trl==0.23.1\n",
        "c.txt": "numpy<2\n",
    }
    rewrite = plan_rewrite(read(files), {"vllm": "0.12.0", "trl": "0.27.0", "numpy": "2.2.6"})
    assert Path("c.txt").read_text() == "numpy<2\n"
    subprocess.run(["git", "apply"], input=rewrite.diff().encode(), check=True)
    assert [Path(name).read_text() for name in files] == [
        "-r sub/base.txt\n-c c.txt\nvllm==0.12.0",
        "trl==0.27.0\n",
        "numpy==2.2.6\n",
    ]


UV_LOCK = """version = 1
requires-python = ">=3.11"
[[package]]
name = "trl"
version = "0.23.1"
source = { registry = "https://pypi.org/simple" }
"""


@pytest.mark.parametrize(
    ("files", "command"),
    [
        (
            {
                "uv.lock": UV_LOCK,
                "pyproject.toml": '[project]\ndependencies = ["trl==0.23.1", "peft>=0.1"]\n',
            },
            "uv lock --upgrade-package trl==0.27.0 --upgrade-package peft==0.18.0",
        ),
        (
            {
                "r.txt": f"# by uv:\n#    uv pip compile r.in -o r.txt\ntrl==0.23.1 --hash=sha256:{HASH}\n",
                "r.in": "trl==0.23.1\npeft>=0.1\n",
            },
            "uv pip compile r.in -o r.txt --upgrade-package trl==0.27.0 --upgrade-package peft==0.18.0",
        ),
    ],
)
def test_a_lock_is_left_to_its_tool_and_its_source_makes_way(read, files, command):
    rewrite = plan_rewrite(read(files), {"trl": "0.27.0", "peft": "0.18.0"})
    write(rewrite)
    (lock, old_lock), (source, old_source) = files.items()
    assert rewrite.commands == (command,)
    assert (Path(lock).read_text(), Path(source).read_text()) == (
        old_lock,
        old_source.replace("0.23.1", "0.27.0"),
    )


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        (
            "r.txt",
            "vllm==0.11.0\ntrl==${TRL}\n",
            "line 2: give trl 0.27.0 yourself, as its version is not written",
        ),
        ("r.txt", "vllm==0.11.0\ntrl @ git+https://git.example/trl\n", "git repository"),
        ("r.txt", "vllm==0.11.0\nhttps://files.example/trl-0.2-py3-none-any.whl\n", "named by a URL"),
        ("Dockerfile", "FROM python\nARG V=0.11.0\nRUN pip install vllm==$V trl==$V", "same variable"),
    ],
)
def test_a_change_that_cannot_be_made_whole_is_not_made(read, monkeypatch, name, text, reason):
    monkeypatch.setenv("TRL", "0.23.1")
    with pytest.raises(InputError, match=reason):
        write(plan_rewrite(read({name: text}), {"vllm": "0.12.0", "trl": "0.27.0"}))
    assert Path(name).read_text() == text


TWO_FILES = {"a.txt": "-r b.txt\nvllm==0.11.0\n", "b.txt": "trl==0.23.1\n"}
BOTH = {"vllm": "0.12.0", "trl": "0.27.0"}


def contents():
    return {path.name: path.read_text() for path in Path().iterdir()}


def test_modes_and_links_stay(read):
    Path("b.txt").symlink_to("real.txt")
    file = read(TWO_FILES)
    Path("real.txt").chmod(0o640)
    write(plan_rewrite(file, BOTH))
    assert Path("b.txt").is_symlink() and Path("real.txt").stat().st_mode & 0o777 == 0o640
    assert contents() == {
        "a.txt": "-r b.txt\nvllm==0.12.0\n",
        "b.txt": "trl==0.27.0\n",
        "real.txt": "trl==0.27.0\n",
    }


@pytest.mark.parametrize(("call", "failing"), [("fsync", 1), ("fsync", 3), ("fsync", 4), ("replace", 2)])
def test_a_full_disk_changes_no_file(read, monkeypatch, call, failing):
    rewrite, real, calls = plan_rewrite(read(TWO_FILES), BOTH), getattr(os, call), []

    def sometimes(*arguments):
        calls.append(arguments)
        if len(calls) == failing:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real(*arguments)

    monkeypatch.setattr(os, call, sometimes)
    with pytest.raises(InputError, match=r"no file was changed.*No space"):
        write(rewrite)
    assert contents() == TWO_FILES


def test_a_file_that_was_edited_meanwhile_is_kept(read):
    rewrite = plan_rewrite(read(TWO_FILES), BOTH)
    Path("b.txt").write_text("trl==0.24.0\n")
    with pytest.raises(InputError, match=r"b\.txt was edited"):
        write(rewrite)
    assert contents() == TWO_FILES | {"b.txt": "trl==0.24.0\n"}


@pytest.mark.parametrize(
    ("call", "number", "expected"), [("fsync", signal.SIGKILL, "old"), ("replace", signal.SIGTERM, "new")]
)
def test_a_kill_leaves_all_files_old_or_all_new(tmp_path, call, number, expected):
    script = f"""
import os, pathlib
from stackshake.util.files import replace_together
real = os.{call}
os.{call} = lambda *arguments: (real(*arguments), os.kill(os.getpid(), {int(number)}))
replace_together({{pathlib.Path(name): b"new" for name in "ab"}})
"""
    for name in "ab":
        (tmp_path / name).write_text("old")
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -number
    assert [(tmp_path / name).read_text() for name in "ab"] == [expected] * 2


@pytest.mark.parametrize("layout", ["requirements", "pyproject", "poetry", "conda", "conda's own"])
def test_a_package_can_be_taken_out(read, layout):
    name, _, ways, _ = LAYOUTS[layout]
    versions, saved_as = {"trl": "1.0.0", "flash_attn": "2.0.0"}, ("\r\n", "utf-8")
    file = read({name: render(layout, {"flash_attn": ways[1], "trl": ways[0]}, versions, saved_as)})
    write(plan_rewrite(file, {"flash-attn": None}))
    assert Path(name).read_bytes() == render(layout, {"trl": ways[0]}, versions, saved_as)


def test_a_package_that_shares_its_line_is_not_taken_out(read):
    file = read({"pyproject.toml": '[project]\ndependencies = [\n"trl==1", "vllm",\n]'})
    with pytest.raises(InputError, match="line 3: remove trl yourself"):
        write(plan_rewrite(file, {"trl": None}))
