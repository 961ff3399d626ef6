"""What a result depends on. None of it needs a build."""

import re
from collections.abc import Iterable

from stackshake.accelerators import ACCELERATORS
from stackshake.locking.lockfile import Lock
from stackshake.locking.store import ARCHES, LockStore
from stackshake.matrix.model import Matrix, Stack
from stackshake.util.files import digest

_CUDA = re.compile("nvidia-|cuda-")


def stack_inputs(stack: Stack, lock: Lock | None) -> str:
    """A hash of what was asked for, the same on every machine. Without a lock, that is the stack's entry."""
    if lock is None:
        return digest(stack.entry())[:24]
    pins = [pin.requirement for pin in lock.pins]
    if ACCELERATORS[stack.accelerator].fixed_torch_build:
        # A runner with NPUs swaps a substitute for the +cpu build, and still answers the same question.
        pins = [
            f"{pin.name}=={pin.version.partition('+')[0]}" for pin in lock.pins if not _CUDA.match(pin.name)
        ]
    template = stack.template and stack.template.read_bytes().hex()
    return digest(lock.inputs, pins, dict(stack.env), stack.base, stack.chip, template)[:24]


def joined(inputs: Iterable[str]) -> str:
    """A cell's `inputs`, from those of its one or two sides."""
    first, *rest = inputs
    return digest(first, *rest)[:24] if rest else first


def planned_inputs(matrix: Matrix) -> dict[tuple[str, str], set[str]]:
    """Each cell's possible `inputs`, by its kind and id: one for each architecture that is locked."""
    store = LockStore(matrix.folder)
    by_arch: dict[str, dict[str, str]] = {}
    for stack in matrix.stacks:
        locks = {arch: None if stack.image else store.find(stack, stack.arch or arch) for arch in ARCHES}
        # A stack that has no lock at all, as it does not resolve or is an image, goes by its entry.
        known = {arch: lock for arch, lock in locks.items() if lock} or locks
        by_arch[stack.id] = {arch: stack_inputs(stack, lock) for arch, lock in known.items()}
    planned = {("stack", name): set(inputs.values()) for name, inputs in by_arch.items()}
    for pair in matrix.pairs:
        trainer, server = by_arch[pair.trainer.id], by_arch[pair.server.id]
        planned["pair", pair.id] = {
            joined((trainer[arch], server[arch])) for arch in trainer if arch in server
        }
    return planned
