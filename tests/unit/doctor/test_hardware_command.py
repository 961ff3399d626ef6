"""The `hardware` command where it has no torch, and what its report says and hides."""

import json
import subprocess
import sys

import pytest

from stackshake.doctor import gpu_tests
from stackshake.doctor.gpu_tests import GpuTest
from stackshake.doctor.hardware_report import HardwareReport
from stackshake.errors import Untestable
from stackshake.results.model import Cell, Hardware, ProbeResult
from stackshake.results.reader import read_document
from stand_ins import small_stack, write

GPU = Hardware(accelerator="cuda", model="NVIDIA A800", count=1)
ON_A_CARD = ProbeResult(name="device", status="pass", data={"devices": ["GPU-0abc"]})


def cell(*probes, kind="stack", id="host", verdict="partial", **more):
    return Cell(kind=kind, id=id, verdict=verdict, probes=probes, **more)


def test_without_torch_it_writes_its_file_from_a_bare_checkout(tmp_path):
    absent = ["docker", "nox", "uv", "packaging", "filelock", "platformdirs", "requests", "rattler", "pytest"]
    script = f"import sys; sys.modules.update(dict.fromkeys({absent})); import stackshake.cli as c; c.main()"
    for _ in range(2):  # the second run replaces the first one's file
        command = [sys.executable, "-c", script, "hardware", "--python", sys.executable]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
        assert (done.returncode, done.stderr) == (3, "")
    last = done.stdout.splitlines()[-1]
    assert last.startswith("No device was tested") and "--python" in last
    assert (
        json.loads((tmp_path / "stackshake-hardware.json").read_text())["hardware_report"]["on_cards"] == []
    )


def test_it_takes_the_python_on_path_and_reports_a_torch_that_does_not_import(cli, tmp_path):
    small_stack(tmp_path / "stack", files={"torch/__init__.py": "raise ImportError('libcudnn.so.9')"})
    script = f'#!/bin/sh\nPYTHONPATH="{tmp_path}/stack" exec "{sys.executable}" "$@"\n'
    write(tmp_path / "bin/python", script).chmod(0o755)
    done = cli("hardware", "--json", "--out", "new/report.json", env={"PATH": str(tmp_path / "bin")})
    document = json.loads(done.stdout)
    assert (done.returncode, document) == (1, json.loads((tmp_path / "new/report.json").read_text()))
    assert "libcudnn.so.9" in document["cells"][0]["detail"]
    left_out = {"what": ["the pair and the drills"], "reason": "they need a torch that imports"}
    assert left_out in document["hardware_report"]["left_out"]


@pytest.mark.parametrize("content", ["notes", "[1]", '{"format": 1}', ""])
def test_a_file_of_the_users_is_not_replaced(cli, tmp_path, content):
    mine = write(tmp_path / "mine.json", content)
    done = cli("hardware", "--out", mine)
    assert (done.returncode, mine.read_text()) == (2, content)
    assert "mine.json exists" in done.stderr


@pytest.mark.parametrize(
    ("more", "code", "ending"),
    [
        ({}, 0, "Ran on 1x NVIDIA A800: device. None failed."),
        ({"tests": [GpuTest(name="test_it", status="fail")]}, 1, "device. Failed: test_it."),
        ({"cells": [cell(kind="drill", id="rank-died")]}, 1, "device. Failed: the drill rank-died."),
        ({"cells": [cell(ProbeResult(name="nccl", status="fail"), kind="pair")]}, 1, "device. Failed: nccl."),
        ({"cells": [cell(kind="pair", verdict="error", detail="no memory")]}, 3, "device. Error: no memory."),
    ],
)
def test_the_exit_code_and_the_last_line(more, code, ending):
    cells = [cell(ON_A_CARD), *more.get("cells", ())]
    report = HardwareReport(hardware=GPU, cells=cells, tests=more.get("tests", []), finished=True)
    assert report.exit_code() == code
    assert report.summary().endswith(ending)


def test_a_busy_card_is_no_tested_card():
    busy = ProbeResult(name="device", status="untested", detail="device 0: a process is using it")
    report = HardwareReport(hardware=GPU, cells=[cell(busy)], finished=True)
    assert (report.exit_code(), report.summary()) == (3, f"No device was tested: {busy.detail}.")


def test_the_file_is_a_results_document_without_secrets_names_or_addresses(tmp_path, monkeypatch):
    monkeypatch.setattr("platform.node", lambda: "node17.corp.example")
    for name, value in {"HOME": "/home/alice", "USER": "alice", "MY_TOKEN": "s3cr3t-value"}.items():
        monkeypatch.setenv(name, value)
    private = ["node17", "corp.example", "alice", "s3cr3t-value", "10.1.2.3", "fe80::1:abcd"]
    kept = "127.0.0.1 NCCL 2.21.5 c10d::broadcast 0000:C2:00.0 driver 570.86.15"
    text = f"node17:1:2 node17.corp.example /home/alice /data/alice s3cr3t-value eth0:10.1.2.3<0> {kept}"
    text += " ib0:fe80::1:abcd%ib0"
    failed = ProbeResult(name="nccl", status="fail", detail=text, log=text, data={"first_run": text})
    versions = ProbeResult(name="install", status="pass", log="nvidia-curand-cu12 10.3.5.147")
    report = HardwareReport(
        hardware=GPU,
        cells=[
            cell(versions, failed, verdict="fail", detail=text, notes=(text,), command="/home/alice/python")
        ],
        tests=[GpuTest(name="test_it", status="fail", detail=text)],
        omitted={"GPU tests": text},
        fault=text,
        finished=True,
    )
    report.write(tmp_path / "report.json")
    content = (tmp_path / "report.json").read_bytes()
    assert [word for word in private if word.encode() in content] == []
    (read,), problems = read_document(content, "report.json")
    assert (problems, read.probes[0].log) == ([], versions.log)
    assert kept in read.probes[1].log


def test_each_gpu_tests_result_is_read(tmp_path, monkeypatch):
    tests = """
        import os, pytest
        def test_passes(): assert os.environ["STACKSHAKE_TEST_DEVICES"] == "4"
        def test_fails(): raise RuntimeError("NCCL error")
        def test_has_no_fixture(absent): pass
        def test_skips(): pytest.skip("one card")
    """
    monkeypatch.setattr(gpu_tests, "TESTS", write(tmp_path / "test_some.py", tests))
    results = gpu_tests.run_gpu_tests(GPU, sys.executable, "4", print)
    assert [each.status for each in results] == ["pass", "fail", "fail", "untested"]
    assert ("NCCL error" in results[1].detail, results[3].detail) == (True, "one card")
    gpu_tests.TESTS.unlink()
    with pytest.raises(Untestable, match="in a checkout"):
        gpu_tests.run_gpu_tests(GPU, sys.executable, "", print)
