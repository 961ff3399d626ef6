"""The `fleet` command."""

import json
from pathlib import Path
from typing import Annotated

import typer


def command(
    file: Annotated[
        Path | None, typer.Option("--file", "-f", metavar="FILE", help="The matrix file.")
    ] = None,
    gpu_labels: Annotated[
        str,
        typer.Option(
            metavar="LABELS", help="Labels of self-hosted NVIDIA runners: 'gpu', or 'gpu, a100; gpu, h100'."
        ),
    ] = "",
    npu_labels: Annotated[str, typer.Option(metavar="LABELS", help="The same for Ascend runners.")] = "",
    shards: Annotated[
        int,
        typer.Option(metavar="N", help="Jobs for each kind of runner; 0 is about one for every four stacks."),
    ] = 0,
    github_output: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Append the job matrices to this file, as a step's outputs."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the job matrices.")] = False,
) -> None:
    """Turn a matrix file into GitHub Actions jobs. Offline.

    An accelerator without labels goes to GitHub's own runners, for the probes that need no GPU.

    Example: stackshake fleet --gpu-labels gpu --json
    """
    from dataclasses import asdict

    from stackshake.accelerators import ACCELERATORS
    from stackshake.errors import InputError
    from stackshake.fleet.jobs import parse_runners, plan_jobs
    from stackshake.matrix.load import load_matrix
    from stackshake.matrix.select import select
    from stackshake.util.text import count

    labels = {"GPU": gpu_labels, "NPU": npu_labels}
    runners = {
        name: parse_runners(labels.get(each.card, ""), f"--{each.card.lower()}-labels")
        for name, each in ACCELERATORS.items()
    }
    matrix = load_matrix(file)
    accelerators = dict.fromkeys(stack.accelerator for stack in matrix.stacks)
    selections = {name: select(matrix, (), accelerator=name) for name in accelerators}
    if shards < 0:
        raise InputError(f"--shards {shards}: it cannot be negative")
    jobs = plan_jobs(selections, runners, shards)
    matrices = {
        "hardware": [asdict(job) for job in jobs if job.self_hosted],
        "hosted": [asdict(job) for job in jobs if not job.self_hosted],
    }
    if github_output:
        with github_output.open("a") as output:
            output.writelines(f"{name}={json.dumps(include)}\n" for name, include in matrices.items())
    if as_json:
        print(json.dumps(matrices, indent=1))
        return
    for job in jobs:
        print(
            f"{job.name}: {count(job.stacks, 'stack')}, {count(job.pairs, 'pair')} on {', '.join(job.runner)}"
        )
