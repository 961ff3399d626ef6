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
        code = run(["check", *map(str, arguments), "--json"])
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
        ("trl 0.26.0 vllm 0.11.0 deepspeed 0.16.9", 0, ["deepspeed"]),
        ("vllm==0.19.0 openrlhf==0.9.10", 0, ["openrlhf"]),
        ("vllm==0.8.5.post1 xformers==0.0.29.post2", 0, []),
        ("vllm==0.8.5.post1 xformers==0.0.30", 1, []),
        ("trl 0.26.0 vllm 0.99.0", 3, ["vllm"]),
        ("trl 0.12.0 vllm 0.6.3", 3, ["trl"]),
        ("trl 0.16.1 vllm 0.5.4", 3, ["vllm"]),
        ("vllm 0.11.1.dev12+gabc123", 3, ["vllm"]),
        ("deepspeed 0.16.9", 3, ["deepspeed"]),
        ("it does not work", 3, []),
        ("trl 0.23.1 vllm 0.12.0 sglang 0.5.5", 1, ["sglang"]),
    ],
)
def test_the_exit_code_and_what_it_has_no_data_on(check, text, code, no_data):
    got, found = check(text)
    assert (got, [each["package"] for each in found["no_data"]]) == (code, no_data)


def test_files_for_a_trainer_and_a_server(check, tmp_path):
    (tmp_path / "train.txt").write_text("trl==0.24.0\nvllm==0.11.0\ntransformers>=4.56\nnumpy==2.2.6\n")
    (tmp_path / "serve.txt").write_text("trl==0.23.1\nvllm==0.11.0\n")
    code, found = check(tmp_path / "train.txt", "--server", tmp_path / "serve.txt")
    assert (code, found["findings"][0]["failure"], found["findings"][0]["side"]) == (
        1,
        "protocol-mismatch",
        "pair",
    )
    assert found["nearest"][0]["server"] == {"trl": "0.24.0", "vllm": "0.11.0"}
    assert found["notes"] == ["transformers>=4.56 is left out: it names no one release"]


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
        ([], "Missing argument"),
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
    assert len(measured) == len(set(measured)) == 2
