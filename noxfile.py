# /// script
# dependencies = [
#   "charset-normalizer>=3.4",
#   "docker[ssh]>=7.2",
#   "filelock>=3.16",
#   "jinja2>=3.1",
#   "msgspec>=0.19",
#   "nox>=2025.2.9",
#   "packaging>=24.2",
#   "platformdirs>=4.3",
#   "py-spy>=0.4.1",
#   "py-rattler>=0.30",
#   "pyelftools>=0.31",
#   "pypi-simple>=1.8",
#   "pyyaml>=6",
#   "requests>=2.32",
#   "rich>=13.9",
#   "tomli>=2; python_version < '3.11'",
#   "typer>=0.16",
#   "uv==0.13.15",
# ]
# ///
"""`nox -s matrix`, `repro`, `publish` and `hardware` run the product. The other sessions check it.

nox installs the list above by itself where it is missing. It is that of pyproject.toml, and a test says so.
"""

import sys
from pathlib import Path

import nox

sys.path.insert(0, str(Path(__file__).resolve().parent / "src"))

from stackshake.sessions import forward

nox.options.reuse_venv = "yes"


def _install_once(session: nox.Session) -> None:
    """Install the project and its tools, unless this pyproject.toml already has been."""
    wanted, installed = Path("pyproject.toml").read_bytes(), Path(session.bin, "installed.toml")
    if not installed.exists() or installed.read_bytes() != wanted:
        session.install("-e", ".[dev]")
        installed.write_bytes(wanted)


@nox.session(venv_backend="none", default=False)
def matrix(session: nox.Session) -> None:
    """Lock, build, probe and record each stack and pair of matrix.yaml."""
    forward(session, "matrix")


@nox.session(venv_backend="none", default=False)
def repro(session: nox.Session) -> None:
    """Rebuild and probe the environment of a bug report or a version string."""
    forward(session, "repro")


@nox.session(venv_backend="none", default=False)
def publish(session: nox.Session) -> None:
    """Write the compatibility table as a site, Markdown, JSON and badges."""
    forward(session, "publish")


@nox.session(venv_backend="none", default=False)
def hardware(session: nox.Session) -> None:
    """Run all that this machine's GPUs allow, and write one file to attach to a report."""
    forward(session, "hardware")


@nox.session
def lint(session: nox.Session) -> None:
    """ruff on all code; mypy and the order of imports on the source."""
    _install_once(session)
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports", "--no-cache")


@nox.session(default=False)
def unit(session: nox.Session) -> None:
    """The quick tests. Once its tools are installed, it needs no network, Docker or torch."""
    _install_once(session)
    session.run("pytest", "--numprocesses=auto", "tests/unit", *session.posargs)


@nox.session
def tests(session: nox.Session) -> None:
    """The tests, with real torch and vLLM and, where an engine answers, real containers."""
    _install_once(session)
    # Two processes: one has the engine, and mostly waits for it.
    session.run("pytest", "--numprocesses=2", "--dist=loadgroup", *session.posargs)


@nox.session(default=False)
def bench(session: nox.Session) -> None:
    """Time and disk against a uv Dockerfile. May remove stackshake's images, and takes 50 minutes."""
    _install_once(session)
    session.run("python", "benchmarks/run.py", *session.posargs)
