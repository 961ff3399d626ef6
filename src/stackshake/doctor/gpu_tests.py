"""Running a checkout's GPU tests for the `hardware` command."""

import importlib.util
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from stackshake.accelerators import ACCELERATORS, DEFAULT
from stackshake.doctor.session import Tell
from stackshake.errors import Untestable
from stackshake.results.model import Hardware, Status
from stackshake.util.resources import ROOT

TESTS = ROOT / "tests/integration/probing/test_gpu.py"
_LONGEST_LOG = 20_000


@dataclass(frozen=True, kw_only=True)
class GpuTest:
    """What came of one test."""

    name: str
    status: Status
    detail: str = ""  # why it was skipped, or the end of its failure


def run_gpu_tests(hardware: Hardware, python: str, devices: str, tell: Tell) -> list[GpuTest]:
    """Each test's result on the torch of `python`. Raises Untestable where none can run."""
    if ACCELERATORS.get(hardware.accelerator or "") is not DEFAULT:
        raise Untestable(f"they need {DEFAULT.cards}")
    if not TESTS.exists():
        raise Untestable("they are in a checkout of stackshake, and not in its wheel")
    if not importlib.util.find_spec("pytest"):
        raise Untestable(f"{sys.executable} has no pytest")
    tell("running the GPU tests")
    env = os.environ | {
        "PYTEST_ADDOPTS": "",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "STACKSHAKE_TEST_PYTHON": python,
        "STACKSHAKE_TEST_DEVICES": devices,
    }
    with tempfile.TemporaryDirectory() as scratch:
        results = Path(scratch, "results.xml")
        # The suite's conftest.py imports libraries that a bare checkout lacks.
        flags = ["--noconftest", "-p", "no:cacheprovider", "-o", "pythonpath=src tests", "--tb=short"]
        done = subprocess.run(
            [sys.executable, "-m", "pytest", *flags, f"--junitxml={results}", str(TESTS)],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        if done.returncode not in (0, 1) or not results.exists():
            raise Untestable(f"pytest did not run them: {' '.join(done.stdout.split())[-300:]}")
        return [_read(case) for case in ElementTree.parse(results).iter("testcase")]


def _read(case: ElementTree.Element) -> GpuTest:
    name = case.get("name", "")
    for child in case:
        if child.tag in ("failure", "error"):
            return GpuTest(name=name, status="fail", detail=(child.text or "")[-_LONGEST_LOG:])
        if child.tag == "skipped":
            return GpuTest(name=name, status="untested", detail=child.get("message", ""))
    return GpuTest(name=name, status="pass")
