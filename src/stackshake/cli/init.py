"""The `init` command."""

import os
from pathlib import Path
from typing import Annotated

import typer

from stackshake.errors import InputError
from stackshake.util.files import write_atomic

_STARTER = Path(__file__).resolve().parents[1] / "starter"


def command(
    folder: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="The top of your repository; by default this folder.")
    ] = Path(),
    workflow: Annotated[
        bool, typer.Option("--workflow", help="Also write a GitHub Actions workflow for your own runners.")
    ] = False,
) -> None:
    """Write matrix.yaml, from the project's own files if it has any, and noxfile.py. Nothing is replaced.

    Example: stackshake init --workflow
    """
    noxfile = (_STARTER / "noxfile.py.txt").read_text()
    matrix = "matrix.yml" if os.path.lexists(folder / "matrix.yml") else "matrix.yaml"
    files = {matrix: "" if os.path.lexists(folder / matrix) else _first_matrix(folder), "noxfile.py": noxfile}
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
    print(f"Next: edit {matrix}, see it with `stackshake plan`, and run it with `nox -s matrix`.")


def _first_matrix(folder: Path) -> str:
    from stackshake.inputs.formats import NoProject
    from stackshake.matrix.starter import project_matrix

    try:
        if folder.is_dir():
            return project_matrix(folder)
    except InputError as error:
        if not isinstance(error, NoProject) or error.candidates:
            print(f"The matrix starts from an example, and not from your files: {error}")
    return (_STARTER / "matrix.yaml").read_text()
