"""The gate against the user's files and the latest attempt. The runs are real, and their probes made up."""

import json
import shutil
import sys
import venv
from pathlib import Path

import pytest

from made_up_results import probes, stack, write
from stackshake.cli import run
from stackshake.errors import RunnerError
from stackshake.matrix.load import load_matrix
from stackshake.pipeline.keys import planned_inputs
from stackshake.probing.values import ProbesOutcome
from stackshake.results.model import CellSide

MATRIX = """
defaults: {{interpreter: {python}}}
stacks:
  - {{name: production}}
  - {{name: candidate, interpreter: env, code: [src], env: {{NCCL_DEBUG: WARN, STORAGE: first-value}}}}
"""


def edit(path, old, new):
    assert old in Path(path).read_text()
    Path(path).write_text(Path(path).read_text().replace(old, new))


def install(name):
    (site,) = Path("env").glob("lib/*/site-packages")
    (site / f"{name}-1.0.dist-info").mkdir()
    (site / f"{name}-1.0.dist-info/METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")


def matrix(*flags):
    return run(["matrix", "--runtime", "venv", *flags])


@pytest.fixture
def gate(tmp_path, monkeypatch, capsys):
    """After one good run: the exit code and the answer of `diff`, by default from production to candidate."""
    (tmp_path / "project/src").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("STACKSHAKE_CACHE", str(tmp_path / "cache"))
    venv.create("env", symlinks=True)
    Path("src/train.py").write_text("import json\n")
    Path("matrix.yaml").write_text(MATRIX.format(python=sys.executable))
    outcome = ProbesOutcome(verdict="partial", probes=probes({"gloo": "pass", "nccl": "untested"}))
    for method in ("stack", "pair"):
        monkeypatch.setattr(f"stackshake.probing.prober.Prober.{method}", lambda *_, **__: outcome)
    assert matrix() == 0

    def gate(*arguments):
        capsys.readouterr()
        code = run(["diff", *(arguments or ("results", *BETWEEN)), "--json"])
        return code, json.loads(capsys.readouterr().out)["summary"]

    assert gate()[0] == 0
    return gate


BETWEEN = ("--from", "production", "--to", "candidate")
EDITS = {
    "candidate was edited in matrix.yaml": lambda: edit("matrix.yaml", "WARN", "INFO"),
    "a value in the env of candidate": lambda: edit("matrix.yaml", "first-value", "second-value"),
    "code or probes of candidate": lambda: edit("src/train.py", "json", "peft"),
    "what is installed in candidate": lambda: install("peft"),
}


@pytest.mark.parametrize("said", EDITS)
def test_a_candidate_that_changed_is_no_evidence_until_it_has_run(gate, said):
    shutil.copytree("results", "before")
    EDITS[said]()
    for arguments in ((), ("before", "results"), ("results", *BETWEEN, "-f", "matrix.yaml")):
        code, answer = gate(*arguments)
        assert code == 3 and said in answer
    assert gate("results", *BETWEEN, "--as-recorded")[0] == 0
    matrix()
    assert gate()[0] == gate("before", "results")[0] == 0


def test_the_matrix_file_is_found_from_anywhere_and_for_saved_json(gate, monkeypatch, capsys):
    shutil.move("matrix.yaml", "other.yaml")
    matrix("-f", "other.yaml", "--json")
    Path("saved.json").write_text(capsys.readouterr().out)
    edit("other.yaml", "WARN", "INFO")
    assert gate("saved.json", *BETWEEN)[0] == 3
    monkeypatch.chdir("..")
    assert gate("project/results", *BETWEEN)[0] == 3


def test_a_stack_that_was_added_and_never_ran_is_no_evidence(gate):
    Path("matrix.yaml").write_text(Path("matrix.yaml").read_text() + "  - {name: third}\n")
    assert gate("results", "results") == (3, "No evidence: third was added to matrix.yaml, and has not run.")
    matrix("--only", "production")
    assert gate("results", "results")[0] == 0


def test_an_interpreter_that_is_gone_is_no_evidence(gate):
    shutil.move("env", "elsewhere")
    assert gate() == (3, "No evidence: the environment of candidate is gone; run `stackshake matrix` again.")


@pytest.mark.parametrize("broken", ["probing.prober.Prober.stack", "pipeline.run.open_runtimes"])
def test_an_earlier_result_does_not_stand_in_for_the_latest_attempt(gate, monkeypatch, broken):
    def fault(*_):
        raise RunnerError("the runner is down")

    with monkeypatch.context() as patch:
        patch.setattr(f"stackshake.{broken}", fault)
        assert matrix() == 3
    run(["merge", "results", "--out", "merged"])
    for folder in ("results", "merged"):
        code, answer = gate(folder, *BETWEEN)
        assert code == 3 and "in its latest attempt" in answer and "the runner is down" in answer
    assert matrix() == 0 and gate()[0] == 0


@pytest.mark.parametrize(
    ("candidate", "file", "old", "new", "said"),
    [
        ("listed", "project/base.txt", "2.8.0", "2.9.0", "project/requirements.txt has changed"),
        ("listed", "locks/listed.x86_64.txt", "filelock==3.18.0", "filelock==3.19.0", "the lock"),
        ("built", "project/Dockerfile", "pip install", "pip install -U", "project/Dockerfile has changed"),
        ("built", "project/base.txt", "2.8.0", "2.9.0", "project/Dockerfile has changed"),
    ],
)
def test_an_edit_to_any_of_the_candidates_files_is_seen(
    tmp_path, monkeypatch, capsys, candidate, file, old, new, said
):
    project = Path(__file__).parents[1] / "compat/release-2"
    monkeypatch.chdir(shutil.copytree(project, tmp_path / "p", ignore=shutil.ignore_patterns("results")))
    monkeypatch.setenv("STACKSHAKE_CACHE", str(tmp_path / "cache"))
    planned = load_matrix()
    inputs, entries = planned_inputs(planned), {item.id: item.entry() for item in planned.stacks}
    cells = [
        stack(
            name,
            inputs=min(inputs["stack", name]),
            sides={"stack": CellSide(stack=name, entry=entries[name])},
        )
        for name in ("existing", candidate)
    ]
    write(Path("results/all.json"), *cells)
    command = ["diff", "results", "--from", "existing", "--to", candidate]
    assert run(command) == 0
    edit(file, old, new)
    assert run(command) == 3 and said in capsys.readouterr().out.splitlines()[-1]
