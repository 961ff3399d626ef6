"""`check` on the command line, and what `explain` and `plan` show of it."""

import json
import subprocess
import sys

import pytest

from stackshake.cli import run
from stackshake.results.model import Cell, ProbeResult
from stackshake.results.store import save_cell


@pytest.fixture
def check(capsys):
    def call(*arguments):
        code = run(["check", *map(str, arguments), "--json", "--offline"])
        return code, json.loads(capsys.readouterr().out)

    return call


def test_a_break(check):
    code, found = check("trl 0.23.1, vllm 0.12.0")
    assert (code, found["answer"]) == (1, "breaks")
    assert {key: found["findings"][0][key] for key in ("failure", "basis", "detail")} == {
        "failure": "api-mismatch",
        "basis": "source",
        "detail": "trl 0.23.1 imports vllm.sampling_params.GuidedDecodingParams, last in vllm 0.11.2",
    }
    assert found["nearest"][0]["versions"] == {"trl": "0.23.1", "vllm": "0.11.2"}


@pytest.mark.parametrize(
    ("text", "code", "no_data"),
    [
        ("trl==0.26.0 vllm==0.11.0", 0, []),
        ("trl 0.26 vllm 0.11 torch 2.9.0+cu128", 0, []),
        ("trl 0.26.0 vllm 0.11.0 deepspeed 0.16.9", 3, ["deepspeed"]),
        ("vllm==0.19.0 openrlhf==0.9.10", 3, ["openrlhf"]),
        ("vllm==0.8.5.post1 xformers==0.0.29.post2", 0, []),
        ("vllm==0.8.5.post1 xformers==0.0.30", 1, []),
        ("trl 0.26.0 vllm 0.99.0", 3, ["vllm"]),
        ("trl 0.12.0 vllm 0.6.3", 3, ["trl"]),
        ("trl 0.16.1 vllm 0.5.4", 3, ["vllm"]),
        ("vllm 0.11.1.dev12+gabc123", 3, ["vllm"]),
        ("deepspeed 0.16.9", 3, ["deepspeed"]),
        ("it does not work", 3, []),
        ("vllm 12.0", 3, ["vllm"]),
        ("vllm 0.12.0 tlr 0.23.1", 3, ["tlr"]),
        ("vllm 0.12.0 trl main", 3, ["trl"]),
        ("vllm 0.12.0 trl^0.23", 3, ["trl"]),
        ("transformers 5.0.0 torch 2.2.2", 3, []),
        ("trl 0.23.1 vllm 0.12.0 sglang 0.5.5", 1, ["sglang"]),
    ],
)
def test_the_exit_code_and_what_it_has_no_data_on(check, text, code, no_data):
    got, found = check(text)
    assert (got, [missing["package"] for missing in found["no_data"] if missing["package"]]) == (
        code,
        no_data,
    )


def test_files_for_a_trainer_and_a_server(check, tmp_path):
    (tmp_path / "train.txt").write_text("trl==0.24.0\nvllm==0.11.0\ntransformers>=4.56,<5\nnumpy==2.2.6\n")
    (tmp_path / "serve.txt").write_text("trl==0.23.1\nvllm==0.11.0\n")
    code, found = check(tmp_path / "train.txt", "--server", tmp_path / "serve.txt")
    assert (code, found["findings"][0]["failure"], found["findings"][0]["side"]) == (
        1,
        "protocol-mismatch",
        "pair",
    )
    assert found["nearest"][0]["server"] == {"trl": "0.24.0", "vllm": "0.11.0"}
    assert found["notes"] == ["transformers<5,>=4.56 is taken to be 4.57.6"]


def test_a_report_of_two_sides_is_a_pair(check):
    _, found = check("init_communicator hangs in GRPO.\nTrainer: vllm 0.10.0\nServer: vllm 0.8.4")
    assert found["server"] == {"vllm": "0.8.4"}
    assert {"barrier-mismatch", "nccl-version-mismatch"} == {each["failure"] for each in found["findings"]}


def test_a_package_that_is_needed_and_not_declared(check):
    stack = "ms-swift==3.6.4\nvllm==0.8.5.post1\n"
    found = [str(check(text)[1]["warnings"]) for text in (stack, f"{stack}math-verify==0.8.0\n")]
    assert ["install math-verify" in each for each in found] == [True, False]


def test_results_of_ones_own(check, tmp_path):
    versions = {"vllm": "0.11.0", "trl": "0.26.0"}
    failed = ProbeResult(name="protocol", status="fail", failure="weights-mismatch", detail="old weights")
    save_cell(tmp_path, Cell(kind="stack", id="mine", verdict="fail", versions=versions, probes=(failed,)))
    code, found = check("trl 0.26.0 vllm 0.11.0", "--results", tmp_path)
    assert (code, [each["basis"] for each in found["findings"]]) == (1, ["measured"])


def test_results_that_cannot_be_read_are_no_evidence(check, tmp_path, capsys):
    assert run(["check", "trl 0.26.0 vllm 0.11.0", "--results", str(tmp_path)]) == 2
    assert "no results in" in capsys.readouterr().err
    (tmp_path / "stack-mine.json").write_text('{"format": 1, "cells": [{"kind": "st')
    code, found = check("trl 0.26.0 vllm 0.11.0", "--results", tmp_path)
    assert code == 3 and "stack-mine.json" in found["no_data"][0]["reason"]


@pytest.mark.parametrize(
    ("text", "failure", "nearest"),
    [
        ("vllm 0.36.0 driver 535.104.05", "driver-too-old", "vllm 0.19.1"),
        ("vllm 0.30.0 cuda 12.6 driver 560.35", "driver-too-old", "vllm 0.19.1"),
        ("torch 2.11.0 driver 570.86.15", "driver-too-old", "torch 2.10.0"),
        ("torch 2.8.0+cu128 driver 470.82", "driver-too-old", None),
        ("torch 2.2.2 python 3.13", "unbuildable", "python 3.12"),
        ("vllm 0.11.0 torch 2.8.0+cpu", "library-missing", None),
        ("torch 2.8.0 nvidia-nccl-cu12 2.27.3 nvidia-nccl-cu13 2.28.9", "mixed-install", None),
        ("torch 2.11.0+cu126 driver 535.104.05", None, None),
        ("vllm 0.19.1 driver 535.104.05", None, None),
        ("vllm 0.36.0 driver 580.65.06", None, None),
    ],
)
def test_the_driver_python_and_build_count(check, text, failure, nearest):
    _, found = check(text)
    assert [finding["failure"] for finding in found["findings"]] == ([failure] if failure else [])
    if nearest:
        name, version = nearest.split()
        assert found["nearest"][0]["changes"] == {"stack": {name: version}}


def test_a_finding_has_fields_and_an_id_that_outlasts_versions(check):
    first, second = (
        check(text)[1]["findings"][0] for text in ("trl 0.23.1 vllm 0.12.0", "trl 0.22.2 vllm 0.13.0")
    )
    assert first["id"] == second["id"] == "trl:vllm.sampling_params.GuidedDecodingParams"
    assert (first["kind"], first["package"], first["provider"], first["last_with"]) == (
        "import",
        "trl",
        "vllm",
        "0.11.2",
    )


def test_versions_beside_a_file_take_the_place_of_its_pins(check, tmp_path):
    (file := tmp_path / "requirements.txt").write_text("trl==0.23.1\nvllm==0.11.2\ntransformers==4.57.3\n")
    assert check(file)[0] == 0
    assert check(file, "vllm==0.12.0")[0] == 1
    assert check(file, "--driver", "470.82")[0] == 1


def test_a_file_that_leaves_a_breaking_release_open_is_no_yes(check, tmp_path):
    (file := tmp_path / "requirements.txt").write_text("vllm==0.11.0\n")
    assert check(file)[1]["answer"] == "unknown"


@pytest.mark.parametrize("override", ["4.55.4", "5.4.0"])
def test_an_override_is_a_warning_unless_something_breaks(check, tmp_path, override):
    (file := tmp_path / "pyproject.toml").write_text(
        f"""[project]
        name = "a"
        version = "1"
        dependencies = ["vllm==0.12.0", "transformers"]
        [tool.uv]
        override-dependencies = ["transformers=={override}"]"""
    )
    _, found = check(file)
    assert found["answer"] == "no-known-problem"
    assert "sets on purpose" in str(found["warnings"])
    file.write_text(file.read_text().replace("0.12.0", "0.11.0").replace(override, "5.4.0"))
    assert check(file)[1]["answer"] == "breaks"


def test_no_known_problem_is_not_called_a_pass(capsys):
    assert run(["check", "trl 0.26.0 vllm 0.11.0"]) == 0
    text = capsys.readouterr().out
    assert "This stack was not measured" in text
    assert "pass" not in text


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["missing.txt"], "no such file"),
        (["-", "--server", "-"], "only one side"),
        (["vllm 0.11.0", "--python", sys.executable], "no file or versions beside it"),
        (["vllm 0.11.0", "--code", "nowhere.py"], "nowhere.py: no such file"),
        (["vllm 0.11.0", "--extra", "vllm"], "a part of a project"),
        (["vllm 0.11.0", "--driver", "new"], "570.86.15"),
        (["vllm 0.11.0", "--format", "xml"], "sarif"),
        (["vllm 0.11.0", "--base", "no-such-branch"], "no git revision"),
        (["vllm 0.11.0", "--sever", "vllm 0.11.0"], "--server"),
        (["vllm 0.11.0", "--results"], "requires an argument"),
        (["vllm 0.11.0", "--results", "nowhere"], "nowhere: no such results"),
    ],
)
def test_bad_input(capsys, arguments, said):
    assert run(["check", *arguments]) == 2
    assert said in capsys.readouterr().err


def test_it_loads_nothing_that_builds_or_connects():
    code = "import sys; from stackshake.cli import run; run(['check', 'vllm 0.11.0']); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {
        "typer",
        "docker",
        "requests",
        "rich",
        "jinja2",
        "stackshake.pipeline",
        "stackshake.probing",
    }


def test_explain_points_it_out(capsys):
    assert run(["explain", "trl 0.23.1 vllm 0.12.0"]) == 0
    assert "GuidedDecodingParams" in capsys.readouterr().out
    run(["explain", "trl 0.23.1 vllm 0.12.0", "--json"])
    assert json.loads(capsys.readouterr().out)["check"]["answer"] == "breaks"


def test_plan_points_it_out(capsys, tmp_path):
    (tmp_path / "matrix.yaml").write_text(
        """
        stacks:
          - {name: broken, vllm: 0.12.0, packages: [trl==0.23.1], role: server}
          - {name: old, vllm: 0.11.0, trl: 0.23.1}
          - {name: new, vllm: 0.11.0, trl: 0.24.0}
          - {name: forced, vllm: 0.11.0, torch: 2.7.1, force: true}
        pairs: [{trainer: new, server: old}, {trainer: old, server: new}]
        """
    )
    assert run(["plan", "-f", str(tmp_path / "matrix.yaml")]) == 0
    assert "Nearest: vllm 0.11.2" in capsys.readouterr().err
    run(["plan", "-f", str(tmp_path / "matrix.yaml"), "--json"])
    assert list(json.loads(capsys.readouterr().out)["breaks"]) == ["broken", "new+old"]


def test_a_stack_that_two_runs_measured_alike_is_printed_once(capsys):
    assert run(["check", "vllm 0.8.5.post1"]) == 0
    measured = [row for row in capsys.readouterr().out.splitlines() if row.startswith("  measured")]
    assert len(measured) == 1
