"""The first matrix file of a project: its own environment file, and a candidate to compare with it."""

import json
import os
from pathlib import Path

from stackshake.inputs.collector import stack_packages
from stackshake.inputs.read import read_environment, read_path

# The first of these that a project installs is the one that its candidate moves.
_UPGRADED = ("vllm_ascend", "vllm", "sglang", "trl", "torch")
_NOT_THE_PROGRAM = ("setup.py", "noxfile.py", "conftest.py", "tests", "test", "docs", "examples")


def project_matrix(folder: Path) -> str:
    """A matrix file for the project in this folder. Raises InputError if it has no file to build from."""
    folder = Path(os.path.abspath(folder))
    file = read_path(folder)
    lines = file.wanted(file.pythons()[0])
    path = file.files[0]
    pinned_in = [line.place.path for name, line in lines.items() if name in stack_packages() and line.exact]
    if file.format == "pyproject" and folder / "requirements.txt" in pinned_in:
        path = folder / "requirements.txt"
    name = os.path.relpath(path, folder)
    key = next((key for key in _UPGRADED if key.replace("_", "-") in lines), None)
    if file.format == "dockerfile":
        production = f"dockerfile: {json.dumps(name)}"
        advice, candidate = "Copy the Dockerfile, and change its versions.", "dockerfile: Dockerfile.next"
        key = None
    else:
        read_environment(folder, name)
        production = f"requirements: {json.dumps(name)}"
        advice, candidate = "A key wins over the file's pin.", f"{production}, {key or 'vllm'}: latest"
    text = [
        "# The stacks under test. `stackshake plan` lists what this file expands to, and `nox -s matrix`",
        "# locks, builds and probes it. Then: stackshake diff results --from production --to candidate",
        "version: 1",
    ]
    if code := _own_code(folder):
        text += ["defaults:", f"  code: {json.dumps(code)}  # its imports are tried in each stack"]
    text += [
        "",
        "stacks:",
        f"  - {{name: production, {production}}}",
        f"  # What you want to move to. {advice}",
        f"  {'' if key else '# '}- {{name: candidate, {candidate}}}",
        "",
        "# Each trainer against each server. Or neighbours, none, or [{trainer: GLOB, server: GLOB}].",
        "pairs: all",
    ]
    return "\n".join(text) + "\n"


def _own_code(folder: Path) -> list[str]:
    """The folder src, else the packages and scripts at the top."""
    if any(folder.glob("src/**/*.py")):
        return ["src"]
    paths = [*(path.parent for path in folder.glob("*/__init__.py")), *folder.glob("*.py")]
    names = (path.name for path in paths if not path.name.startswith((".", "test_")))
    return sorted(name for name in names if name not in _NOT_THE_PROGRAM)
