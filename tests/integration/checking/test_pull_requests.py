"""`check --base`, the formats for pull requests, and the steps of action.yml."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from local_index import LocalIndex
from stackshake import cli
from stackshake.util.resources import ROOT

SOUND, BROKEN = "tuner==1.0\nmodels==2.1\n", "tuner==1.0\nmodels==3.0\n"
STEPS = {step.get("id"): step for step in yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]}


def test_only_findings_that_the_base_lacks_decide(library, check, commit):
    sound = commit({"env/requirements.txt": SOUND})
    broken = commit({"env/requirements.txt": BROKEN, "env/old.py": "from models import Cache\n"})
    assert check("env", "--base", sound)[0] == 1
    commit(
        {"env/requirements.txt": BROKEN.replace("3.0", "3.1"), "env/old.py": "\n\nfrom models import Cache\n"}
    )
    code, found = check(Path("env").absolute(), "--base", broken)
    assert (code, len(found["in_base"])) == (0, 2)
    commit({"env/new.py": "from models import Cache\n"})
    assert [finding["id"] for finding in check("env", "--base", broken)[1]["findings"]] == [
        "env/new.py:models.Cache"
    ]


def test_a_base_may_be_another_input_or_lack_the_file(library, check, commit):
    empty = commit({"README": ""})
    commit({"requirements.txt": BROKEN})
    assert check("requirements.txt", "--base", "tuner==1.0 models==3.1")[0] == 0
    assert check("requirements.txt", "--base", empty)[0] == 1


@pytest.mark.parametrize(
    "change",
    [
        {"requirements.txt": "--extra-index-url URL/simple\n" + SOUND},
        {"requirements.txt": "--find-links URL/files\n" + SOUND},
        {"requirements.txt": "models @ URL/${SECRET}/models-2.1-py3-none-any.whl\n"},
        {"uv.toml": '[[index]]\nurl = "URL/simple"\n'},
        {"pyproject.toml": '[tool.uv]\nhttp-proxy = "URL"\n'},
    ],
)
def test_an_index_that_only_the_change_names_is_never_asked(library, check, commit, monkeypatch, change):
    monkeypatch.setenv("SECRET", "hunter2")
    monkeypatch.delenv("UV_NO_CONFIG")
    base = commit({"requirements.txt": SOUND})
    with LocalIndex() as other:
        url = other.root()
        commit({name: text.replace("URL", url) for name, text in change.items()})
        code, found = check("requirements.txt", "--base", base)
        assert other.requests == []
    assert code == 3 and "no index was asked" in found["no_data"][0]["reason"]


@pytest.fixture
def shown(library, commit, capsys):
    """The answer in a format, for a break in a pin and one in a file with a hostile name."""
    commit(
        {"env/requirements.txt": BROKEN, "env/a,b: <img src=x> [c](d)|%0A.py": "from models import Cache\n"}
    )

    def call(output):
        os.chdir("env")
        assert cli.run(["check", ".", "--format", output]) == 1
        return capsys.readouterr().out

    return call


def test_annotations_stand_on_the_pin_and_on_the_line(shown):
    errors = sorted(
        line.split("::")[1] for line in shown("github").splitlines() if line.startswith("::error")
    )
    assert [error.partition(",title")[0] for error in errors] == [
        "error file=env/a%2Cb%3A <img src=x> [c](d)|%250A.py,line=1",
        "error file=env/requirements.txt,line=2",
    ]


def test_markdown_keeps_names_as_text(shown):
    text = shown("markdown")
    assert "<img" not in text and "[c](d)" not in text
    assert {row.replace("\\|", "").count("|") for row in text.splitlines() if row.startswith("|")} == {5}


def test_sarif_has_each_finding_with_its_rule_and_place(shown):
    (run,) = json.loads(shown("sarif"))["runs"]
    assert {result["ruleId"] for result in run["results"]} == {
        rule["id"] for rule in run["tool"]["driver"]["rules"]
    }
    places = [result["locations"][0]["physicalLocation"] for result in run["results"]]
    assert sorted((place["artifactLocation"]["uri"], place["region"]["startLine"]) for place in places) == [
        ("env/a%2Cb%3A%20%3Cimg%20src%3Dx%3E%20%5Bc%5D%28d%29%7C%250A.py", 1),
        ("env/requirements.txt", 2),
    ]


@pytest.fixture
def action(library, tmp_path_factory):
    """Runs the action's steps on the working folder, with this stackshake in place of a new install."""
    temp = tmp_path_factory.mktemp("runner")
    (temp / "stackshake-venv").symlink_to(sys.prefix)

    def run(base):
        output, summary = temp / "output", temp / "summary"
        output.write_text("")
        summary.write_text("")
        env = dict.fromkeys(STEPS["check"]["env"], "") | {"INPUT_PATH": ".", "INPUT_BASE": base}
        env |= {
            "RUNNER_TEMP": temp,
            "GITHUB_ACTION_PATH": ROOT,
            "GITHUB_OUTPUT": output,
            "GITHUB_STEP_SUMMARY": summary,
        }
        for step in ("workspace", "check"):
            command = ["bash", "-eo", "pipefail", "-c", STEPS[step]["run"]]
            done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
        return done, output.read_text().strip(), summary.read_text()

    return run


def test_the_action_fails_a_bump_that_breaks_and_shows_the_change_that_mends_it(action, commit):
    base = commit({"requirements.txt": SOUND})
    ran = "open('ran', 'w')\n"
    bump = commit({"requirements.txt": BROKEN, "setup.py": ran, "sitecustomize.py": ran, "yaml.py": ran})
    done, output, summary = action(base)
    assert (done.returncode, output) == (1, "answer=breaks"), done.stderr
    assert "::error file=requirements.txt,line=2" in done.stdout
    assert "-tuner==1.0\n+tuner==2.0" in summary and "-models" not in summary
    assert not Path("ran").exists() and Path("requirements.txt").read_text() == BROKEN
    commit({"README": "no pin moves"})
    done, output, _ = action(bump)
    assert (done.returncode, output) == (0, "answer=no-known-problem"), done.stderr


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH")
def test_the_action_passes_actionlint(commit):
    steps = [
        {"id": "a", "uses": "./", "with": {"path": "uv.lock"}},
        {"run": "echo '${{ steps.a.outputs.answer }}'"},
    ]
    own = [{key: value for key, value in step.items() if key != "env"} for step in STEPS.values()]
    jobs = {name: {"runs-on": "ubuntu-latest", "steps": run} for name, run in (("user", steps), ("own", own))}
    workflow = yaml.safe_dump({"on": "pull_request", "jobs": jobs})
    commit({"action.yml": (ROOT / "action.yml").read_text(), ".github/workflows/check.yml": workflow})
    for command in (["actionlint"], ["shellcheck", ROOT / "scripts/check-pull-request"]):
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout


def test_the_pre_commit_hook_fails_on_a_break(library, commit):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    for text, code in ((SOUND, 0), (BROKEN, 1)):
        commit({"requirements.txt": text})
        assert cli.run([*hook["entry"].split()[1:], *hook["args"]]) == code
