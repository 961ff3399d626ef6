"""Which result decides a `push`, and what is refused before any engine is asked."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from stackshake import cli
from stackshake.cli.output.cells import print_cells
from stackshake.errors import InputError
from stackshake.matrix.load import load_matrix
from stackshake.pipeline.keys import planned_inputs
from stackshake.results.model import Cell, CellSide, Hardware, ProbeResult
from stackshake.results.store import load_results, save_cell
from stackshake.runtimes import shipping
from stackshake.runtimes.registry import repository_of
from stand_ins import write

ID, OTHER = (f"sha256:{digit * 64}" for digit in "12")
TARGET = "registry.example/team/train"


def result(verdict, image=ID, cards="A800", day=1, status=None, **more):
    status = status or {"partial": "untested"}.get(verdict, verdict)
    return Cell(
        kind="stack",
        id="a",
        verdict=verdict,
        probes=(ProbeResult(name="nccl", status=status),) * (status in ("pass", "fail", "untested")),
        sides={"stack": CellSide(stack="a", image=image, lock="abc")},
        hardware=Hardware(accelerator="cuda", model=cards),
        time=f"2026-01-0{day}T00:00:00Z",
        **more,
    )


@pytest.fixture
def push(tmp_path, monkeypatch):
    """Returns the exit code, and the labels of what a stand-in for the engine was to push."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "stackshake.runtimes.podman.engine.open_engine", lambda _: SimpleNamespace(close=list)
    )

    def push(cells, *flags, stack="a"):
        sent = {}
        monkeypatch.setattr(
            shipping, "push_probed", lambda _, cell, *rest: sent.update(shipping.labels_of(cell))
        )
        for cell in cells:
            save_cell(tmp_path / "results", cell)
        return cli.run(["push", stack, TARGET, *flags]), sent.get("org.stackshake.verdict")

    return push


@pytest.mark.parametrize(
    ("cells", "plain", "forced"),
    [
        ([result("pass")], (0, "pass"), (0, "pass")),
        ([result("partial")], (0, "partial"), (0, "partial")),
        ([result("fail")], (1, None), (0, "fail")),
        ([result("fail", known="listed")], (1, None), (0, "fail")),
        ([result("pass", status="fail")], (1, None), (0, "fail")),
        ([result("error")], (3, None), (0, "error")),
        ([result("unbuildable", image=None)], (3, None), (3, None)),
        ([result("pass", image=None)], (3, None), (3, None)),
        ([result("fail"), result("pass", cards="H100", day=2)], (1, None), (0, "fail")),
        ([result("fail", OTHER), result("pass", cards="H100", day=2)], (0, "pass"), (0, "pass")),
        ([result("pass", OTHER), result("partial", cards="H100", day=2)], (0, "partial"), (0, "partial")),
        (
            [replace(result("pass"), sides={"stack": CellSide(stack="a", image=ID, image_name="a.sif")})],
            (3, None),
            (3, None),
        ),
        ([], (2, None), (2, None)),
    ],
)
def test_force_overrules_a_verdict_and_never_changes_its_label(push, cells, plain, forced):
    assert (push(cells), push(cells, "--force")) == (plain, forced)


def test_a_stack_without_a_result_or_beside_a_damaged_one_is_not_pushed(push, tmp_path, capsys):
    assert push([result("pass")], stack="b") == (2, None)
    assert "no result of a stack 'b'" in capsys.readouterr().err
    write(tmp_path / "results/stack-a.json", "{")
    assert push([]) == (2, None)


def test_a_stack_that_was_edited_since_its_result_is_not_pushed(push, tmp_path):
    file = write(tmp_path / "matrix.yaml", "stacks: [{name: a, image: 'example/a:1'}]")
    (inputs,) = planned_inputs(load_matrix(file))["stack", "a"]
    assert push([result("pass", inputs=inputs)]) == (0, "pass")
    write(file, "stacks: [{name: a, image: 'example/a:2'}]")
    assert push([], "--force") == (3, None)


@pytest.mark.parametrize(
    "reference",
    ["train", "team/train:1", "registry.example/Train", f"{TARGET}@{ID}", f"{TARGET}:", f"{TARGET}:a b"],
)
def test_a_reference_names_its_registry(reference):
    with pytest.raises(InputError, match="HOST/REPOSITORY"):
        shipping.tagged(reference, "a")
    with pytest.raises(InputError, match="HOST/REPOSITORY"):
        repository_of({"registry": reference})


def test_the_default_tag_is_the_stacks_id():
    assert shipping.tagged("localhost:5000/train", "cuda-py3.11") == "localhost:5000/train:cuda-py3.11"
    assert shipping.tagged(f"{TARGET}:v1", "a") == f"{TARGET}:v1"


def test_an_images_name_is_stored_exactly_and_printed_whole(tmp_path, capsys):
    name = f"registry.example:5000/team/{'long/' * 40}train@{ID}"
    save_cell(tmp_path, replace(result("pass"), sides={"stack": CellSide(stack="a", image_name=name)}))
    print_cells(load_results([tmp_path]).cells)
    assert f"image a: {name}\n" in capsys.readouterr().out
