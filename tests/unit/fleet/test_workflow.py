import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from made_up_results import pair, stack, write
from stackshake.fleet.workflow import own_workflow, user_workflow
from stackshake.results.model import Prediction
from stackshake.results.store import load_results
from stackshake.util import resources

WORKFLOW = yaml.safe_load(user_workflow())
MATRIX = "version: 1\nstacks:\n- {name: a, torch: 2.8.0}\n- {name: b, torch: 2.6.0}\n"


def run_step(folder, job, name, **env):
    """Run one step's script as a runner does."""
    script = next(step["run"] for step in WORKFLOW["jobs"][job]["steps"] if name in step.get("name", ""))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, "PATH": path, "RUNNER_TEMP": str(folder / "temp"), **env}
    return subprocess.run(["bash", "-ec", script], cwd=folder, env=env, capture_output=True, text=True)


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH")
@pytest.mark.parametrize("workflow", [user_workflow, own_workflow])
def test_actionlint_passes(workflow):
    done = subprocess.run(["actionlint", "-"], input=workflow(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_this_repositorys_workflow_is_the_templates():
    assert (resources.ROOT / ".github/workflows/matrix.yml").read_text() == own_workflow()


def test_no_fork_can_start_it_and_only_pages_may_write():
    assert set(WORKFLOW[True]) == {"schedule", "workflow_dispatch", "push"}  # YAML reads `on` as true
    assert WORKFLOW["permissions"] == {"contents": "read"}
    assert [name for name, job in WORKFLOW["jobs"].items() if "permissions" in job] == ["pages"]


def test_no_expression_is_pasted_into_a_script():
    scripts = [step.get("run", "") for job in WORKFLOW["jobs"].values() for step in job["steps"]]
    assert not [script for script in scripts if "${{" in script]


def test_every_option_that_it_uses_exists(cli):
    commands = re.findall(r"^ +(?:run: )?stackshake (\w+)(.*)", user_workflow(), re.M)
    assert {name for name, _ in commands} == {"lock", "fleet", "matrix", "merge", "publish", "diff"}
    for name, arguments in commands:
        usage = cli(name, "--help").stdout
        assert usage
        assert [option for option in re.findall(r"--[\w-]+", arguments) if option not in usage] == []


@pytest.mark.parametrize(
    ("labels", "busy", "idle"), [("", "hosted", "hardware"), ("gpu", "hardware", "hosted")]
)
def test_only_labelled_runners_are_waited_for(tmp_path, labels, busy, idle):
    (tmp_path / "matrix.yaml").write_text(MATRIX)
    env = {"GPU_LABELS": labels, "NPU_LABELS": "npu", "SHARDS": "3", "GITHUB_OUTPUT": "outputs"}
    assert run_step(tmp_path, "plan", "Divide", **env).returncode == 0
    outputs = dict(line.split("=", 1) for line in (tmp_path / "outputs").read_text().splitlines())
    assert outputs[idle] == "[]"
    assert [job["shard"] for job in json.loads(outputs[busy])] == ["1/3", "2/3", "3/3"]
    assert sum(job["pairs"] for job in json.loads(outputs[busy])) == 4


def test_a_missing_shard_is_published_as_untested_and_fails_the_diff(tmp_path):
    (tmp_path / "matrix.yaml").write_text(MATRIX)
    write(tmp_path / "temp/shards/shard-1/a.json", stack("a"))
    write(tmp_path / "temp/baseline.json", stack("a"), stack("b"))
    for step in ("Merge", "Publish"):
        done = run_step(tmp_path, "report", step)
        assert done.returncode == 0, done.stderr
    published = load_results([tmp_path / "temp/site/compatibility.json"]).cells
    untested = dict.fromkeys(["b", "a+a", "a+b", "b+a", "b+b"], "untested")
    assert {cell.id: cell.verdict for cell in published} == {"a": "pass", **untested}
    assert run_step(tmp_path, "report", "Compare", GITHUB_STEP_SUMMARY="summary").returncode == 1
    assert "| b | pass → untested | no shard reported this cell" in (tmp_path / "summary").read_text()


@pytest.mark.parametrize(
    ("candidate", "waiver", "code", "answer"),
    [
        ("error", "", 3, "No evidence"),
        ("partial", "", 1, "upgrade both sides together"),
        ("partial", "yes", 0, "No regression"),
    ],
)
def test_the_gates_answer_reaches_the_log_the_summary_and_the_exit_code(
    tmp_path, candidate, waiver, code, answer
):
    rule = Prediction(probe="nccl", failure="nccl-version-mismatch", detail="two NCCLs")
    mixed = pair("a", "b", candidate, predictions=(rule,) * (candidate == "partial"))
    write(tmp_path / "temp/results/r.json", stack("a", "partial"), stack("b", candidate), mixed)
    env = {"PRODUCTION": "a", "CANDIDATE": "b", "ALLOW_PREDICTED": waiver, "GITHUB_STEP_SUMMARY": "summary"}
    done = run_step(tmp_path, "report", "Gate", **env)
    assert done.returncode == code
    assert answer in done.stdout and answer in (tmp_path / "summary").read_text()


@pytest.mark.parametrize(("verdict", "kept"), [("fail", True), ("error", False)])
def test_a_run_that_measured_nothing_does_not_become_the_baseline(tmp_path, verdict, kept):
    for path in ("temp/results/r.json", "temp/site/compatibility.json"):
        write(tmp_path / path, stack("a", verdict))
    done = run_step(tmp_path, "report", "Keep")
    assert (done.returncode == 0, (tmp_path / "temp/baseline.json").exists()) == (kept, kept)


def test_pages_deploys_the_artifact_of_the_attempt_in_which_the_report_ran():
    report, pages = WORKFLOW["jobs"]["report"], WORKFLOW["jobs"]["pages"]
    name = next(step["with"]["name"] for step in report["steps"] if step.get("id") == "site")
    assert "github.run_attempt" in name and report["outputs"]["artifact"] == name
    assert pages["steps"][0]["with"]["artifact_name"] == "${{ needs.report.outputs.artifact }}"


def test_every_action_is_of_a_version_that_runs_on_node_24():
    first = {"checkout": 5, "setup-uv": 7, "upload-artifact": 6, "download-artifact": 7}
    first |= {"cache": 5, "upload-pages-artifact": 5, "deploy-pages": 5}
    used = re.findall(r"uses: [\w-]+/([\w-]+)\S*@v(\d+)", user_workflow())
    assert {action for action, _ in used} == set(first)
    assert [action for action, version in used if int(version) < first[action]] == []
