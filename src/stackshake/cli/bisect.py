"""The `bisect` command."""

import json
import tempfile
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stackshake.cli import options
from stackshake.errors import InputError, StackshakeError

if TYPE_CHECKING:
    from stackshake.bisection.search import Boundary
    from stackshake.bisection.steps import Bisection


def command(
    cell: Annotated[str, typer.Argument(metavar="CELL", help="A stack's id, or TRAINER+SERVER.")],
    package: Annotated[str, typer.Argument(metavar="PACKAGE", help="vllm, torch, nccl or any other.")],
    good: Annotated[str, typer.Option(metavar="VERSION", help="A release that works: older or newer.")],
    bad: Annotated[str, typer.Option(metavar="VERSION", help="A release that fails.")],
    file: options.File = None,
    side: Annotated[
        str | None, typer.Option(metavar="trainer|server|both", help="The side of a pair that changes.")
    ] = None,
    probe: Annotated[str | None, typer.Option(metavar="NAME", help="Judge by this probe alone.")] = None,
    results: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep each step's result here, and reuse it.")
    ] = None,
    runtime: options.RuntimeName = "auto",
    engine: options.EngineName = None,
    devices: options.Devices = None,
    ranks: options.Ranks = None,
    deadline: options.Deadline = None,
    disk_budget: options.DiskBudget = None,
    as_json: options.Json = False,
    runtime_settings: options.RuntimeSettings = None,
) -> None:
    """Find the release of a package that broke a stack or pair, or that mended it.

    Example: stackshake bisect candidate vllm --good 0.10.2 --bad 0.12.0
    """
    from stackshake.bisection import variants
    from stackshake.bisection.steps import Bisection, BisectTask
    from stackshake.cli.common import checked, run_options
    from stackshake.frameworks import probe_names
    from stackshake.matrix import values
    from stackshake.matrix.load import load_matrix
    from stackshake.pipeline.run import runtimes_for
    from stackshake.runtimes.choose import RuntimeOptions
    from stackshake.util.progress import Progress

    def one_of(flag: str, text: str | None, names: tuple[str, ...]) -> str | None:
        return text and checked(flag, partial(values.choice, spellings={n.lower(): n for n in names}), text)

    matrix = load_matrix(file)
    stacks = variants.find_cell(matrix, cell)
    key = checked("PACKAGE", variants.varied_key, package)
    if side and "stack" in stacks:
        raise InputError(f"--side is for a pair, and {cell} is one stack")
    task = BisectTask(
        stacks=stacks,
        package=key,
        good=checked("--good", partial(values.version, key), good),
        bad=checked("--bad", partial(values.version, key), bad),
        side=one_of("--side", side, ("trainer", "server", "both")),
        probe=one_of("--probe", probe, (*probe_names(), *(path.stem for path in matrix.probe_files))),
    )
    where, progress = (
        RuntimeOptions(runtime=runtime, engine=engine, settings=options.parse_settings(runtime_settings)),
        Progress(),
    )
    with tempfile.TemporaryDirectory(prefix="stackshake-bisect-") as scratch:
        kept = results or Path(scratch, "results")
        settings = run_options(kept, False, devices, ranks, deadline, disk_budget, ("stackshake", "matrix"))
        with runtimes_for(where, settings, progress, list(stacks.values())) as runtimes:
            bisection = Bisection(task, matrix, runtimes, settings, Path(scratch), progress)
            try:
                boundary = bisection.run()
            except StackshakeError:
                if bisection.steps:  # what was measured so far is not lost
                    _show(bisection, cell, key, None, as_json)
                raise
    _show(bisection, cell, key, boundary, as_json)


def _show(
    bisection: "Bisection", cell: str, package: str, boundary: "Boundary | None", as_json: bool
) -> None:
    from stackshake.bisection.steps import sentence
    from stackshake.results.model import document
    from stackshake.util.text import line

    if as_json:
        found = {
            "cell": cell,
            "package": package,
            "sides": bisection.varied,
            "good": boundary and boundary.good,
            "bad": boundary and boundary.bad,
            "between": boundary.between if boundary else [],
            "releases": bisection.releases,
            "steps": [{"version": step.version, "judgement": step.judgement} for step in bisection.steps],
        }
        print(json.dumps(document([step.cell for step in bisection.steps], bisect=found), indent=1))
        return
    if boundary:
        print(sentence(package, boundary))
    width = max(len(step.version) for step in bisection.steps)
    for step in sorted(bisection.steps, key=lambda step: bisection.releases.index(step.version)):
        result = f"{step.cell.verdict}: {step.cell.detail}".removesuffix(": ")
        print(f"  {step.version:<{width}}  {step.judgement:<4}  {line(result)}")
