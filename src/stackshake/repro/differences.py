"""A lock, held against all that its report states. What differs, and has no note yet, gets one."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from stackshake.catalogue.components import COMPONENTS
from stackshake.locking.lockfile import Lock
from stackshake.repro.stack_requests import StackRequest, known_add_ons
from stackshake.util.versions import agree, numbers

_OF_THE_HOST = {
    "driver": "this machine's driver is used",
    "python": "a base has one patch release of a Python",
}


def differing(request: StackRequest, lock: Lock) -> dict[str, str]:
    """The stated versions that the lock does not have, by name."""
    locked = _locked(lock)
    return {
        name: version
        for name, version in request.stated.items()
        if not _is_kept(name, version, locked.get(name))
    }


def unexplained(request: StackRequest, lock: Lock, notes: Sequence[str]) -> list[str]:
    """A note for each reason that something stated is not in the lock, unless `notes` name it already."""
    locked, said = _locked(lock), "\n".join(notes).replace("_", "-").lower()
    said += re.sub(COMPONENTS["nccl"].wheels or "", " nccl", said)
    reasons = defaultdict[str, list[str]](list)
    for name, version in differing(request, lock).items():
        if not re.search(rf"(?<![\w-]){re.escape(name)}(?: |==){re.escape(version.lower())}(?!\.?\w)", said):
            now = f" (now {locked[name]})" if name in locked else ""
            reasons[_OF_THE_HOST.get(name) or _why(name, lock)].append(f"{name} {version}{now}")
    for wanted in map(Requirement, request.loose):
        own = locked.get(wanted.name)
        if own is None and wanted.name not in request.stated:
            reasons["no one version is given (--set packages.NAME=VERSION adds it)"].append(str(wanted))
        elif own and not wanted.specifier.contains(own, prereleases=True):
            reasons["the rest of the stack brings another release"].append(f"{wanted} (now {own})")
        elif own and wanted.extras:
            reasons["what an extra adds is installed only if the report pins it"].append(str(wanted))
    return [f"not kept, as {why}: {', '.join(items)}" for why, items in reasons.items()]


def _is_toolkit(name: str) -> bool:
    """Whether this is a toolkit that comes with torch's wheels, in the release that torch was built for."""
    return name in COMPONENTS and bool(COMPONENTS[name].wheels) and not COMPONENTS[name].replaceable


def _why(name: str, lock: Lock) -> str:
    if _is_toolkit(name):
        return "torch's build decides, and the version may be the host's toolkit"
    for component in COMPONENTS.values():
        if component.replaceable and (name == component.key or component.wheels_among([name])):
            accelerator = (component.accelerator or "").upper()
            return f"a stack has one {component.key.upper()}, and only on {accelerator}"
    return "the recipe for this accelerator decides" if lock.cann else "the report's other versions decide"


def _locked(lock: Lock) -> Mapping[str, str]:
    found = {**lock.packages, "python": lock.target.python} | ({"cann": lock.cann} if lock.cann else {})
    for key, component in COMPONENTS.items():
        if wheel := max(component.wheels_among(lock.packages), default=None):
            found[key] = lock.packages[wheel]
    return found


def _is_kept(name: str, stated: str, locked: str | None) -> bool:
    """Whether a version is the stated one. 2.8 stands for any 2.8.x, and builds do not count."""
    if locked is None or stated == "latest":
        return locked is not None
    stated, locked = stated.partition("+")[0], locked.partition("+")[0]
    if _is_toolkit(name):
        return numbers(stated)[:2] == numbers(locked)[:2]
    with suppress(InvalidVersion):
        if Version(stated) == Version(locked):
            return True
    is_component = name.replace("-", "_") in COMPONENTS or name in known_add_ons()
    return is_component and len(stated) <= len(locked) and agree(stated, locked)
