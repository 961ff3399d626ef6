"""`hardware`: all that this machine's accelerators allow."""

import shutil
import sys
from pathlib import Path

from stackshake.doctor.environment import has_torch, host_stack
from stackshake.doctor.gpu_tests import run_gpu_tests
from stackshake.doctor.hardware_report import HardwareReport, check_replaceable
from stackshake.doctor.session import HostSession, Tell, hardware_or_fault
from stackshake.errors import Untestable
from stackshake.probing.drills import DRILLS
from stackshake.probing.values import ProbeOptions
from stackshake.results.model import Cell


def check_hardware(python: str | None, options: ProbeOptions, out: Path, tell: Tell) -> HardwareReport:
    """Run the probes, drills and GPU tests, and write the report to `out`.

    Without `python`, it takes the first that has torch of this one and those on PATH.
    """
    check_replaceable(out)
    hardware, fault = hardware_or_fault()
    report = HardwareReport(hardware=hardware, fault=fault)
    candidates = [python] if python else [sys.executable, shutil.which("python"), shutil.which("python3")]
    chosen = next(filter(has_torch, dict.fromkeys(filter(None, candidates))), None)
    if chosen is None:
        report.fault = f"{candidates[0]} has no torch; name a Python that has it with --python"
        report.omitted["probes, drills and GPU tests"] = "they need torch"
    else:
        _run_probes(report, chosen, options, out, tell)
        try:
            report.tests = run_gpu_tests(hardware, chosen, ",".join(map(str, options.devices or ())), tell)
        except Untestable as reason:
            report.omitted["GPU tests"] = str(reason)
    report.finished = True
    report.write(out)
    return report


def _run_probes(report: HardwareReport, python: str, options: ProbeOptions, out: Path, tell: Tell) -> None:
    """The stack, its pair with itself, and the drills. The file is kept up to date, in case one hangs."""

    def add(*cells: Cell) -> None:
        report.cells += cells
        report.write(out)

    subject = host_stack(python)
    with HostSession(report.hardware, options, ["hardware", "--python", python], tell) as session:
        report.write(out)
        add(stack := session.stack(subject))
        if not any(probe.name == "versions" and probe.status == "pass" for probe in stack.probes):
            report.omitted["the pair and the drills"] = "they need a torch that imports"
            return
        add(session.pair(subject, subject))
        add(*session.drills(subject, list(DRILLS.values())))
