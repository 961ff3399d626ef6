"""A stack as a bare stack, such as vLLM with its dependencies, and the packages that are added to it."""

from collections.abc import Mapping
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.version import Version

from stackshake.catalogue import components
from stackshake.catalogue.components import distribution
from stackshake.locking.lockfile import BareStack, Lock
from stackshake.matrix.model import Stack
from stackshake.matrix.values import package_name
from stackshake.util.versions import specifier

# Servers that pin their own torch, as vLLM does, and the extra in which older releases keep it.
SERVERS = {"sglang": "srt"}


def axes_as_packages(stack: Stack) -> Stack:
    """The same stack with each add-on under `packages`, so that both ways to name one lock alike."""
    axes = {key: version for key, version in stack.versions.items() if key in components.add_ons()}
    wanted = [
        f"{distribution(key)}=={version}" if "+" in version else specifier(distribution(key), version)
        for key, version in axes.items()
    ]
    return replace(
        stack,
        versions={key: version for key, version in stack.versions.items() if key not in axes},
        packages=tuple(sorted((*stack.packages, *wanted))),
    )


def with_runtime_extra(requirement: str) -> str:
    """A server's requirement with the extra that makes it one, unless it names extras of its own."""
    parsed = Requirement(requirement)
    if parsed.name not in SERVERS or parsed.extras:
        return requirement
    parsed.extras = {SERVERS[parsed.name]}
    return str(parsed)


def bare_stack(stack: Stack) -> Stack | None:
    """The stack without what it adds. None where it adds nothing, or nothing would be left."""
    stack = axes_as_packages(stack)
    has_core = any(key in stack.versions for key in components.core())
    kept = () if has_core else tuple(wanted for wanted in stack.packages if package_name(wanted) in SERVERS)
    return replace(stack, packages=kept) if kept != stack.packages and (has_core or kept) else None


def between(bare: Mapping[str, str], whole: Mapping[str, str]) -> tuple[str, ...]:
    """Constraints that let each package of `whole` go back towards its version in `bare`, and nowhere else.

    Without them, keeping one of the bare stack's pins could cost a years-old release of an added package.
    """
    ranges = {
        name: sorted(Version(Version(text).public) for text in (version, bare.get(name, version)))
        for name, version in whole.items()
    }
    return tuple(f"{name}>={low},<={high}" for name, (low, high) in ranges.items())


def on_top_of(lock: Lock, bare: BareStack) -> Lock:
    """The lock, marked to be installed over the bare stack, unless that would replace torch or vLLM."""
    core = set(map(distribution, components.core()))
    if any(pin.name in core and pin not in lock.pins for pin in bare.pins):
        return lock
    return replace(lock, bare=bare)
