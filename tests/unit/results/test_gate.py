"""The gate's four answers. Every cell here is made up."""

import json
from dataclasses import replace

import pytest

from made_up_results import A100, CPU, H100, pair, probes, stack, write
from stackshake.cli import run
from stackshake.results import diff_output
from stackshake.results.diff import ResultSet, compare_runs
from stackshake.results.gate import compare_stacks
from stackshake.results.merge import current
from stackshake.results.model import CellSide, Prediction, ProbeResult

NCCL = (
    Prediction(probe="nccl", failure="nccl-version-mismatch", detail="predicted to fail: 2.21 meets 2.27"),
)
NO_TORCH = {"imports": "fail", "install": "pass", "gloo": "untested"}
BOTH = [stack("p"), stack("c")]
SELVES = [pair("p", "p"), pair("c", "c")]
MIXED = [pair("p", "c"), pair("c", "p")]


def built(name, verdict="pass", statuses=None, packages=None, entry=None, **fields):
    side = CellSide(stack=name, entry={"name": name, **(entry or {})}, packages=packages or {})
    return stack(name, verdict, statuses, sides={"stack": side}, **fields)


def playing(role, *names):
    return [built(name, entry={"role": role}) for name in names]


TRAINERS = playing("trainer", "p", "c") + playing("server", "s")
SERVERS = playing("server", "p", "c") + playing("trainer", "t")


def failing(name, failure, detail="it broke", **fields):
    return built(
        name, "fail", probes=probes({"abi": "fail", "gloo": "pass"}, failure=failure, detail=detail), **fields
    )


def predicted(trainer, server):
    return pair(trainer, server, "partial", predictions=NCCL)


def without_cards(cells):
    return [replace(cell, verdict="partial", probes=stack("", "partial").probes) for cell in cells]


UPGRADES = {
    "all works": ("go", BOTH + SELVES + MIXED),
    "no pairs": ("go", BOTH),
    "trainers with a server": ("go", [*TRAINERS, pair("p", "s"), pair("c", "s")]),
    "the candidate hangs with the server": ("hold", [*TRAINERS, pair("p", "s"), pair("c", "s", "fail")]),
    "the trainer hangs with the candidate": ("hold", [*SERVERS, pair("t", "p"), pair("t", "c", "fail")]),
    "it is not paired with the server": ("hold", [*TRAINERS, pair("p", "s")]),
    "it meets one server of two": ("hold", [*BOTH, pair("p", "s"), pair("c", "s"), pair("p", "z")]),
    "only it meets the server, and fails": ("hold", [*TRAINERS, pair("c", "s", "fail")]),
    "its pair lacks a probe": ("hold", [*TRAINERS, pair("p", "s"), pair("c", "s", "pass", {"gloo": "pass"})]),
    "its pair is untested": ("hold", [*TRAINERS, pair("p", "s"), pair("c", "s", "untested")]),
    "its pair is error": ("no-evidence", [*TRAINERS, pair("p", "s"), pair("c", "s", "error")]),
    "production's pair is error": ("no-evidence", [*TRAINERS, pair("p", "s", "error"), pair("c", "s")]),
    "the server never ran": ("no-evidence", [*TRAINERS, *(pair(name, "s", "untested") for name in "pc")]),
    "both fail with the server": ("go", [*TRAINERS, pair("p", "s", "fail"), pair("c", "s", "fail")]),
    "a trainer against a server": ("no-evidence", playing("trainer", "p") + playing("server", "c")),
    "production serves a new trainer": (
        "go",
        [stack("p"), *playing("trainer", "c"), pair("p", "p"), pair("c", "p")],
    ),
    "and that pair fails": (
        "hold",
        [stack("p"), *playing("trainer", "c"), pair("p", "p"), pair("c", "p", "fail")],
    ),
    "an older neighbour": ("go", [*BOTH, *SELVES, *MIXED, pair("o", "o"), pair("o", "p"), pair("p", "o")]),
    "others fail among themselves": ("go", [*BOTH, stack("x", "fail"), pair("x", "y", "error")]),
    "production did not run": ("no-evidence", [stack("p", "untested"), stack("c"), pair("c", "c")]),
    "production does not build": ("no-evidence", [stack("p", "unbuildable"), stack("c")]),
    "neither builds": ("no-evidence", [stack("p", "unbuildable"), stack("c", "unbuildable")]),
    "the candidate does not build": ("hold", [stack("p"), stack("c", "unbuildable", known="listed")]),
    "the runner failed on it": ("no-evidence", [stack("p"), stack("c", "error"), pair("c", "c", "error")]),
    "it did not run": (
        "no-evidence",
        [stack("p"), stack("c", "untested"), pair("p", "p"), pair("c", "c", "untested")],
    ),
    "it is known only from pairs": ("no-evidence", [stack("p"), *SELVES]),
    "every pair is error": ("no-evidence", BOTH + [pair(a, b, "error") for a in "pc" for b in "pc"]),
    "production is error, and it fails": ("hold", [stack("p", "error"), stack("c", "fail")]),
    "it fails further on": (
        "hold",
        [
            stack("p", "fail", {"abi": "fail", "gloo": "untested"}),
            stack("c", "fail", {"abi": "pass", "gloo": "fail"}),
        ],
    ),
    "further on, as listed": (
        "go",
        [
            stack("p", "fail", {"gloo": "fail", "nccl": "untested"}),
            stack("c", "fail", {"gloo": "pass", "nccl": "fail"}, known="listed"),
        ],
    ),
    "it fails the same": ("go", [failing("p", "abi-mismatch"), failing("c", "abi-mismatch")]),
    "torch imports in neither": ("no-evidence", [stack(name, "fail", NO_TORCH) for name in "pc"]),
    "only static checks passed": ("no-evidence", [stack(name, "partial", {"abi": "pass"}) for name in "pc"]),
    "no probe passed": ("no-evidence", [stack(name, "partial", {"gloo": "untested"}) for name in "pc"]),
    "no probe is listed": ("no-evidence", [stack(name, "pass", {}) for name in "pc"]),
    "its pairs list none": ("no-evidence", [*BOTH, *(pair(name, name, "pass", {}) for name in "pc")]),
    "it fails in another way": ("hold", [failing("p", "abi-mismatch"), failing("c", "import-error")]),
    "it fails for another package": (
        "hold",
        [
            failing("p", "abi-mismatch", "xformers does not bind"),
            failing("c", "abi-mismatch", "flash_attn does not bind", packages={"flash-attn": "2.8"}),
        ],
    ),
    "it mends one probe and drops another": (
        "hold",
        [built("p", "fail", {"abi": "fail", "protocol": "pass"}), built("c", "pass", {"abi": "pass"})],
    ),
    "a mixed pair fails": ("together", [*BOTH, *SELVES, pair("p", "c", "fail"), pair("c", "p", "error")]),
    "so does one with a third stack": (
        "hold",
        [*BOTH, *SELVES, pair("p", "c", "fail"), pair("p", "s"), pair("c", "s", "fail")],
    ),
    "its own pair is error": (
        "hold",
        [*BOTH, pair("p", "p"), pair("c", "c", "error"), pair("p", "c", "fail")],
    ),
    "it ran on other cards": ("hold", [stack("p"), stack("c", hardware=H100)]),
    "it ran under a newer driver": ("go", [stack("p"), stack("c", hardware=replace(A100, driver="580"))]),
    "it met cards only before an edit": (
        "hold",
        [
            stack("p"),
            stack("p", "partial", hardware=CPU),
            built("c", entry={"trl": "0.18.2"}, time="2026-01-01T00:00:00Z"),
            built("c", "partial", entry={"trl": "0.29.0"}, hardware=CPU, time="2026-02-01T00:00:00Z"),
        ],
    ),
}


@pytest.mark.parametrize(("decision", "cells"), UPGRADES.values(), ids=UPGRADES)
def test_production_against_candidate(decision, cells):
    for order in (cells, cells[::-1]):
        comparison = compare_stacks(ResultSet(order), "p", "c")
        assert (comparison.decision, comparison.blocked) == (decision, decision != "go")
    text = diff_output.as_text(comparison)
    assert text.splitlines()[-1].startswith(comparison.answer)
    assert ("No regression" in text) == (decision == "go")


@pytest.mark.parametrize(
    ("decision", "cells"),
    [
        ("together", [*without_cards(BOTH + SELVES), predicted("p", "c"), predicted("c", "p")]),
        ("hold", [*TRAINERS, pair("p", "s", "partial"), predicted("c", "s")]),
        ("go", [*TRAINERS, predicted("p", "s"), predicted("c", "s")]),
    ],
)
def test_a_new_prediction_closes_the_gate_unless_it_is_waived(decision, cells):
    comparison = compare_stacks(ResultSet(cells), "p", "c")
    assert comparison.decision == decision
    assert ("predicted to fail in nccl: 2.21 meets 2.27" in comparison.answer) == (decision != "go")
    assert compare_stacks(ResultSet(cells), "p", "c", allow_predicted=True).decision == "go"


def test_a_measured_failure_is_not_waived():
    cells = [*without_cards(BOTH + SELVES), predicted("p", "c"), pair("c", "p", "fail")]
    assert compare_stacks(ResultSet(cells), "p", "c", allow_predicted=True).decision == "together"


def test_a_hold_names_the_cause_that_upgrading_together_would_not_mend():
    comparison = compare_stacks(ResultSet(UPGRADES["so does one with a third stack"][1]), "p", "c")
    assert comparison.answer.startswith("Hold the upgrade: c+s fails at nccl")


def test_what_the_runner_missed_before_has_not_got_better():
    comparison = compare_stacks(ResultSet([stack("p", "error"), stack("c")]), "p", "c")
    assert "Got better" not in diff_output.as_text(comparison)


RUNS = {
    "nothing changed": ("go", [stack("a")], [stack("a")]),
    "a failure, then an error": ("no-evidence", [stack("a", "fail")], [stack("a", "error")]),
    "an error, then nothing ran": ("no-evidence", [stack("a", "error")], [stack("a", "untested")]),
    "nothing builds": ("no-evidence", [stack("a", "unbuildable")], [stack("a", "unbuildable")]),
    "a pass, then an error": ("hold", [stack("a")], [stack("a", "error")]),
    "an error, then a failure": ("hold", [stack("a", "error")], [stack("a", "fail")]),
    "it builds now, and fails": ("hold", [stack("a", "unbuildable")], [stack("a", "fail")]),
    "a new stack is error": ("no-evidence", [stack("a")], [stack("a"), stack("b", "error")]),
    "a new stack is not run": ("no-evidence", [stack("a")], [stack("a"), stack("b", "untested")]),
    "a stack is never run": ("go", *2 * [[stack("a"), stack("b", "untested")]]),
    "the old run is all error": ("no-evidence", [stack("a", "error")], [stack("a")]),
    "no cell is shared": ("no-evidence", [stack("a", "fail")], [stack("b")]),
    "torch imports in neither": ("no-evidence", *2 * [[stack("a", "fail", NO_TORCH)]]),
    "nor in the stack that changed": (
        "no-evidence",
        *([stack("a"), stack("b", "fail", NO_TORCH, inputs=inputs)] for inputs in ("old", "new")),
    ),
    "it builds now, and works": ("go", [stack("a", "unbuildable")], [stack("a")]),
    "a new cell fails": ("hold", [stack("a")], [stack("a"), stack("b", "fail")]),
    "a new cell fails as listed": ("go", [stack("a")], [stack("a"), stack("b", "fail", known="listed")]),
    "a broken stack is taken out": ("go", [stack("a"), stack("b", "fail")], [stack("a")]),
    "a broken stack is not run": (
        "hold",
        [stack("a"), stack("b", "fail")],
        [stack("a"), stack("b", "error")],
    ),
    "a second probe fails": (
        "hold",
        [stack("a", "fail", {"abi": "fail", "nccl": "untested"})],
        [stack("a", "fail", {"abi": "fail", "nccl": "fail"})],
    ),
    "a pair is newly predicted to fail": ("hold", [pair("a", "b", "partial")], [predicted("a", "b")]),
    "a pair with a prediction is added": ("go", [stack("a")], [stack("a"), predicted("a", "b")]),
}


@pytest.mark.parametrize(("decision", "old", "new"), RUNS.values(), ids=RUNS)
def test_two_runs(decision, old, new):
    comparison = compare_runs(ResultSet(old), ResultSet(new))
    assert (comparison.decision, comparison.blocked) == (decision, decision != "go")


@pytest.fixture
def diff(tmp_path, capsys):
    """The exit code and output of `diff --from p --to c` on these cells."""

    def diff(cells, *flags):
        path = write(tmp_path / "results/r.json", *cells)
        code = run(["diff", str(path.parent), "--from", "p", "--to", "c", *flags])
        return code, *capsys.readouterr()

    return diff


@pytest.mark.parametrize(
    ("case", "code"),
    [("all works", 0), ("its pair is untested", 1), ("a mixed pair fails", 1), ("neither builds", 3)],
)
def test_the_exit_code_and_the_json(diff, case, code):
    decision, cells = UPGRADES[case]
    returned, output, _ = diff(cells, "--json")
    report = json.loads(output)
    assert (returned, report["answer"], report["regression"]) == (code, decision, decision != "go")


def test_damaged_results_are_no_yes(diff, tmp_path):
    (tmp_path / "results").mkdir()
    (tmp_path / "results/cut.json").write_text("{")
    code, output, _ = diff(BOTH)
    assert code == 2 and output.splitlines()[-1].startswith("No evidence")


def upgrade_of_many_packages():
    def packages(version):
        names = ["trl", "peft", "xformers", *(f"filler{number}" for number in range(200))]
        return dict.fromkeys(names, version)

    cause = ProbeResult(name="abi", status="fail", failure="abi-mismatch", detail="xformers/_C.so needs c10")
    cards = ProbeResult(name="nccl", status="untested", detail="no GPU on this runner")
    return [
        built("p", "partial", {"abi": "pass"}, packages("1.0"), time="2026-03-01T10:00:00Z"),
        built(
            "c",
            "fail",
            None,
            packages("2.0"),
            {"packages": ["PEFT[x]>=2"]},
            probes=(cause, cards),
            time="2026-03-02T11:00:00Z",
        ),
    ]


@pytest.mark.parametrize("flags", [(), ("--markdown",)])
def test_the_last_line_has_the_cause_what_was_compared_when_and_what_was_not_tested(diff, flags):
    last = diff(upgrade_of_many_packages(), *flags)[1].splitlines()[-1]
    assert last.startswith("Hold the upgrade: c fails at abi (abi-mismatch): xformers/")
    facts = ["trl 1.0", "trl 2.0", "2026-03-01T10:00:00Z", "2026-03-02T11:00:00Z", "Not tested: nccl."]
    assert [fact for fact in facts if fact not in last] == []


def test_stacks_with_the_same_versions_are_told_apart_by_their_settings(diff):
    cells = [
        built("p", entry={"image": "rl:1", "env": {"SAME": "1"}}),
        built("c", entry={"image": "rl:2", "env": {"SAME": "1", "NCCL_P2P_DISABLE": "1"}}),
    ]
    assert (
        "Compared p (image rl:1; undated) with c (image rl:2, NCCL_P2P_DISABLE=1; undated)." in diff(cells)[1]
    )


def test_the_packages_that_matter_come_first_and_the_rest_on_request(diff):
    cells = upgrade_of_many_packages()
    brief = diff(cells)[1]
    assert all(f"- {name} 1.0 → 2.0" in brief for name in ("trl", "peft", "xformers"))
    assert "filler" not in brief and "200 other packages" in brief
    everything = diff(cells, "--all-packages")[1]
    assert (
        everything.index("- xformers 1.0") < everything.index("- filler0 ") and "- filler199 " in everything
    )
    _, asked, warnings = diff(cells, "--package", "Filler7", "--package", "xformer")
    assert "- filler7 1.0 → 2.0" in asked and "filler8" not in asked
    assert "no stack has 'xformer'; did you mean 'xformers'?" in warnings
    assert len(json.loads(diff(cells, "--json")[1])["packages"]["c"]) == 203


def test_each_package_that_differs_is_imported_or_listed_as_not_tested(diff):
    old = dict.fromkeys(["same", "fork", "used", "gone", *(f"idle{number}" for number in range(70))], "1")
    new = dict.fromkeys(old.keys() - {"gone"}, "2") | {"same": "1", "fork": "1", "added": "1"}
    ran = (ProbeResult(name="imports", status="pass", data={"imported": ["used"]}), *stack("").probes)
    candidate = built("c", packages=new, probes=ran)
    candidate = replace(candidate, sides={"stack": replace(candidate.sides["stack"], direct={"fork": "ab"})})
    cells = [built("p", packages=old), candidate]
    code, output, _ = diff(cells, "--json")
    untested = {name for entry in json.loads(output)["untested"] for name in entry["what"]}
    assert (code, untested) == (0, (old.keys() | new.keys()) - {"same", "used"})
    assert all(name in diff(cells)[1].partition("\nNot tested\n")[2] for name in untested)


@pytest.mark.parametrize("inputs", ["same", "other"])
def test_a_result_from_the_future_is_warned_of_and_does_not_win(diff, inputs):
    present = stack("c", "fail", inputs="same", time="2026-03-01T00:00:00Z")
    future = stack("c", inputs=inputs, time="2999-01-01T00:00:00Z")
    assert current([future, present]) == [present]
    code, _, warnings = diff([stack("p"), future, present])
    assert code == 1 and "dated 2999-01-01" in warnings


def test_with_the_matrix_file_an_edited_candidate_has_no_result(diff, tmp_path):
    cells = [stack(name, versions={"torch": "2.8.0"}) for name in "pc"]
    for version, code in (("2.8.0", 0), ("2.9.0", 3)):
        text = f"stacks: [{{name: p, torch: 2.8.0}}, {{name: c, torch: {version}}}]\npairs: none\n"
        (tmp_path / "matrix.yaml").write_text(text)
        assert diff(cells, "-f", str(tmp_path / "matrix.yaml"))[0] == code
