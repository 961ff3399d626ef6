"""What a result depends on. None of it needs a build."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from stackshake.accelerators import ACCELERATORS
from stackshake.catalogue.variables import hidden_env, shown_env
from stackshake.locking.lockfile import Lock
from stackshake.locking.store import ARCHES, LockStore
from stackshake.matrix.model import Matrix, Stack
from stackshake.util.files import digest

_CUDA = re.compile("nvidia-|cuda-")


def stack_inputs(stack: Stack, lock: Lock | None) -> str:
    """A hash of what was asked for, the same on every machine. Without a lock, that is the stack's entry.

    It is published, so it covers no hidden value of `env`. pipeline/local_state.py does.
    """
    inputs = _inputs_with_whole_env(replace(stack, env=shown_env(stack.env)), lock)
    return digest(inputs, _code_hash(stack))[:24] if stack.code else inputs


def _inputs_with_whole_env(stack: Stack, lock: Lock | None) -> str:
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


def _code_hash(stack: Stack) -> str:
    """A hash of the Python files that `code` names."""
    files = []
    for top in stack.code:
        files += [(str(path.relative_to(top)), _text(path)) for path in _python_files(top)]
    return digest(files)


def _python_files(top: Path) -> list[Path]:
    if not top.is_dir():
        return [top]
    found = []
    for folder, subfolders, names in os.walk(top):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        if "pyvenv.cfg" in names:
            subfolders.clear()
        found += [Path(folder, name) for name in sorted(names) if name.endswith(".py")]
    return [path for path in found if path.is_file()]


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
    return _planned(matrix, stack_inputs)


def released_inputs(matrix: Matrix) -> dict[tuple[str, str], set[str]]:
    """As `planned_inputs`, for the results of release 0.1, whose hash also covered hidden values."""
    if not any(hidden_env(stack.env) for stack in matrix.stacks):
        return {}
    return _planned(
        matrix, lambda stack, lock: (stack_inputs if stack.code else _inputs_with_whole_env)(stack, lock)
    )


def _planned(
    matrix: Matrix, inputs_of: Callable[[Stack, Lock | None], str]
) -> dict[tuple[str, str], set[str]]:
    store = LockStore(matrix.folder)
    by_arch: dict[str, dict[str, str]] = {}
    for stack in matrix.stacks:
        locks = {arch: None if stack.image else store.find(stack, stack.arch or arch) for arch in ARCHES}
        # A stack that has no lock at all, as it does not resolve or is an image, goes by its entry.
        known = {arch: lock for arch, lock in locks.items() if lock} or locks
        by_arch[stack.id] = {arch: inputs_of(stack, lock) for arch, lock in known.items()}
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
