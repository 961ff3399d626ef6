"""`check` on packages that the shipped index does not know, read from a loopback index or where installed."""

import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from stackshake import cli


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return name


def test_a_file_resolves_as_of_today_and_its_break_has_a_place_and_a_history(library, check):
    code, found = check(write("requirements.txt", "# tools\ntuner==1.0\n"))
    (finding,) = found["findings"]
    assert (code, found["packages"]["models"]) == (1, "3.1")
    assert {
        key: finding[key] for key in ("id", "package", "provider", "file", "line", "last_with", "pin")
    } == {
        "id": "tuner:models.Cache",
        "package": "tuner",
        "provider": "models",
        "file": "tuner/__init__.py",
        "line": 2,
        "last_with": "2.1",
        "pin": {"file": "requirements.txt", "line": 2},
    }


def test_a_healthy_environment_says_how_much_was_read_in_few_lines(library, capsys):
    assert cli.run(["check", "tuner==1.0", "models==2.1"]) == 0
    text = capsys.readouterr().out
    assert "2 of 2 packages" in text and len(text.splitlines()) < 10


def test_the_users_code_in_a_project_folder(library, check):
    write("requirements.txt", "models==3.0\n")
    write("train.py", "import os\n\nfrom models import Cache\n")
    code, found = check(".")
    (finding,) = found["findings"]
    assert (code, finding["id"], finding["package"], finding["line"]) == (1, "train.py:models.Cache", None, 3)
    assert check("requirements.txt")[0] == 0
    assert check("requirements.txt", "--code", "train.py")[0] == 1


def test_typed_versions_say_nothing_of_other_packages_that_the_code_imports(library, check):
    code, found = check("models==2.1", "--code", write("train.py", "import tuner\n"))
    assert (code, found["findings"]) == (3, [])


def test_declared_requirements_that_cannot_be_met(library, check):
    library.add("strict", "1.0", requires=["models<2"])
    code, found = check(write("requirements.txt", "strict==1.0\nmodels==2.1\n"))
    assert (code, found["findings"][0]["id"], found["findings"][0]["basis"]) == (
        1,
        "strict:models",
        "metadata",
    )


@pytest.mark.parametrize(
    "text", ["tuner==2.0\nprivate-thing==1.0\n", "tuner @ git+http://127.0.0.1:1/tuner.git\n"]
)
def test_a_package_that_cannot_be_had_is_no_yes_and_no_break(library, check, text):
    assert check(write("requirements.txt", text))[1]["answer"] == "unknown"


def test_an_index_that_is_down_gives_unknown(library, check):
    library.status = 503
    code, found = check(write("requirements.txt", "tuner==2.0\n"))
    assert (code, found["findings"]) == (3, [])


def test_a_freeze_that_was_read_once_is_read_offline(library, check, monkeypatch):
    def piped(*options):
        command = [sys.executable, "-m", "stackshake", "check", "-", *options]
        return subprocess.run(command, input="models==3.0\ntuner==1.0\n", text=True, capture_output=True)

    assert piped("--offline").returncode == 3
    assert library.requests == []
    assert piped().returncode == 1
    library.requests.clear()
    assert (piped("--offline").returncode, library.requests) == (1, [])


def test_an_installed_environment_is_read_with_no_index(library, check, monkeypatch):
    uv = [find_uv_bin(), "--quiet"]
    subprocess.run([*uv, "venv", "--python", sys.executable, "env"], check=True)
    subprocess.run([*uv, "pip", "install", "--python", "env", "tuner==1.0", "models==3.0"], check=True)
    library.requests.clear()
    assert check("--python", "env/bin/python")[1]["findings"][0]["id"] == "tuner:models.Cache"
    monkeypatch.setenv("VIRTUAL_ENV", str(Path("env").absolute()))
    assert (check()[0], library.requests) == (1, [])


def test_a_plugin_beside_another_series_of_vllm_breaks_though_uv_resolves_it(index, check):
    for name, version in (
        ("vllm", "0.11.0"),
        ("vllm-ascend", "0.13.0"),
        ("torch", "2.8.0"),
        ("torch-npu", "2.8.0.post2"),
    ):
        index.add(name, version)
    code, found = check(write("requirements.txt", "vllm==0.11.0\nvllm-ascend==0.13.0\n"))
    assert code == 1 and found["read"]["packages"]
    assert "vllm-ascend:vllm" in [finding["id"] for finding in found["findings"]]


def test_two_wheels_that_write_one_library_are_reported(library, check):
    for name in ("vision", "vision-headless"):
        library.add(name, "1.0", files={"vision/__init__.py": "", "vision/libs/libvision.so.1": name})
    _, found = check("vision==1.0", "vision-headless==1.0")
    assert [warning["kind"] for warning in found["warnings"]] == ["overwrite"]


def test_an_ignore_accepts_a_finding_and_one_that_matches_nothing_is_reported(library, check):
    write("requirements.txt", "tuner==1.0\n")
    write("pyproject.toml", '[tool.stackshake]\nignore = ["tuner:models.Cache"]\n')
    code, found = check("requirements.txt", "--ignore", "tuner:models.Gone")
    assert (code, found["ignored"], found["unused_ignores"]) == (
        0,
        ["tuner:models.Cache"],
        ["tuner:models.Gone"],
    )


@pytest.mark.parametrize("table", ['ignore = "tuner:models.Cache"', "ignores = []", "ignore = ["])
def test_a_bad_table_of_ignores(library, capsys, table):
    write("pyproject.toml", f"[tool.stackshake]\n{table}\n")
    assert cli.run(["check", "vllm==0.11.0"]) == 2
    assert "pyproject.toml" in capsys.readouterr().err
