"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from stackshake.errors import InputError

File = Annotated[
    Path | None,
    typer.Option(
        "-f", "--file", metavar="FILE", help="By default ./matrix.yaml, else the one in the package."
    ),
]
Only = Annotated[
    list[str] | None,
    typer.Option(
        metavar="GLOB", help="Stacks by id, with the pairs among them; or TRAINER+SERVER. Repeatable."
    ),
]
Arch = Annotated[str | None, typer.Option(metavar="x86_64|aarch64", help="For stacks that name none.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document, and nothing else.")]
Code = Annotated[
    list[Path] | None,
    typer.Option(metavar="PATH", help="Your own Python, a file or a folder. Read, never run. Repeatable."),
]
Extras = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="An extra of the project. Repeatable.")
]
Groups = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="A dependency group of the project. Repeatable.")
]
Driver = Annotated[
    str | None, typer.Option(metavar="VERSION", help="The NVIDIA driver that it has to run on.")
]
Ignores = Annotated[
    list[str] | None, typer.Option(metavar="ID", help="Accept the finding with this id. Repeatable.")
]
RuntimeName = Annotated[
    str,
    typer.Option(
        "--runtime",
        metavar="NAME",
        help="auto, docker, podman, venv, apptainer, slurm or kubernetes. auto says what it takes, and why.",
    ),
]
RuntimeSettings = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="A setting of the runtime, as partition=gpu. Repeatable."
    ),
]
Launcher = Annotated[
    str | None,
    typer.Option(
        metavar="'CMD ARGS'", help="Start each sandbox of an `interpreter` stack through this prefix."
    ),
]
EngineName = Annotated[
    str | None,
    typer.Option("--engine", metavar="URL|CONTEXT", help="The engine, if not the usual one; or podman."),
]
Results = Annotated[Path, typer.Option(metavar="DIR", help="One JSON file for each cell goes here.")]
Force = Annotated[bool, typer.Option("--force", help="Run unchanged cells too.")]
Devices = Annotated[
    str | None, typer.Option(metavar="4,5", help="The GPUs or NPUs to use. By default, idle ones.")
]
Ranks = Annotated[
    int | None, typer.Option(metavar="N", help="Ranks in each probe of one stack; by default 2.")
]
Deadline = Annotated[
    float | None, typer.Option(metavar="SECONDS", help="How long a handshake may make no progress.")
]
Python = Annotated[
    str | None, typer.Option(metavar="PATH", help="A Python, or venv, with torch. By default this one.")
]
Fresh = Annotated[bool, typer.Option("--fresh", help="Start each rank anew; never fork.")]
DiskBudget = Annotated[
    str | None,
    typer.Option(metavar="SIZE", help="The most that images may take, as 40GB. By default, what is free."),
]


def parse_settings(given: list[str] | None) -> dict[str, str]:
    """The values of --set, by key."""
    settings: dict[str, str] = {}
    for text in given or ():
        key, _, value = (part.strip() for part in text.partition("="))
        if not key or not value:
            raise InputError(f"--set takes KEY=VALUE, not {text!r}")
        if settings.setdefault(key := key.lower().replace("_", "-"), value) != value:
            raise InputError(f"--set {key} is given twice")
    return settings
