"""Stores and launchers that a user writes, with only the members that they need."""

import contextlib

import pytest

import stackshake
from sites import bare_plan
from stackshake.errors import Untestable
from stackshake.results.model import Hardware
from stackshake.runtimes.base import InstallPlan, StoreWrapper
from stackshake.runtimes.layer_usage import LayerUsage


def own_runtime(store_base, launcher_base):
    class Shelf(store_base):
        arch, ledger = "x86_64", LayerUsage("shelf")

        def plan(self, stack, lock, hardware):
            return InstallPlan(stack=stack, name="on-the-shelf", python="/opt/python")

        def install(self, plan, missing, wheels):
            return "sha256:1"

        def stored(self):
            return ["on-the-shelf"]

    class Queue(launcher_base):
        hardware = Hardware(arch="x86_64")

        def lease(self, request):
            return contextlib.nullcontext()

        def environment(self, plan, image):
            return plan.python, image

    launcher = Queue()
    return stackshake.Runtime("own", Shelf(), launcher, launcher)


@pytest.mark.parametrize("bases", [(stackshake.Store, stackshake.Launcher), (object, object)])
def test_what_a_store_or_a_launcher_leaves_out_has_a_default(bases):
    runtime = own_runtime(*bases)
    plan = runtime.plan(bare_plan("python", image="team/rl:1").stack, None)
    with runtime.turn():
        installed = runtime.install(plan, [], None)
    assert (installed.environment, installed.name) == (("/opt/python", "sha256:1"), "team/rl:1")
    assert (runtime.stored(), runtime.size_of_bases(), runtime.evict(plan.name)) == ([plan.name], 0, False)
    assert (runtime.identity, runtime.parallel, runtime.builds_on_host) == ("", None, False)
    assert not runtime.runs_outside(bare_plan("python", interpreter="python").stack)
    with pytest.raises(Untestable, match="opens no shell"):
        runtime.enter(plan, installed, "true")
    with pytest.raises(Untestable, match="needs the runtime apptainer"):
        runtime.plan(bare_plan("python", image="/a.sif").stack, None)


def test_a_wrapper_passes_on_every_method_of_a_store():
    methods = {name for name, member in vars(stackshake.Store).items() if callable(member)}
    assert methods <= vars(StoreWrapper).keys()
