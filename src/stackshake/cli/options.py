"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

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
RuntimeName = Annotated[
    str, typer.Option("--runtime", metavar="auto|docker|venv", help="auto takes Docker if an engine answers.")
]
EngineName = Annotated[
    str | None,
    typer.Option("--engine", metavar="URL|CONTEXT", help="The Docker engine, if not the usual one."),
]
Results = Annotated[Path, typer.Option(metavar="DIR", help="One JSON file for each cell goes here.")]
Force = Annotated[bool, typer.Option("--force", help="Run unchanged cells too.")]
Devices = Annotated[str | None, typer.Option(metavar="4,5", help="The cards to use. By default, idle ones.")]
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
