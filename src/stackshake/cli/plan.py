"""The `plan` command."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from stackshake.cli import options
from stackshake.util.text import count

if TYPE_CHECKING:
    from stackshake.checking.matrix_breaks import KnownBreaks
    from stackshake.matrix.model import Stack

_SHOWN = 5  # of the stacks that are known to break, and of the pairs


def _shown(stack: "Stack") -> dict[str, str]:
    given = {
        "image": stack.image,
        "interpreter": stack.interpreter,
        "base": stack.base,
        "arch": stack.arch,
        "requirements": stack.requirements and stack.requirements.name,
        "dockerfile": stack.dockerfile and stack.dockerfile.name,
        "role": None if stack.role == "both" else stack.role,
    }
    return {key: value for key, value in given.items() if value}


def _break_lines(breaks: "KnownBreaks") -> Iterator[str]:
    for name, (first, *_) in list(breaks.stacks.items())[:_SHOWN]:
        near = breaks.nearest(name)
        advice = f". Nearest: {', or '.join(one.advice for one in near)}" if near else ""
        yield f"{name} is known to break ({first.basis}): {first.detail}{advice}"
    for name, (first, *_) in list(breaks.pairs.items())[:_SHOWN]:
        yield f"{name} is known to break ({first.basis}): {first.detail}"
    for noun, found in (("stack", breaks.stacks), ("pair", breaks.pairs)):
        if len(found) > _SHOWN:
            yield f"and so for {count(len(found) - _SHOWN, f'more {noun}')}, which --json lists"
    if breaks.pairs_left_out:
        yield f"{count(breaks.pairs_left_out, 'pair')} were not checked; --only picks others"


def command(
    file: options.File = None,
    only: options.Only = None,
    as_json: options.Json = False,
    schema: Annotated[
        bool, typer.Option("--schema", help="Print the file's JSON schema, for editors.")
    ] = False,
) -> None:
    """List the stacks and pairs of a matrix file, and those known to break. Offline, and without Docker.

    Example: stackshake plan -f matrix.yaml
    """
    if schema:
        from stackshake.matrix.schema import matrix_schema

        print(json.dumps(matrix_schema(), indent=1))
        return
    from stackshake.checking.matrix_breaks import KnownBreaks
    from stackshake.matrix.load import load_matrix
    from stackshake.matrix.select import select
    from stackshake.matrix.warnings import warnings_of
    from stackshake.pipeline.known import unmatched
    from stackshake.util.progress import Progress

    matrix = load_matrix(file)
    selection = select(matrix, only or ())
    warnings = [*matrix.warnings, *unmatched(matrix)]
    for stack in selection.stacks:
        notes = stack.requirements.notes if stack.requirements else ()
        warnings += [f"{stack.id}: {text}" for text in (*warnings_of(stack), *notes)]
    for warning in warnings:
        Progress().say(f"warning: {warning}")
    breaks = KnownBreaks(selection.stacks, selection.pairs)
    if as_json:
        stacks = [
            {"id": stack.id, "accelerator": stack.accelerator, "versions": dict(stack.versions)}
            | _shown(stack)
            | ({"packages": stack.packages} if stack.packages else {})
            for stack in selection.stacks
        ]
        pairs = [{"trainer": pair.trainer.id, "server": pair.server.id} for pair in selection.pairs]
        known = {
            name: [finding.to_json() for finding in found]
            for name, found in (breaks.stacks | breaks.pairs).items()
        }
        print(json.dumps({"stacks": stacks, "pairs": pairs} | ({"breaks": known} if known else {})))
        return
    width = max(len(stack.id) for stack in selection.stacks)
    lines = [f"{count(len(selection.stacks), 'stack')}:"]
    for stack in selection.stacks:
        words = [f"{key}={value}" for key, value in stack.versions.items()]
        words += [f"{key}={value}" for key, value in _shown(stack).items()]
        lines.append(f"  {stack.id:<{width}}  {' '.join((stack.accelerator, *words, *stack.packages))}")
    lines.append(f"{count(len(selection.pairs), 'pair')}, each as TRAINER+SERVER:")
    print("\n".join([*lines, *(f"  {pair.id}" for pair in selection.pairs)]), flush=True)
    for line in _break_lines(breaks):
        Progress().say(f"check: {line}")
