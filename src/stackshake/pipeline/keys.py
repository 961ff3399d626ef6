"""What a result depends on. None of it needs a build."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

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


def setup_hash(matrix: Matrix, stacks: Sequence[Stack]) -> str:
    """A hash of what a matrix file decides about a cell besides its `inputs`, the same on every machine."""
    own = sorted((path.name, _text(path)) for path in matrix.probe_files)
    included = [_included(stack.template) for stack in stacks if stack.template]
    return digest(sorted(matrix.probes), own, len(stacks) == 2 and matrix.topology, included)[:16]


def _included(template: Path) -> dict[str, str]:
    """The text of each of the user's files that a template extends, includes or imports, at any depth."""
    from jinja2 import Environment, TemplateSyntaxError, meta

    found: dict[str, str] = {}
    waiting = [_text(template)]
    while waiting:
        try:
            names = list(meta.find_referenced_templates(Environment().parse(waiting.pop())))
        except TemplateSyntaxError:  # rendering reports it
            continue
        if None in names:  # a name that is worked out while rendering may be that of any template there
            names += [path.relative_to(template.parent).as_posix() for path in template.parent.glob("*.j2")]
        for name in filter(None, names):
            if name not in found and (template.parent / name).is_file():
                found[name] = _text(template.parent / name)
                waiting.append(found[name])
    return found


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")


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


def planned_setups(matrix: Matrix) -> dict[tuple[str, str], str]:
    """Each cell's `setup`, by its kind and id."""
    planned = {("stack", stack.id): setup_hash(matrix, [stack]) for stack in matrix.stacks}
    return planned | {
        ("pair", pair.id): setup_hash(matrix, [pair.trainer, pair.server]) for pair in matrix.pairs
    }
