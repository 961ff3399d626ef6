"""The `hardware` command with torch alone: on a machine with no card, and on one stand-in GPU."""

import json
import os
import subprocess
import sys

import pytest

from stackshake import cli
from stackshake.probing.drills import DRILLS
from stackshake.util.resources import ROOT
from stand_ins import fake_nvidia_smi, write

pytestmark = pytest.mark.torch


def read(path):
    document = json.loads(path.read_text())
    report = document["hardware_report"]
    left_out = {name: each["reason"] for each in report["left_out"] for name in each["what"]}
    return report, left_out, [cell["verdict"] for cell in document["cells"][:2]]


def test_with_no_card_nox_runs_the_rest_and_claims_nothing(stacks, tmp_path, monkeypatch):
    fake_nvidia_smi(tmp_path / "bin", monkeypatch, used=())
    nox = [sys.executable, "-m", "nox", "-f", ROOT / "noxfile.py", "-s", "hardware"]
    command = [*nox, "--", "--python", stacks.python(None)]
    done = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.stdout.splitlines()[-1] == "No device was tested: no GPU on this runner."
    report, left_out, verdicts = read(tmp_path / "stackshake-hardware.json")
    assert (done.returncode, verdicts, report["on_cards"]) == (3, ["partial", "partial"], [])
    assert report["drills"] == dict.fromkeys(DRILLS, "named") | {"duplicate-device": "untested"}
    assert {"nccl", "collectives on devices", "the drill duplicate-device", "GPU tests"} <= set(left_out)


@pytest.mark.slow
def test_one_card_needs_only_torch(stacks, tmp_path, monkeypatch, capsys):
    fake_nvidia_smi(tmp_path / "bin", monkeypatch, used=(0, 0))
    # The GPU tests have a process of their own, whose locks must stay in this folder too.
    locks = f"from stackshake.accelerators import pool; pool.LOCK_FOLDER = pool.Path({str(tmp_path)!r})"
    monkeypatch.setenv("PYTEST_PLUGINS", write(tmp_path / "plugins/own_locks.py", locks).stem)
    for name, value in stacks.variables("cuda", tmp_path / "plugins").items():
        monkeypatch.setenv(name, os.pathsep.join(filter(None, [value, os.environ.get(name)])))
    out = tmp_path / "report.json"
    code = cli.run(["hardware", "--python", stacks.python(None), "--devices", "1", "--out", str(out)])
    printed = capsys.readouterr().out
    assert code == 0, printed + out.read_text()
    assert printed.endswith("Ran on 1x NVIDIA A800: device, nccl, collectives, subgroups. None failed.\n")
    report, left_out, verdicts = read(out)
    assert (verdicts, set(report["drills"].values())) == (["partial", "partial"], {"named"})
    assert [test["status"] for test in report["tests"]] == ["pass"] * 3 + ["untested"] * 2
    assert left_out["weight-sync"] == left_out["engine"] == "this Python has no vllm"
    assert left_out["P2P, shared memory and NVLink"] == "they need two GPUs"
