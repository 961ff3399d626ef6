"""Finding the Python to probe."""

import os
import re
import shutil
import subprocess
import sys

from stackshake.errors import InputError
from stackshake.probing.values import InstalledStack
from stackshake.runtimes.host import HostEnvironment

_HAS_TORCH = "import importlib.util, sys; sys.exit(importlib.util.find_spec('torch') is None)"


def find_python(given: str | None, flag: str = "--python") -> str:
    """A path, a command on PATH, or a virtual environment's folder. Links stay, as a venv's Python is one."""
    if given is None:
        return sys.executable
    path = os.path.expanduser(given)
    found = shutil.which(os.path.join(path, "bin", "python") if os.path.isdir(path) else path)
    if not found:
        raise InputError(f"{flag} {given}: no such program; give a Python, or a virtual environment's folder")
    _check_version(found, flag)
    return os.path.abspath(found)


def _check_version(python: str, flag: str) -> None:
    ask = "import sys; print('\\npython %d %d' % sys.version_info[:2])"
    try:
        done = subprocess.run(
            [python, "-S", "-c", ask], stdin=subprocess.DEVNULL, capture_output=True, timeout=60
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"{flag} {python} does not run: {error}") from None
    answer = re.search(rb"^python (\d+) (\d+)$", done.stdout, re.M)
    if not answer:
        raise InputError(f"{flag} {python} does not answer as a Python does")
    if (int(answer[1]), int(answer[2])) < (3, 9):
        raise InputError(f"{flag} {python} is Python {int(answer[1])}.{int(answer[2])}; the probes need 3.9")


def host_stack(python: str) -> InstalledStack:
    """The stack of a Python that exists. Its ranks run under the user's own NCCL, gloo and HCCL settings."""
    return InstalledStack("host", "", HostEnvironment(python))


def has_torch(python: str) -> bool:
    done = subprocess.run([python, "-c", _HAS_TORCH], stdin=subprocess.DEVNULL, capture_output=True)
    return done.returncode == 0
