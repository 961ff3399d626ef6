"""`doctor --server-python`: two environments that exist, each by itself, and then their pair."""

import json
import shlex
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import NoReturn

import typer

from stackshake.catalogue.components import version_string
from stackshake.catalogue.probes import StackRole
from stackshake.cli import local_env
from stackshake.errors import RunnerError
from stackshake.probing.prober import Prober, UnfinishedStack
from stackshake.probing.values import InstalledStack, Outcome, ProbeOptions
from stackshake.results.model import Cell, Hardware, Side, Verdict, document

_FLAGS = {"trainer": "--python", "server": "--server-python"}


def probe_pair(
    pythons: Mapping[StackRole, str],
    hardware: Hardware,
    options: ProbeOptions,
    as_json: bool,
    fault: str | None,
) -> NoReturn:
    """Probe two environments that exist, and their pair.

    `pythons` has the trainer's and the server's. `fault` is one that the machine has shown already.
    """
    flags = (word for role, python in pythons.items() for word in (_FLAGS[role], python))
    again = shlex.join(["stackshake", "doctor", *flags])
    subjects = {
        role: replace(local_env.subject(python), id=role, role=role) for role, python in pythons.items()
    }
    cells, lines = [], {}
    with Prober(hardware, options, progress=local_env.tell) as prober:
        for role, subject in subjects.items():
            started = time.monotonic()
            outcome = _alone(prober, subject, pythons[role])
            cells.append(local_env.cell("stack", role, outcome, hardware, again, time.monotonic() - started))
            lines[role] = version_string(outcome.accelerator, outcome.arch, cells[-1].versions)
        started = time.monotonic()
        outcome = _together(prober, subjects["trainer"], subjects["server"], cells)
    pair = replace(
        local_env.cell("stack", "trainer+server", outcome, hardware, again, time.monotonic() - started),
        kind="pair",
        accelerator=cells[0].accelerator,
        trainer="trainer",
        server="server",
        versions={},
        sides={cell.id: Side(stack=cell.id, versions=cell.versions, runtime="host") for cell in cells},
        topology=outcome.topology,
    )
    cells.append(pair)
    if fault:
        cells = [replace(cell, verdict="error", detail=fault) for cell in cells]
    summary = "\n".join(f"{role}: {text}" for role, text in lines.items())
    if as_json:
        strings = {"version_string": lines["trainer"], "server_version_string": lines["server"]}
        print(json.dumps(document(cells, **strings), indent=2))
        local_env.tell(summary)
    else:
        for cell, title in zip(cells, (*pythons.values(), "the pair"), strict=True):
            print(f"== {cell.id}: {title}")
            local_env.print_probes(cell)
            print()
        print(summary)
    if broken := next((cell for cell in cells if cell.verdict == "error"), None):
        raise RunnerError(broken.detail)
    raise typer.Exit(1 if any(cell.verdict == "fail" for cell in cells) else 3 * (pair.verdict == "untested"))


def _alone(prober: Prober, subject: InstalledStack, python: str) -> Outcome:
    try:
        outcome = prober.stack(subject)
    except UnfinishedStack as error:
        return error.outcome
    if "torch" in outcome.versions["stack"]:
        return outcome
    return local_env.without_torch(outcome, python, _FLAGS[subject.role])


def _together(prober: Prober, trainer: InstalledStack, server: InstalledStack, alone: list[Cell]) -> Outcome:
    """A pair is judged only between sides that work alone."""
    for cell in alone:
        if cell.verdict not in ("pass", "partial"):
            state = "fails by itself" if cell.verdict == "fail" else "could not be run"
            verdict: Verdict = "error" if cell.verdict == "error" else "untested"
            return Outcome(verdict=verdict, detail=f"the {cell.id} {state}: {cell.detail}")
    if len(kinds := dict.fromkeys(cell.accelerator for cell in alone)) > 1:
        return Outcome(
            verdict="untested", detail=f"the sides are for two accelerators, {' and '.join(kinds)}"
        )
    try:
        return prober.pair(trainer, server)
    except RunnerError as error:
        return Outcome(verdict="error", detail=str(error))
