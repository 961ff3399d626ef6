"""The store of the `docker` runtime: one image for each stack."""

import os
import shutil
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from stackshake.accelerators import ACCELERATORS
from stackshake.dockerfiles import names
from stackshake.dockerfiles.layers import Layer, layers_of
from stackshake.dockerfiles.render import direct_files, render
from stackshake.errors import RunnerError, Unbuildable
from stackshake.locking.lockfile import GLIBC, Lock, Pin, Target, requirements
from stackshake.locking.sources import check_needs_no_toolkit
from stackshake.locking.store import target_of
from stackshake.matrix.model import Stack
from stackshake.results.model import Hardware
from stackshake.runtimes.base import InstallPlan, Store
from stackshake.runtimes.docker import own_dockerfile
from stackshake.runtimes.docker.attached import archive_of, output_of
from stackshake.runtimes.docker.bases import BaseImage, Bases, PulledBases, arch_of
from stackshake.runtimes.docker.builder import run_build
from stackshake.runtimes.docker.contents import Contents, contents_of
from stackshake.runtimes.docker.engine import Engine, build_turn
from stackshake.runtimes.install_errors import WheelNotOffered
from stackshake.runtimes.layer_usage import LayerUsage
from stackshake.util.files import digest, link_or_copy
from stackshake.util.progress import Progress

if TYPE_CHECKING:
    from stackshake.locking.wheel_cache import WheelCache

_FREE_SPACE = "import shutil; print(shutil.disk_usage('/').free)"


class DockerStore(Store):
    """The images of one engine."""

    def __init__(self, engine: Engine, bases: Bases, progress: Progress) -> None:
        self.engine = engine
        self.arch = engine.arch
        self.ledger = LayerUsage(engine.identity)
        self.bases = bases
        self._progress = progress
        self._holders: dict[tuple[str, str], str] = {}
        self._a_python: tuple[str, str] | None = None
        self._first_of = cache(
            lambda usual, *rest, **options: self.bases.first_of(list(usual), *rest, **options)
        )
        engine.sweep()

    def target(self, stack: Stack) -> Target:
        if not stack.base:
            return target_of(stack, self.arch)
        _, inside = self._own_image(stack, stack.base)
        target = target_of(stack, self.arch, inside.version, min(inside.glibc, GLIBC, key=_minor))
        if "python" in stack.versions and target_of(stack, self.arch).python != inside.version:
            raise Unbuildable(f"{stack.base} has Python {inside.version}, not {stack.versions['python']}")
        return target

    def _own_image(self, stack: Stack, name: str) -> tuple[BaseImage, Contents]:
        image = self.bases.named(name, stack.arch or self.arch)
        return image, contents_of(self.engine, name, image.id, stack.env.get("STACKSHAKE_PYTHON"))

    def plan(self, stack: Stack, lock: Lock | None, hardware: Hardware) -> InstallPlan:
        if stack.dockerfile:
            plan = own_dockerfile.plan_build(stack, stack.dockerfile, self.bases, self.arch)
            return replace(plan, emulated=stack.arch not in (None, self.arch))
        if lock is None:
            image, inside = self._own_image(stack, stack.image or "")
            plan = InstallPlan(stack=stack, name=image.id, base=image.name, python=inside.python)
        elif stack.base:
            image, inside = self._own_image(stack, stack.base)
            had = inside.packages
            replaced = {name: had[name] for name, new in lock.packages.items() if had.get(name, new) != new}
            plan = replace(self._built_on(stack, lock, image, inside.python), replaced=replaced)
        else:
            if not stack.template:
                check_needs_no_toolkit(lock, "give the stack a `base` that has one")
            image, plan = self._on_usual_base(stack, lock, hardware)
        self._a_python = self._a_python or (image.id, plan.python)
        arch = arch_of((self.engine.image(image.id) or {}).get("Architecture", self.arch))
        if arch != self.arch:
            contents_of(self.engine, f"{image.name}, which is for {arch},", image.id, plan.python)
            plan = replace(plan, emulated=True, notes=(*plan.notes, f"{arch} is emulated on {self.arch}"))
        return plan

    def _on_usual_base(self, stack: Stack, lock: Lock, hardware: Hardware) -> tuple[BaseImage, InstallPlan]:
        """The base with the accelerator's toolkit if that can be had, else one with Python alone."""
        accelerator, on_cards = ACCELERATORS[stack.accelerator], hardware.accelerator == stack.accelerator
        chip = accelerator.chip_of(hardware.model) if on_cards else None
        usual = names.usual_base(stack, lock, chip) if chip else names.usual_base(stack, lock)
        plain = names.python_base(lock.target.python)
        # A toolkit's image is many gigabytes, and is not pulled for a machine that lacks its cards.
        at_hand = on_cards or any(self.bases.local(name, lock.target.arch) for name in names.copies_of(usual))
        candidates = tuple(dict.fromkeys((usual, plain) if at_hand else (plain,)))
        base: BaseImage = self._first_of(
            candidates, lock.target.python, lock.target.arch, prefer_pull=on_cards and usual != plain
        )
        plan = self._built_on(stack, lock, base, "python3")
        if usual == plain or base.name in names.copies_of(usual):
            return base, plan
        key = accelerator.toolkit or ""
        toolkit = lock.cann or stack.versions[key]
        if not on_cards:
            lacking = f"a machine without {accelerator.cards} pulls no base with {key.upper()} {toolkit}"
        else:
            pythons = accelerator.base_pythons(toolkit, stack.chip or chip)
            why = self.bases.refusal(usual, lock.target.arch)
            if pythons and lock.target.python not in pythons:
                why = f"it is published for Python {' and '.join(pythons)}, not {lock.target.python}"
            lacking = f"no base with {key.upper()} {toolkit} could be had"
            if why:
                lacking += f" ({why})"
        if on_cards and self.engine.is_local and (folders := accelerator.host_toolkit()):
            note = f"{lacking}; the host's own toolkit is mounted in its place"
            return base, replace(plan, host_folders=folders, notes=(note,))
        return base, replace(plan, notes=(f"{lacking}, so this one has no {key.upper()}",))

    def _built_on(self, stack: Stack, lock: Lock, base: BaseImage, python: str) -> InstallPlan:
        files = render(stack, lock, base.name, python)
        steps = [line for line in files["Dockerfile"].splitlines() if line and not line.startswith("#")]
        below = digest(base.id, files["install-pinned"], stack.template, lock.torch_build)
        layers = {}
        for layer in layers_of(stack, lock):
            below = digest(below, requirements(layer.pins), *layer.removed)
            layers[below] = replace(layer, kept_packed=self.engine.has_containerd_store)
        tag = f"{names.REPOSITORY}:{stack.id}-{digest(below, steps)[:12]}"
        return InstallPlan(
            stack=stack, lock=lock, name=tag, layers=layers, base=base.name, python=python, files=files
        )

    def turn(self) -> AbstractContextManager[object]:
        return build_turn(self.engine, self._progress)

    def stored(self) -> list[str]:
        return self.engine.own_images(names.REPOSITORY)

    def size_of_bases(self) -> int:
        return sum(PulledBases(self.engine).sizes().values())

    def free_space(self) -> int:
        engine, root = self.engine, self.engine.info["DockerRootDir"]
        elsewhere = engine.has_containerd_store or engine.in_desktop_vm or not engine.is_local
        if not elsewhere and os.path.isdir(root):
            return shutil.disk_usage(root).free
        image, python = self._a_python or (self.bases.plain.id, "python3")
        answer = output_of(self.engine, image, [python, "-c", _FREE_SPACE]).strip()
        if not answer.isdigit():
            raise RunnerError(f"cannot learn the free space of the engine at {self.engine.endpoint}")
        return int(answer)

    def install(self, plan: InstallPlan, missing: Sequence[Layer], wheels: "WheelCache") -> str:
        if plan.stack.dockerfile and not self.engine.image(plan.name):
            own_dockerfile.build(self.engine, plan, plan.stack.dockerfile, self._progress)
        if plan.lock and not self.engine.image(plan.name):
            try:
                self._build(plan, plan.lock, [pin for layer in missing for pin in layer.pins], wheels)
            except WheelNotOffered:
                self._build(
                    plan, plan.lock, [pin for layer in plan.layers.values() for pin in layer.pins], wheels
                )
        self.hold(plan, plan.name)
        return str((self.engine.image(plan.name) or {}).get("Id", plan.name))

    def python_of(self, plan: InstallPlan, image: str | None) -> str:
        stack = plan.stack
        if not stack.dockerfile:
            return plan.python
        named = stack.env.get("STACKSHAKE_PYTHON")
        return contents_of(self.engine, stack.dockerfile.name, image or plan.name, named).python

    def hold(self, plan: InstallPlan, image: str) -> None:
        """Keep an image until `release`. The engine removes none that has a container, started or not."""
        holder = self.engine.create(image, "hold", {"network_mode": "none"}, entrypoint=["true"])
        self._holders[plan.stack.id, plan.name] = holder

    def _build(self, plan: InstallPlan, lock: Lock, pins: Sequence[Pin], wheels: "WheelCache") -> None:
        from stackshake.runtimes.docker import wheel_server

        uv, uv_file = wheel_server.uv_wheel(lock.target, wheels)
        direct = [pin for pin in lock.pins if pin.origin]
        with wheels.staged(plan.stack.id, lock, list(dict.fromkeys((*pins, *direct)))) as folder:
            link_or_copy(uv_file, folder / uv.filename)
            wheel_server.write_index(folder, [*pins, uv])
            arguments = {"PIP_INDEX_URL": wheel_server.URL, "UV_DEFAULT_INDEX": wheel_server.URL}
            arguments["PIP_TRUSTED_HOST"] = wheel_server.HOST
            if lock.torch_build:
                arguments["TORCH_BUILD"] = ""
            direct_hosts = ",".join(filter(None, [wheel_server.HOST, self.engine.api.no_proxy]))
            # Docker keeps the proxy variables out of the history and the cache key.
            arguments |= dict.fromkeys(("no_proxy", "NO_PROXY"), direct_hosts)
            with (
                self._progress.task(f"build {plan.stack.id}") as task,
                wheel_server.serving(self.engine, plan.base or "", plan.python, folder),
            ):
                network = self.engine.network(internal=False)
                run_build(
                    self.engine,
                    archive_of({**plan.files, **direct_files(lock, folder)}),
                    plan.name,
                    task,
                    titles={pin.sha256: layer.title for layer in plan.layers.values() for pin in layer.pins},
                    buildargs=arguments,
                    network_mode=network,
                )

    def release(self, plan: InstallPlan) -> None:
        if holder := self._holders.pop((plan.stack.id, plan.name), None):
            self.engine.remove(holder)

    def evict(self, name: str) -> bool:
        removed = self.engine.remove_image(name)
        self.engine.prune()
        return removed

    def close(self) -> None:
        self.engine.close()


def _minor(version: str) -> int:
    return int(version.split(".")[1])
