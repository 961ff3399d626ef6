"""The `hardware` command: all that this machine's cards allow, and one file about it."""

import json
import platform
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from stackshake.accelerators import detect_hardware
from stackshake.accelerators.pool import parse_devices
from stackshake.cli import local_env, options
from stackshake.cli.gpu_tests import run_gpu_tests
from stackshake.cli.hardware_report import HardwareReport, check_replaceable
from stackshake.errors import RunnerError, Untestable
from stackshake.probing.drills import DRILLS
from stackshake.probing.prober import Prober, UnfinishedStack
from stackshake.probing.values import Outcome, ProbeOptions
from stackshake.results.model import Cell, Hardware, Side
from stackshake.util.progress import printable, wrapped

_HAS_TORCH = "import importlib.util, sys; sys.exit(importlib.util.find_spec('torch') is None)"


def command(
    python: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="A Python, or venv, with torch. By default this one, or PATH's."),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to attach to a report.")] = Path(
        "stackshake-hardware.json"
    ),
    devices: options.Devices = None,
    deadline: options.Deadline = None,
    as_json: options.Json = False,
) -> None:
    """Run the probes, drills and GPU tests that this machine allows, and write one masked file."""
    probing = ProbeOptions(devices=parse_devices(devices), deadline=deadline, requested=("engine", "rollout"))
    candidates = [sys.executable, shutil.which("python"), shutil.which("python3")]
    if python is not None:
        candidates = [local_env.find_python(python)]
    check_replaceable(out)
    report = HardwareReport(hardware=Hardware(arch=platform.machine()))
    try:
        report.hardware = detect_hardware()
    except RunnerError as error:
        report.fault = str(error)

    interpreter = next(filter(_has_torch, dict.fromkeys(filter(None, candidates))), None)
    if interpreter is None:
        report.fault = f"{candidates[0]} has no torch; name a Python that has it with --python"
        report.omitted["probes, drills and GPU tests"] = "they need torch"
    else:
        _run_probes(report, interpreter, probing, out)
        try:
            report.tests = run_gpu_tests(report.hardware, interpreter, devices)
        except Untestable as reason:
            report.omitted["GPU tests"] = str(reason)
    report.finished = True
    report.write(out)
    if as_json:
        print(json.dumps(report.document(), indent=1))
    else:
        _print(report)
    stream = sys.stderr if as_json else sys.stdout
    for line in (f"Wrote {out}. It is masked; still, read it before you attach it.", report.summary()):
        print(wrapped(printable(line), stream), file=stream)
    raise typer.Exit(report.exit_code())


def _has_torch(python: str) -> bool:
    done = subprocess.run([python, "-c", _HAS_TORCH], stdin=subprocess.DEVNULL, capture_output=True)
    return done.returncode == 0


def _run_probes(report: HardwareReport, python: str, probing: ProbeOptions, out: Path) -> None:
    """The stack, its pair with itself, and the drills. The file is kept up to date, in case one hangs."""
    subject, again = local_env.subject(python), shlex.join(["stackshake", "hardware", "--python", python])

    def cell(kind: Literal["stack", "drill"], name: str, probe: Callable[[], Outcome]) -> Cell:
        started = time.monotonic()
        try:
            outcome = probe()
        except UnfinishedStack as error:
            outcome = error.outcome
        except RunnerError as error:
            outcome = Outcome(verdict="error", detail=str(error))
        made = local_env.cell(kind, name, outcome, report.hardware, again, time.monotonic() - started)
        return replace(made, topology=outcome.topology)

    def drill(name: str) -> Cell:
        return cell("drill", name, partial(prober.drill, subject, DRILLS[name].probe, DRILLS[name].sabotage))

    def add(*cells: Cell) -> None:
        report.cells += cells
        report.write(out)

    # The prober closes first, so that an interrupt does not wait for the drills that hang.
    with (
        ThreadPoolExecutor(len(DRILLS)) as pool,
        Prober(report.hardware, probing, progress=local_env.tell) as prober,
    ):
        add()
        add(stack := cell("stack", subject.id, partial(prober.stack, subject)))
        if not any(probe.name == "versions" and probe.status == "pass" for probe in stack.probes):
            report.omitted["the pair and the drills"] = "they need a torch that imports"
            return
        add(_as_pair(cell("stack", subject.id, partial(prober.pair, subject, subject))))
        add(*pool.map(drill, DRILLS))


def _as_pair(cell: Cell) -> Cell:
    """The cell of a stack with itself."""
    side = Side(stack=cell.id, versions=cell.versions, runtime="host")
    roles = {"trainer": side, "server": side}
    pair = replace(cell, kind="pair", id=f"{cell.id}+{cell.id}", versions={}, sides=roles)
    return replace(pair, trainer=cell.id, server=cell.id)


def _print(report: HardwareReport) -> None:
    titles = {"stack": "The stack", "pair": "The stack as trainer and as server"}
    for cell in report.cells:
        if cell.kind in titles:
            print(f"\n{titles[cell.kind]}")
            local_env.print_probes(cell)
    sections = {
        "Drills": [f"{word:<9}{name}" for name, word in report.drills().items()],
        "GPU tests": [f"{test.status:<9}{test.name}" for test in report.tests],
        "Left out": [f"{', '.join(names)}: {reason}" for reason, names in report.left_out().items()],
    }
    for title, lines in sections.items():
        if lines:
            print(wrapped("\n".join([f"\n{title}", *map(printable, lines)]), sys.stdout))
    print(f"\n{report.version_string()}\n")
