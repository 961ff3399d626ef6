"""The `push` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stackshake.cli import options
from stackshake.errors import InputError, RunnerError

if TYPE_CHECKING:
    from stackshake.results.model import Cell


def command(
    stack: Annotated[str, typer.Argument(metavar="STACK", help="Its id, as in the results.")],
    reference: Annotated[
        str, typer.Argument(metavar="REFERENCE", help="HOST/REPOSITORY[:TAG]. The default tag is the id.")
    ],
    results: Annotated[Path, typer.Option(metavar="DIR", help="Where its result is.")] = Path("results"),
    file: Annotated[
        Path | None,
        typer.Option("-f", "--file", metavar="FILE", help="The result's matrix; by default ./matrix.yaml."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Push it even if it failed.")] = False,
    engine: options.EngineName = None,
) -> None:
    """Push the very image that was probed, labelled with its lock and verdict. Prints its digest.

    Nothing is built. The login comes from Docker's configuration.

    Example: stackshake push candidate registry.example.com/team/trainer
    """
    from stackshake.cli.result_inputs import fail_if_damaged, read_results, tell
    from stackshake.results.facts import BROKEN, WORKING, reason, roles, supported_verdict
    from stackshake.results.merge import current
    from stackshake.runtimes import shipping
    from stackshake.runtimes.podman.engine import open_engine, open_podman
    from stackshake.util.progress import Progress

    loaded = read_results([results])
    fail_if_damaged(loaded)  # a damaged file may be the one that says `fail`
    cells = current(loaded.cells)
    cell = _deciding(stack, cells, results)
    target = shipping.tagged(reference, cell.id)
    _check_unchanged(cell, file)
    if (verdict := supported_verdict(cell)) not in WORKING and not force:
        tell(f"{cell.id} is not pushed, as its verdict is {verdict} (--force overrules that): {reason(cell)}")
        raise typer.Exit(1 if verdict in BROKEN else 3)
    if verdict != "pass":
        tell(f"{cell.id} is labelled {verdict}: {reason(cell)}")
    for pair in cells:
        if pair.kind == "pair" and cell.id in roles(pair).values() and pair.verdict in BROKEN:
            tell(f"warning: the pair {pair.id} fails: {reason(pair)}")
    for note in cell.notes:
        tell(f"note: {note}")
    docker = (open_podman if cell.sides["stack"].runtime == "podman" else open_engine)(engine)
    try:
        print(shipping.push_probed(docker, cell, target, Progress()))
    finally:
        docker.close()


def _deciding(stack: str, cells: Sequence["Cell"], results: Path) -> "Cell":
    """The result for the image that was probed last. A failure on any hardware outweighs a pass on other."""
    from stackshake.matrix.values import is_image_file
    from stackshake.results.facts import moment, reason, supported_verdict
    from stackshake.util.text import did_you_mean

    stacks = [cell for cell in cells if cell.kind == "stack"]
    if not (own := sorted((cell for cell in stacks if cell.id == stack), key=moment, reverse=True)):
        hint = did_you_mean(stack, [cell.id for cell in stacks])
        raise InputError(f"{results} has no result of a stack {stack!r}{hint}")
    if not (probed := [cell for cell in own if "stack" in cell.sides and cell.sides["stack"].image]):
        why = "it ran without one" if own[0].probes else f"it is {own[0].verdict}: {reason(own[0])}"
        raise RunnerError(f"no image of {stack} was probed, as {why}")
    last = probed[0].sides["stack"]
    if is_image_file(last.image_name or ""):
        raise RunnerError(f"{stack} is the file {last.image_name}, which no engine has; copy that file")
    same = [
        cell
        for cell in probed
        if (side := cell.sides["stack"]).image == last.image
        or ("@" in (last.image_name or "") and side.image_name == last.image_name)
    ]
    weight = {"fail": 3, "pass": 2, "partial": 1}
    return max(same, key=lambda cell: weight.get(supported_verdict(cell), 0))


def _check_unchanged(cell: "Cell", file: Path | None) -> None:
    """Raise RunnerError if the stack was edited since its run, as the old image would pass for the new."""
    from stackshake.matrix.load import load_matrix
    from stackshake.pipeline.keys import planned_inputs

    path = file or Path("matrix.yaml")
    planned = planned_inputs(load_matrix(path)).get(("stack", cell.id)) if file or path.is_file() else None
    if planned and cell.inputs not in planned:
        raise RunnerError(
            f"the result of {cell.id} is not for the stack as {path} and its lock now have it; run"
            " `stackshake matrix` again, or name the result's own matrix with -f"
        )
