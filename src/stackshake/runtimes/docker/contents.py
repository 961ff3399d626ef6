"""What an image that we did not make holds: where its Python is, and what that has installed."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass

from packaging.utils import canonicalize_name

from stackshake.errors import RunnerError, Untestable
from stackshake.runtimes.docker.attached import output_of
from stackshake.runtimes.docker.engine import Engine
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
    python: str  # the interpreter's path
    version: str
    glibc: str
    has_torch: bool
    packages: Mapping[str, str]


def contents_of(engine: Engine, name: str, image_id: str, python: str | None = None) -> Contents:
    """Of `python`, else the first Python with torch, else the first Python. Remembered by the image's id."""
    remembered = cache_folder("contents") / f"{digest(image_id, python)[:24]}.json"
    with suppress(OSError, ValueError, TypeError):
        return Contents(**json.loads(remembered.read_text()))

    config = (engine.image(image_id) or {}).get("Config") or {}
    started = [*(config.get("Entrypoint") or []), *(config.get("Cmd") or [])]
    likely = [python] if python else [*filter(_is_python, started), "python3", "python"]
    found = _first_with_torch(engine, image_id, likely)
    if not python and not (found and found.has_torch):
        listed = filter(_is_python, _output(engine, image_id, ["sh", "-c", _SEARCH]).splitlines())
        one_each = {path.rpartition("/")[0]: path for path in sorted(listed, reverse=True)}
        other = _first_with_torch(engine, image_id, sorted(one_each.values())[:20])
        found = other if other and (other.has_torch or not found) else found
    if found is None:
        raise Untestable(
            f"no Python runs in {name} on this engine; STACKSHAKE_PYTHON in the stack's env names one"
        )
    write_atomic(remembered, json.dumps(asdict(found)))
    return found


def _is_python(path: str) -> bool:
    return bool(re.fullmatch(r"([\w./+@-]*/)?python(3(\.\d+)?)?", path))


def _output(engine: Engine, image: str, command: list[str]) -> str:
    try:
        return output_of(engine, image, command, working_dir="/")
    except RunnerError as error:
        if re.search(r"executable file not found|exec: .*(no such file|permission denied)", str(error)):
            return ""
        raise


def _first_with_torch(engine: Engine, image: str, candidates: list[str]) -> Contents | None:
    first = None
    for candidate in dict.fromkeys(candidates):
        _, marked, answer = _output(engine, image, [candidate, "-c", _DESCRIBE]).partition(_MARK)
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
