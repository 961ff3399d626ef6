"""What an image that we did not make holds: where its Python is, and what that has installed."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass

from packaging.utils import canonicalize_name

from stackshake.errors import Untestable
from stackshake.settings import cache_folder
from stackshake.util.files import digest, write_atomic

_MARK = "stackshake-contents "
_DESCRIBE = f"""
import importlib.metadata, importlib.util, json, os, sys
print({_MARK!r} + json.dumps(dict(
    python=sys.executable,
    version="%d.%d" % sys.version_info[:2],
    glibc=os.confstr("CS_GNU_LIBC_VERSION").split()[1],
    has_torch=bool(importlib.util.find_spec("torch")),
    packages=dict((str(d.metadata["Name"]), str(d.version)) for d in importlib.metadata.distributions()),
)))
"""
_SEARCH = r"""
for root in /opt /usr/local /usr/bin /root /home /app /srv /workspace /*venv* /.venv /*conda* /*env*; do
    find "$root" -maxdepth 6 -name site-packages -prune -o -path '*/bin/python*' -name 'python*' -print
done 2>/dev/null
find / -xdev -maxdepth 9 -name pyvenv.cfg 2>/dev/null | sed 's|pyvenv.cfg$|bin/python|'
"""


@dataclass(frozen=True, kw_only=True)
class Contents:
    """An image's Python, its glibc and its packages."""

    python: str  # the interpreter's path
    version: str
    glibc: str
    has_torch: bool
    packages: Mapping[str, str]


# Runs a command in the image and returns its output, which is empty if there is no such program.
Output = Callable[[list[str]], str]


def find_contents(
    output: Output, name: str, image_id: str, python: str | None = None, started: Sequence[str] = ()
) -> Contents:
    """What an image holds.

    Of `python`, else the first Python with torch, else the first Python. Remembered by the image's id.

    `started` is the image's own command.
    """
    remembered = cache_folder("contents") / f"{digest(image_id, python)[:24]}.json"
    with suppress(OSError, ValueError, TypeError):
        return Contents(**json.loads(remembered.read_text()))

    likely = [python] if python else [*filter(_is_python, started), "python3", "python"]
    found = _first_with_torch(output, likely)
    if not python and not (found and found.has_torch):
        listed = filter(_is_python, output(["sh", "-c", _SEARCH]).splitlines())
        one_each = {path.rpartition("/")[0]: path for path in sorted(listed, reverse=True)}
        other = _first_with_torch(output, sorted(one_each.values())[:20])
        found = other if other and (other.has_torch or not found) else found
    if found is None:
        raise Untestable(f"no Python runs in {name} here; STACKSHAKE_PYTHON in the stack's env names one")
    write_atomic(remembered, json.dumps(asdict(found)))
    return found


def _is_python(path: str) -> bool:
    return bool(re.fullmatch(r"([\w./+@-]*/)?python(3(\.\d+)?)?", path))


def _first_with_torch(output: Output, candidates: list[str]) -> Contents | None:
    first = None
    for candidate in dict.fromkeys(candidates):
        _, marked, answer = output([candidate, "-c", _DESCRIBE]).partition(_MARK)
        if marked:
            seen = json.loads(answer.splitlines()[0])
            seen["packages"] = {
                canonicalize_name(name): version for name, version in seen["packages"].items()
            }
            if not _is_python(seen["python"]):
                seen["python"] = candidate
            first = first or Contents(**seen)
            if seen["has_torch"]:
                return Contents(**seen)
    return first
