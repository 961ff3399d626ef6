"""Whole runs with the venv runtime, which needs no engine."""

import json
import random
import resource
import signal
import subprocess
import sys

import pytest

from local_index import LocalIndex
from small_runs import Finished, Project, statuses
from small_stacks import add_real_torch
from stackshake.util import resources

# Makes a run write a stored result again, without probing.
NOW_KNOWN = "known_failures: [{stack: a, probe: store}]"


@pytest.fixture
def project(tmp_path):
    with LocalIndex(password="open/sesame 4711") as index:
        project = Project(tmp_path, index)
        yield project
        project.end()


def test_a_conflict_is_one_sentence_the_rest_goes_on_and_neither_is_run_again(project):
    project.add_torch("2.7.1")
    project.add_torch("2.8.0")
    project.index.add("vllm", "0.11.0", requires=["torch==2.8.0"])
    stacks = "[{name: clash, vllm: 0.11.0, torch: 2.7.1}, {name: a, torch: 2.7.1}, {name: i, image: x/y}]"
    project.write(stacks, pairs="[{trainer: clash, server: a}]")
    first = project.run()
    assert first.verdicts == {"clash": "unbuildable", "a": "fail", "i": "untested", "clash+a": "untested"}
    assert first.cells["clash"]["detail"].startswith("vllm 0.11.0 needs torch 2.8.0")
    assert "the trainer, clash, cannot be built" in first.cells["clash+a"]["detail"]
    assert first.code == 1 and project.stored().keys() == first.cells.keys()

    project.index.requests.clear()
    second = project.run()
    assert second.verdicts == first.verdicts and project.index.requests == []
    assert second.cells["a"]["cached"] and second.cells["clash"]["cached"]
    assert not project.run("--force").cells["a"]["cached"]
    assert not project.run("--ranks", "3").cells["a"]["cached"]


def test_a_conflict_with_latest_is_asked_again(project):
    project.add_torch("2.7.1")
    project.add_torch("2.8.0")
    project.index.add("vllm", "0.11.0", requires=["torch==2.8.0"])
    project.write("[{name: a, vllm: latest, torch: 2.7.1}]")
    assert project.run().verdicts == {"a": "unbuildable"}
    project.index.add("vllm", "0.11.1", requires=["torch"])
    assert project.run().cells["a"]["versions"]["vllm"] == "0.11.1"


def test_the_stacks_env_applies_and_the_hosts_does_not(project):
    project.add_torch("2.8.0", on_import="import os\nassert 'NCCL_X' not in os.environ and os.environ['OWN']")
    project.env["NCCL_X"] = "1"
    project.write("[{name: a, torch: 2.8.0, env: {OWN: 1}}]")
    assert statuses(project.run().cells["a"])["imports"] == "pass"
    project.write("[{name: a, torch: 2.8.0}]")
    assert statuses(project.run().cells["a"])["imports"] == "fail"


def test_auto_says_why_it_took_venv(project):
    project.add_torch("2.8.0")
    project.write("[{name: a, torch: 2.8.0}]")
    project.env["DOCKER_HOST"] = f"unix://{project.folder}/none.sock"
    done = project.run("--runtime", "auto")
    assert "runtime: venv, because no Docker engine answers" in done.stderr
    assert done.cells["a"]["sides"]["stack"]["runtime"] == "venv"


def test_a_runner_with_gpus_leaves_ascend_untested_and_unbuilt(project):
    smi = project.folder / "nvidia-smi"
    smi.write_text('#!/bin/sh\necho "0, GPU-0, NVIDIA A800, 570.86.15, 0, 81920, Default"\n')
    smi.chmod(0o755)
    project.env["PATH"] = f"{project.folder}:{project.env['PATH']}"
    project.write("[{name: a, vllm_ascend: 0.11.0}]", pairs="all")
    done = project.run()
    assert (done.code, done.verdicts) == (3, {"a": "untested", "a+a": "untested"})
    assert "needs Ascend NPUs" in done.cells["a"]["detail"] and project.index.requests == []


@pytest.mark.parametrize("fault", ["refused", "files", "hash"])
def test_a_failing_index_is_an_error_that_is_never_reused(project, fault):
    wheel = project.add_torch("2.8.0")
    project.write("[{name: a, torch: 2.8.0}]", pairs="all")
    project.run(command="lock")
    if fault == "hash":
        project.index.tamper(wheel)
    else:
        setattr(project.index, "status" if fault == "refused" else "file_status", 403)
    done = project.run()
    assert (done.code, done.verdicts) == (3, {"a": "error", "a+a": "error"})
    assert ("hash differs" if fault == "hash" else "package index failed") in done.stderr
    assert not project.run().cells["a"]["cached"]


def test_a_wheel_that_does_not_install_is_unbuildable(project):
    project.index.add("torch", "2.8.0", files={"torch-2.8.0.data/nowhere/x": ""})
    project.write("[{name: a, torch: 2.8.0}]", more="known_failures: [{stack: a, probe: build, reason: r}]")
    done = project.run()
    assert (done.code, done.verdicts) == (0, {"a": "unbuildable"})


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_in_a_download_loses_nothing(project, blow):
    wheel = project.add_torch("2.8.0", megabytes=8)
    project.write("[{name: a, torch: 2.8.0}]")
    project.run(command="lock")
    project.index.stall(wheel)
    process = project.start(preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    assert project.index.stalled.wait(60)
    process.send_signal(blow)
    process.wait(60)  # while the index still holds the download
    assert project.stored() == {}
    project.index.release()
    assert project.run().cells["a"]["versions"]["torch"] == "2.8.0"


def test_a_write_that_is_cut_short_leaves_the_last_result_whole(project):
    project.add_torch("2.8.0")
    project.write("[{name: a, torch: 2.8.0}]")
    project.run()
    before = project.stored()
    project.write("[{name: a, torch: 2.8.0}]", more=NOW_KNOWN)
    done = project.run(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (900, 900)))
    assert done.code == 3 and "cannot write a result" in done.stderr
    assert project.stored() == before and len(list(project.results.glob("[!.]*"))) == 1


def test_a_kill_in_a_write_leaves_the_last_result_whole(project):
    project.add_torch("2.8.0")
    project.write("[{name: a, torch: 2.8.0}]")
    project.run()
    before = project.stored()
    project.write("[{name: a, torch: 2.8.0}]", more=NOW_KNOWN)
    # With this signal's default action back, the kernel ends the process in the middle of the file.
    killed = (
        "import resource, signal; from stackshake import cli; signal.signal(signal.SIGXFSZ, signal.SIG_DFL);"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (900, 900));"
        "cli.run(['matrix', '--runtime=venv'])"
    )
    done = subprocess.run([sys.executable, "-B", "-c", killed], cwd=project.folder, env=project.env)
    assert done.returncode == -signal.SIGXFSZ and list(project.results.glob(".*.part"))
    assert project.stored() == before and project.run().cells["a"]["cached"]


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_in_a_write_lets_it_end(project, blow):
    project.add_torch("2.8.0")
    project.write("[{name: a, torch: 2.8.0}]")
    interrupted = f"""
import os, signal, sys, time
from stackshake import cli
def strike(event, arguments):
    if event == "os.rename" and str(arguments[1]).startswith("results/"):
        os.kill(os.getpid(), {int(blow)})
        time.sleep(0.5)
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(strike)
sys.exit(cli.run(["matrix", "--runtime=venv"]))
"""
    assert (
        subprocess.run([sys.executable, "-c", interrupted], cwd=project.folder, env=project.env).returncode
        == 130
    )
    assert len(list(project.results.glob("[!.]*"))) == 1 and project.run().cells["a"]["cached"]


def test_the_next_stack_is_built_while_the_last_is_probed(project):
    built = str(project.folder / "cache/venvs/*/stackshake-complete")
    waits = f"import glob, time\nwhile len(glob.glob({built!r})) < 2: time.sleep(0.05)"
    project.add_torch("2.7.0", on_import=waits)
    project.add_torch("2.8.0")
    project.write("[{name: a, torch: 2.7.0}, {name: b, torch: 2.8.0}]")
    assert statuses(project.run().cells["a"])["imports"] == "pass"


@pytest.mark.torch
@pytest.mark.slow
def test_three_shards_merged_equal_one_run(project, stack_python):
    add_real_torch(project.index, stack_python)
    project.add_torch("2.8.0")
    project.write(
        "[{name: a, torch: 2.6.0}, {name: broken, torch: 2.8.0}, {name: no, torch: 9.9.9}]", pairs="all"
    )
    shards = [project.run("--shard", f"{number}/3", "--results", f"s{number}") for number in (1, 2, 3)]
    whole = project.run("--results", "whole")
    assert sorted(name for shard in shards for name in shard.cells) == sorted(whole.cells)
    assert project.run("s1", "s2", "s3", "-f", "matrix.yaml", "--out", "results", command="merge").code == 0

    def essence(cells):
        return {name: (cell["verdict"], cell["inputs"], statuses(cell)) for name, cell in cells.items()}

    assert essence(project.stored()) == essence(whole.cells)
    assert (whole.verdicts["a+a"], whole.verdicts["a+broken"]) == ("partial", "untested")


@pytest.mark.torch
def test_a_matrix_larger_than_the_budget_still_gets_every_pair(project, stack_python):
    add_real_torch(project.index, stack_python)
    for name in "abc":
        project.index.add(f"extra-{name}", "1.0", files={"ballast": random.Random(name).randbytes(10**7)})
    stacks = ", ".join(f"{{name: {name}, torch: 2.6.0, packages: [extra-{name}]}}" for name in "abc")
    project.write(f"[{stacks}]", pairs="[{trainer: a, server: '[bc]'}, {trainer: b, server: c}]")
    done = project.run("--disk-budget", "50MB")  # room for two
    assert list(done.verdicts.values()) == ["partial"] * 6
    assert len(list(project.folder.glob("cache/venvs/*"))) == 2
    assert done.stderr.count("\ninstall ") == 4 and len(project.index.downloads) == 4


def test_nox_passes_on_the_arguments_the_folder_the_json_and_the_exit_code(project):
    project.add_torch("2.8.0")
    project.write("[{name: a, torch: 2.8.0}]")
    command = [sys.executable, "-m", "nox", "-f", resources.ROOT / "noxfile.py", "-s", "matrix", "--"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "env": project.env}
    done = Finished(subprocess.Popen([*command, "--json", "--runtime=venv"], cwd=project.folder, **pipes))
    assert done.code == 1 and json.loads(done.stdout)["cells"][0]["id"] == "a" and project.stored()
    assert "urllib3" not in done.stderr
    assert Finished(subprocess.Popen([*command, "--only=none"], cwd=project.folder, **pipes)).code == 2
