"""From a stack to the plan for installing it, or to the reason why there is none."""

from dataclasses import dataclass, replace
from pathlib import Path

from stackshake.accelerators import ACCELERATORS
from stackshake.dockerfiles.render import render, write_folder
from stackshake.errors import Untestable
from stackshake.locking.store import LockStore
from stackshake.matrix.model import Stack
from stackshake.matrix.warnings import warnings_of
from stackshake.pipeline.keys import stack_inputs
from stackshake.pipeline.obstacles import FAULTS, Obstacle
from stackshake.runtimes.base import InstallPlan, Runtime
from stackshake.util.progress import Progress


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
    """Lock a stack and plan its install. `folders` gets the build folder of one that cannot run here."""
    lock = locks.find(stack, stack.arch or runtime.arch)
    cards, warnings = runtime.hardware.accelerator, warnings_of(stack)
    for warning in warnings:
        progress.say(f"warning: {stack.id}: {warning}")
    try:
        if cards and cards != stack.accelerator:
            has, needs = (ACCELERATORS[name].cards for name in (cards, stack.accelerator))
            raise Untestable(f"this runner has {has}, and the stack needs {needs}")
        if stack.is_locked:
            lock = locks.ensure(stack, runtime.target(stack), progress, on_npu=bool(cards))
        try:
            plan = runtime.plan(stack, lock)
            plan = replace(plan, notes=(*plan.notes, *warnings))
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
