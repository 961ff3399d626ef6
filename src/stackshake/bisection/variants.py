"""A cell with one package at another release, and all else as it was."""

import re
from collections.abc import Mapping
from dataclasses import replace

from packaging.requirements import Requirement

from stackshake.accelerators import ACCELERATORS
from stackshake.catalogue import components
from stackshake.catalogue.components import COMPONENTS, distribution
from stackshake.catalogue.probes import roles_of
from stackshake.errors import InputError
from stackshake.locking.lockfile import Lock
from stackshake.matrix import values
from stackshake.matrix.model import Matrix, Stack
from stackshake.util.text import did_you_mean


def find_cell(matrix: Matrix, name: str) -> dict[str, Stack]:
    """The stacks of the cell with this id, by role.

    Any two stacks of one accelerator make a pair, listed in the file or not.
    """
    by_id = {stack.id: stack for stack in matrix.stacks}
    ids = name.split("+", 1)
    for stack_id in ids:
        if stack_id not in by_id:
            raise InputError(
                f"no stack {stack_id[:120]!r}{did_you_mean(stack_id, by_id)}; `stackshake plan` lists the ids"
            )
    if len({by_id[stack_id].accelerator for stack_id in ids}) > 1:
        raise InputError("the two sides of a pair must use one accelerator")
    return {role: by_id[stack_id] for role, stack_id in zip(roles_of(len(ids)), ids, strict=True)}


def varied_key(text: str) -> str:
    """A key of a stack, such as torch_npu or nccl, or else a package's name."""
    name = values.requirement(text)
    if name != values.package_name(name):
        raise ValueError(f"{text[:80]!r} is not a bare name; --good and --bad give the versions")
    if name in components.axes() and name not in (*_variable_keys(), *components.add_ons()):
        raise ValueError(f"{name} is not a package on an index; make it an axis of the matrix instead")
    key = next(
        (key for key, component in COMPONENTS.items() if component.wheels_among([name])),
        name.replace("-", "_"),
    )
    return key if key in _variable_keys() else name


def _variable_keys() -> tuple[str, ...]:
    """The keys of a stack that stand for a package on an index."""
    return (*components.core(), *(key for key, component in COMPONENTS.items() if component.replaceable))


def check_can_vary(stack: Stack, key: str) -> None:
    if stack.interpreter:
        raise InputError(f"{stack.id} is an environment that exists, which is probed as it is")
    if not stack.is_locked:
        raise InputError(f"{stack.id} is an image, which is probed as it is; `base` installs over one")
    if key in components.foreign_to(stack.accelerator):
        raise InputError(f"{key} is for accelerator: {COMPONENTS[key].accelerator}, and {stack.id} is not")


def index_name(key: str, lock: Lock | None) -> str:
    """The name on an index of a stack's key, or of a package."""
    if key not in COMPONENTS or not (usual := COMPONENTS[key].usual_wheel):
        return distribution(key)
    return max(COMPONENTS[key].wheels_among(lock.packages if lock else ()), default=usual)


def side_to_vary(locks: Mapping[str, Lock | None], key: str, ends: tuple[str, str]) -> str:
    """The only side that has the package, else the only one that has it at an end, else the trainer."""
    own = {role: lock.packages.get(index_name(key, lock)) for role, lock in locks.items() if lock}
    having = [role for role, version in own.items() if version]
    at_end = [role for role, version in own.items() if version and version.partition("+")[0] in ends]
    return next((roles[0] for roles in (having, at_end) if len(roles) == 1), next(iter(locks)))


def with_release(stack: Stack, lock: Lock | None, key: str, release: str) -> Stack:
    """The stack with one package at `release`. Its date and each `latest` stay as its `lock` has them."""
    versions, packages = dict(stack.versions), list(stack.packages)
    for name, version in stack.versions.items():
        locked = lock and lock.packages.get(index_name(name, lock))
        if locked and version == "latest":
            versions[name] = locked.partition("+")[0]

    as_of = stack.as_of
    dating = next((name for name in components.core() if name in versions or name == key), None)
    would_move = as_of == "today" or (not as_of and (dating == key or stack.requirements))
    if lock and lock.as_of != "undated" and would_move:
        as_of = lock.as_of[:10]

    axis = key.replace("-", "_")
    if key in _variable_keys() or axis in versions:
        versions[axis] = release + "".join(versions.get(axis, "").partition("+")[1:])
    own = next((wanted for wanted in packages if values.package_name(wanted) == key.replace("_", "-")), None)
    packages = [wanted for wanted in packages if wanted != own]
    if axis not in versions:
        extras = ",".join(sorted(Requirement(own or key).extras))
        packages.append(f"{key}[{extras}]=={release}" if extras else f"{key}=={release}")

    accelerator = ACCELERATORS[stack.accelerator]
    # vLLM pins its torch, so no other would ever resolve.
    under_a_pin = key in ("torch", accelerator.torch_plugin) and bool(
        {"vllm", accelerator.vllm_plugin} & {*versions, *(name.replace("-", "_") for name in stack.named)}
    )
    label = re.sub(r"[^\w.-]", "-", f"{key}{release}")
    return replace(
        stack,
        id=f"{stack.id[:60]}-{label[-39:]}",
        versions=versions,
        packages=tuple(sorted(packages)),
        as_of=as_of,
        force=stack.force or under_a_pin,
    )
