"""What runs leave in a results folder, and what the gate then says. The venv runtime needs no engine."""

import json

import pytest

from local_index import LocalIndex
from small_runs import Project, statuses
from small_stacks import add_real_torch


@pytest.fixture
def project(tmp_path):
    with LocalIndex() as index:
        project = Project(tmp_path, index)
        yield project
        project.end()


def retired(project):
    return sorted(
        json.loads(path.read_text())["cells"][0]["id"] for path in project.results.glob(".outdated/*")
    )


def test_only_a_whole_run_retires_cells_and_they_can_come_back(project):
    project.add_torch("2.7.0")
    project.add_torch("2.8.0")
    project.write("[{name: a, torch: 2.7.0}]", pairs="all")
    project.run()
    project.write("[{name: b, torch: 2.8.0}]")
    project.run("--only", "b")
    assert project.stored().keys() == {"a", "a+a", "b"}
    assert "retired 2 results" in project.run().stderr
    assert (list(project.stored()), retired(project)) == (["b"], ["a", "a+a"])
    project.run("results", "--out", "site", command="publish")
    published = json.loads((project.folder / "site/compatibility.json").read_text())
    assert [cell["id"] for cell in published["cells"]] == ["b"]
    project.write("[{name: a, torch: 2.7.0}]")
    assert project.run().cells["a"]["cached"] and list(project.stored()) == ["a"]


@pytest.mark.parametrize("has", [(), ("1.0",)], ids=["no release", "too old a release"])
def test_a_mirror_that_lacked_a_dependency_is_asked_again(project, has):
    project.add_torch("2.8.0", requires=["helper>=2"])
    for version in has:
        project.index.add("helper", version)
    project.write("[{name: a, torch: 2.8.0}]")
    assert not project.run().cells["a"]["probes"]
    project.index.add("helper", "2.0")
    assert project.run().cells["a"]["sides"]["stack"]["packages"]["helper"] == "2.0"


def test_a_mirror_that_lacked_the_release_that_ends_a_clash_is_asked_again(project):
    project.add_torch("2.8.0", requires=["helper", "base==2"])
    project.index.add("helper", "1.0", requires=["base==1"])
    for version in "12":
        project.index.add("base", version)
    project.write("[{name: a, torch: 2.8.0}]")
    assert project.run().verdicts == {"a": "unbuildable"}
    project.index.add("helper", "2.0", requires=["base==2"])
    assert project.run().cells["a"]["probes"]


def test_an_untested_stack_leaves_its_measurement_and_the_run_does_not_exit_0(project):
    project.add_torch("2.8.0", on_import="raise ImportError")
    listed = "known_failures: [{stack: a, probe: imports}, {stack: typo, probe: abi}]"
    project.write("[{name: a, torch: 2.8.0}, {name: i, image: x/y}]", more=listed)
    first = project.run()
    assert (first.code, first.verdicts) == (0, {"a": "fail", "i": "untested"})
    assert "item 2 of known_failures matches nothing" in first.stderr and "item 1" not in first.stderr
    (path,) = project.results.glob("stack-i.*")
    path.write_text(path.read_text().replace('"untested"', '"fail"'))  # as a run with an engine left it
    second = project.run()
    assert (second.code, second.cells["i"]["kept"], project.stored()["i"]["verdict"]) == (3, "fail", "fail")
    assert "i could not be measured again" in second.stderr


def test_merge_sets_aside_results_for_other_probes_topology_or_includes(project):
    project.add_torch("2.8.0")
    files = {"own.j2": '{% include "part.j2" %}', "part.j2": '{% include "deep.j2" %}', "deep.j2": "RUN true"}
    files["check.py"] = "def run(rank):\n    rank.barrier()\n"
    for name, text in files.items():
        (project.folder / name).write_text(text)
    stacks, probes = (
        "[{name: a, torch: 2.8.0}, {name: t, torch: 2.8.0, template: own.j2}]",
        "probes: [check.py]\n",
    )
    project.write(stacks, pairs="[{trainer: a, server: a}]", more=probes)
    ran = project.run().cells

    def standing(more=probes):
        project.write(stacks, pairs="[{trainer: a, server: a}]", more=more)
        out = project.folder / f"out{len(list(project.folder.glob('out*')))}"
        merged = project.run("results", "-f", "matrix.yaml", "--out", out, "--json", command="merge").cells
        return {name for name, cell in merged.items() if cell["detail"] == ran[name]["detail"]}

    assert standing() == {"a", "t", "a+a"}
    assert standing(probes + "topology: one-host") == {"a", "t"}
    assert standing("probes: [check.py, engine]") == set()
    (project.folder / "deep.j2").write_text("RUN false")
    assert standing() == {"a", "a+a"}
    (project.folder / "check.py").write_text("def run(rank):\n    assert rank\n")
    assert standing() == set()


@pytest.mark.torch
def test_a_known_failure_of_a_stack_does_not_excuse_its_pairs(project, stack_python):
    add_real_torch(project.index, stack_python)
    for name, kind in (("listed", "both"), ("between", "pair")):
        code = f"KIND = {kind!r}\ndef run(rank):\n    raise RuntimeError('{name} broke')\n"
        (project.folder / f"{name}.py").write_text(code)
    more = "known_failures: [{stack: a, probe: listed}]\nprobes: "
    project.write("[{name: a, torch: 2.6.0}]", pairs="all", more=more + "[listed.py, between.py]")
    done = project.run()
    ran = statuses(done.cells["a+a"])
    assert (done.code, ran["gloo"], ran["listed"], ran["between"]) == (1, "pass", "untested", "fail")
    assert done.cells["a"]["known"] and not done.cells["a+a"]["known"]
    assert project.run().cells["a+a"]["cached"]


@pytest.mark.torch
def test_an_edit_to_a_broken_version_holds_the_upgrade(project, stack_python):
    add_real_torch(project.index, stack_python)
    project.add_torch("2.8.0")
    for version, saved in (("2.6.0", "before.json"), ("2.8.0", "after.json")):
        project.write(f"[{{torch: {version}}}]")
        (project.folder / saved).write_text(project.run().stdout)
    done = project.run("before.json", "results", command="diff")
    assert done.code == 1 and done.stdout.splitlines()[-1].startswith("Hold the upgrade: ")


@pytest.mark.torch
def test_a_trainer_that_hangs_against_the_server_holds_the_upgrade(project, stack_python):
    add_real_torch(project.index, stack_python)
    hangs = "import os, time\nKIND = 'pair'\nDEADLINE = 3\ndef run(rank):\n"
    hangs += "    time.sleep(600 * ('HANG' in os.environ))\n    rank.init_process_group()\n"
    (project.folder / "sync.py").write_text(hangs)
    trainers = "{name: production, role: trainer, torch: 2.6.0}, "
    trainers += "{name: candidate, role: trainer, torch: 2.6.0, env: {HANG: 1}}"
    project.write(f"[{{name: server, role: server, torch: 2.6.0}}, {trainers}]", "all", "probes: [sync.py]")
    assert project.run().verdicts["production+server"] == "partial"
    done = project.run("results", "--from", "production", "--to", "candidate", command="diff")
    assert done.code == 1
    assert done.stdout.splitlines()[-1].startswith("Hold the upgrade: candidate+server fails at sync")
