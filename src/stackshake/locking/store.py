"""The locks that lie beside a matrix file."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from stackshake.errors import InputError, RunnerError, Unbuildable, Untestable
from stackshake.locking.additions import axes_as_packages, bare_stack
from stackshake.locking.lockfile import GLIBC, BareStack, Lock, Target, read_lock
from stackshake.matrix.model import Stack
from stackshake.settings import cache_folder
from stackshake.util import resources
from stackshake.util.files import digest, write_atomic
from stackshake.util.progress import Progress, Task

ARCHES = ("x86_64", "aarch64")


def target_of(stack: Stack, arch: str, python: str | None = None, glibc: str = GLIBC) -> Target:
    minor = ".".join((python or stack.versions["python"]).split(".")[:2])
    return Target(python=minor, arch=stack.arch or arch, glibc=glibc)


def request_hash(stack: Stack, target: Target) -> str:
    """A hash of all that a lock depends on. Changing what goes in would make stored locks stale."""
    stack = axes_as_packages(stack)
    versions = {key: value for key, value in stack.versions.items() if key != "python"}
    asked = (stack.accelerator, versions, sorted(stack.packages), stack.force, stack.as_of, stack.wheels_only)
    file = [stack.requirements.digest] if stack.requirements else []
    sources = [stack.from_source] if stack.from_source else []
    sources_policy = [stack.sources] if stack.sources else []
    return digest(asked, target.python, target.arch, target.glibc, *file, *sources, *sources_policy)[:16]


class LockStore:
    """The locks of one matrix file."""

    def __init__(self, folder: Path) -> None:
        """`folder` is that of the matrix file."""
        self._folders = [folder / "locks"]
        self.declared: dict[str, tuple[str, ...]] = {}  # see Resolver
        if folder == resources.ROOT and folder.name == "bundled":
            # An installed package is not written to: its new locks go to the cache, and are looked for first.
            self._folders.insert(0, cache_folder("locks"))

    def path(self, stack: Stack, arch: str) -> Path:
        return self._folders[0] / f"{stack.id}.{arch}.txt"

    def find(self, stack: Stack, arch: str) -> Lock | None:
        """The stored lock, if the stack still asks for what it was made for."""
        if not stack.is_locked:
            return None
        for folder in self._folders:
            if (path := folder / self.path(stack, arch).name).exists():
                lock = read_lock(path)
                # A stack over its own base takes Python and glibc from there.
                target = lock.target if stack.base else target_of(stack, arch)
                if lock.inputs == request_hash(stack, target):
                    return replace(lock, file=stack.requirements)
        return None

    def ensure(
        self, stack: Stack, target: Target, progress: Progress, *, upgrade: bool = False, on_npu: bool = False
    ) -> Lock:
        stored = self.find(stack, target.arch)
        if stored and stored.target == target and not upgrade and not (on_npu and stored.substitute):
            return stored

        with progress.task(f"lock {stack.id} for {target.arch}") as task:
            solve = partial(self._solve, request_hash(stack, target), target, progress, task, upgrade, on_npu)
            try:
                lock = solve(stack)
            except RunnerError as error:
                if not (mirrored := stack.requirements and stack.requirements.without_public_indexes()):
                    raise
                try:
                    lock = solve(replace(stack, requirements=mirrored))
                except Unbuildable:  # what is missing may well be on the index that did not answer
                    raise error from None
            lock = replace(lock, file=stack.requirements)
        if stored and replace(lock, as_of=stored.as_of) == stored:
            return stored  # a later time alone is no reason to change a file under version control
        write_atomic(self.path(stack, target.arch), lock.text())
        for note in lock.notes:
            progress.say(f"warning: {stack.id}: {note}")
        return lock

    def _solve(
        self,
        inputs: str,
        target: Target,
        progress: Progress,
        task: Task,
        upgrade: bool,
        on_npu: bool,
        stack: Stack,
    ) -> Lock:
        from stackshake.locking.conflicts import IncompleteIndex
        from stackshake.locking.from_file import lock_from_file
        from stackshake.locking.indexes import user_indexes
        from stackshake.locking.resolver import Resolver, ResolverRequest
        from stackshake.locking.solve import solve
        from stackshake.locking.source_metadata import MetadataReader
        from stackshake.locking.tools import LockTools
        from stackshake.locking.wheel_cache import WheelCache

        indexes = user_indexes().with_file(stack.requirements, target)
        wheels = WheelCache(indexes, progress)
        # A file's own indexes may have another package of the same name and version.
        declared = {} if stack.requirements else self.declared
        tools = LockTools(
            resolver=Resolver(indexes, target, task.update, declared=declared),
            wheels=wheels,
            sources=MetadataReader(indexes=indexes, say=progress.say, may_run=not stack.sources),
        )

        def below(bare: Stack) -> BareStack | None:
            asked = request_hash(bare, target)
            if not upgrade and (stored := self._stored_bare(asked, target, on_npu)):
                return stored
            # It may resolve only with what the stack adds, such as a forced package.
            with suppress(Unbuildable, Untestable, IncompleteIndex):
                return BareStack(inputs=asked, pins=solve(bare, asked, tools, not on_npu).pins)
            return None

        def whole(stack: Stack, terms: ResolverRequest | None = None, shares: bool = True) -> Lock:
            bare = bare_stack(stack) if shares else None
            return solve(stack, inputs, tools, not on_npu, below(bare) if bare else None, terms)

        lock = lock_from_file(stack, tools, whole) if stack.requirements else whole(stack)
        wheels.trim(keep=lock.pins)
        return lock

    def _stored_bare(self, inputs: str, target: Target, on_npu: bool) -> BareStack | None:
        """From the bare stack's own lock, whatever its id, else from another that was made on top of it."""
        found = None
        for path in (
            path for folder in self._folders for path in sorted(folder.glob(f"*.{target.arch}.txt"))
        ):
            with suppress(InputError, OSError):
                lock = read_lock(path)
                if (on_npu and lock.substitute) or (lock.torch_build and not lock.from_torch_index):
                    continue
                if lock.inputs == inputs:
                    return BareStack(inputs=inputs, pins=lock.pins)
                if lock.bare and lock.bare.inputs == inputs:
                    found = found or lock.bare
        return found
