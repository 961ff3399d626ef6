"""From a stack to the plan for installing it, or to the reason why there is none."""

from dataclasses import dataclass
from pathlib import Path

from stackshake.dockerfiles.render import render, write_folder
from stackshake.errors import Untestable
from stackshake.locking.store import LockStore
from stackshake.matrix.model import Stack
from stackshake.pipeline.keys import stack_inputs
from stackshake.pipeline.obstacles import FAULTS, Obstacle
from stackshake.runtimes.base import InstallPlan, Runtime
from stackshake.util.progress import Progress

_CARDS = {"cuda": "NVIDIA GPUs", "ascend": "Ascend NPUs"}


@dataclass(frozen=True, kw_only=True, eq=False)
class PlannedStack:
    """One stack in one runtime."""

    stack: Stack
    runtime: Runtime
    inputs: str
    plan: InstallPlan | None = None
    obstacle: Obstacle | None = None


def plan_stack(
    stack: Stack, runtime: Runtime, locks: LockStore, folders: Path, progress: Progress
) -> PlannedStack:
    """`folders` gets the build folder of a stack that this machine cannot run."""
    lock = None if stack.image else locks.find(stack, stack.arch or runtime.arch)
    cards = runtime.hardware.accelerator
    try:
        if cards not in (None, stack.accelerator):
            raise Untestable(
                f"this runner has {_CARDS[cards]}, and the stack needs {_CARDS[stack.accelerator]}"
            )
        if not stack.image:
            lock = locks.ensure(stack, runtime.target(stack), progress, on_npu=cards == "ascend")
        try:
            plan = runtime.plan(stack, lock)
        except Untestable as error:
            if not lock:
                raise
            write_folder(folders / stack.id, render(stack, lock))
            raise Untestable(f"{error}; its build folder is {folders / stack.id}") from None
    except FAULTS as error:
        return PlannedStack(
            stack=stack, runtime=runtime, inputs=stack_inputs(stack, lock), obstacle=Obstacle.of(error)
        )
    return PlannedStack(stack=stack, runtime=runtime, inputs=stack_inputs(stack, lock), plan=plan)
