"""The `init` command."""

import os
from pathlib import Path
from typing import Annotated

import typer

from stackshake.util.files import write_atomic

_STARTER = Path(__file__).resolve().parents[1] / "starter"


def command(
    folder: Annotated[Path, typer.Argument(help="The top of your repository.")] = Path(),
    workflow: Annotated[
        bool, typer.Option("--workflow", help="Also write a GitHub Actions workflow for your own runners.")
    ] = False,
) -> None:
    """Write a starter matrix.yaml and noxfile.py. A file that exists is left as it is."""
    noxfile = (_STARTER / "noxfile.py.txt").read_text()
    files = {"matrix.yaml": (_STARTER / "matrix.yaml").read_text(), "noxfile.py": noxfile}
    if workflow:
        from stackshake.fleet.workflow import user_workflow

        files[".github/workflows/matrix.yml"] = user_workflow()
    for name, text in files.items():
        path = folder / name
        if not os.path.lexists(path):
            write_atomic(path, text)
            print(f"wrote {path}")
            continue
        print(f"kept {path}, which exists")
        if text == noxfile and not (path.is_file() and b"stackshake" in path.read_bytes()):
            print(f"For `nox -s matrix`, add this to it:\n\n{noxfile[noxfile.index('import ') :]}")
    print("Next: edit matrix.yaml, see it with `stackshake plan`, and run it with `nox -s matrix`.")
