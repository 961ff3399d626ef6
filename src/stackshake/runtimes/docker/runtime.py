"""The `docker` runtime: one image for each stack."""

import os
import re
import shutil
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from stackshake.accelerators.base import Device
from stackshake.accelerators.discovery import detect_hardware, hardware_of
from stackshake.dockerfiles import names
from stackshake.dockerfiles.layers import Layer, layers_of
from stackshake.dockerfiles.render import render
from stackshake.errors import RunnerError, Unbuildable, Untestable
from stackshake.locking.lockfile import GLIBC, Lock, Pin, Target, requirements
from stackshake.locking.store import target_of
from stackshake.matrix import values
from stackshake.matrix.model import Stack
from stackshake.results.model import Hardware
from stackshake.runtimes.base import Installation, InstallPlan
from stackshake.runtimes.docker import remote
from stackshake.runtimes.docker.attached import archive_of, output_of
from stackshake.runtimes.docker.bases import Base, Bases, arch_of
from stackshake.runtimes.docker.builder import run_build
from stackshake.runtimes.docker.container import ASCEND, ContainerEnvironment
from stackshake.runtimes.docker.contents import Contents, contents_of
from stackshake.runtimes.docker.engine import Engine, build_turn
from stackshake.runtimes.install_errors import WheelNotOffered
from stackshake.runtimes.layer_usage import LayerUsage
from stackshake.util.files import digest, link_or_copy
from stackshake.util.progress import Progress

if TYPE_CHECKING:
    from stackshake.locking.wheel_cache import WheelCache

_FREE_SPACE = "import shutil; print(shutil.disk_usage('/').free)"


class DockerRuntime:
    name = "docker"

    def __init__(self, engine: Engine, progress: Progress) -> None:
        self.engine = engine
        self.arch = engine.arch
        self.ledger = LayerUsage(engine.identity)
        self.bases = Bases(engine, progress)
        self.host_address: str | None = None  # set for a pair across two hosts
        self.named_cards: tuple[int, ...] | None = None
        self._progress = progress
        self._holders: dict[tuple[str, str], str] = {}
        self._a_python: tuple[str, str] | None = None
        self._first_of = cache(
            lambda usual, *rest, **options: self.bases.first_of(list(usual), *rest, **options)
        )
        self.hardware = detect_hardware() if engine.is_local else self._remote_hardware()
        engine.sweep()

    def _remote_hardware(self) -> Hardware:
        return hardware_of(self.arch, remote.cards(self.engine, self._plain_base.id))

    @cached_property
    def _plain_base(self) -> Base:
        return self.bases.first_of([names.python_base("3.11")], "3.11", self.arch)

    def target(self, stack: Stack) -> Target:
        if not stack.base:
            return target_of(stack, self.arch)
        _, inside = self._own_image(stack, stack.base)
        target = target_of(stack, self.arch, inside.version, min(inside.glibc, GLIBC, key=_minor))
        if "python" in stack.versions and target_of(stack, self.arch).python != inside.version:
            raise Unbuildable(f"{stack.base} has Python {inside.version}, not {stack.versions['python']}")
        return target

    def _own_image(self, stack: Stack, name: str) -> tuple[Base, Contents]:
        image = self.bases.named(name, stack.arch or self.arch)
        return image, contents_of(self.engine, name, image.id, stack.env.get("STACKSHAKE_PYTHON"))

    def plan(self, stack: Stack, lock: Lock | None) -> InstallPlan:
        if lock is None:
            image, inside = self._own_image(stack, stack.image or "")
            plan = InstallPlan(stack=stack, name=image.id, base=image.name, python=inside.python)
        elif stack.base:
            image, inside = self._own_image(stack, stack.base)
            had = inside.packages
            replaced = {name: had[name] for name, new in lock.packages.items() if had.get(name, new) != new}
            plan = replace(self._built_on(stack, lock, image, inside.python), replaced=replaced)
        else:
            image = self._usual_base(stack, lock)
            plan = self._built_on(stack, lock, image, "python3")
            if lock.cann and "/cann:" not in image.name:
                plan = self._without_cann(plan, lock)
        self._a_python = self._a_python or (image.id, plan.python)
        arch = arch_of((self.engine.image(image.id) or {}).get("Architecture", self.arch))
        if arch != self.arch:
            contents_of(self.engine, f"{image.name}, which is for {arch},", image.id, plan.python)
            plan = replace(plan, emulated=True, notes=(*plan.notes, f"{arch} is emulated on {self.arch}"))
        return plan

    def _usual_base(self, stack: Stack, lock: Lock) -> Base:
        chip = names.DEFAULT_CHIP
        on_npu = self.hardware.accelerator == "ascend"
        if on_npu:
            with suppress(ValueError):
                chip = values.chip(re.sub(r"^(Ascend)?910(_93\w+)?$", "a3", self.hardware.model))
        usual = dict.fromkeys((names.usual_base(stack, lock, chip), names.python_base(lock.target.python)))
        base: Base = self._first_of(tuple(usual), lock.target.python, lock.target.arch, prefer_pull=on_npu)
        return base

    def _without_cann(self, plan: InstallPlan, lock: Lock) -> InstallPlan:
        if any(pin.is_source and pin.name == "vllm-ascend" for pin in lock.pins):
            raise Untestable(f"vllm-ascend must be compiled, and no base with CANN {lock.cann} can be had")
        toolkit = sorted(
            str(path) for part in ("ascend-toolkit", "cann*", "nnal") for path in Path(ASCEND).glob(part)
        )
        if not (toolkit and self.hardware.accelerator == "ascend" and self.engine.is_local):
            return replace(
                plan, notes=(f"no base with CANN {lock.cann} could be had, so this one has no CANN",)
            )
        note = f"no base with CANN {lock.cann} could be had; the host's own toolkit is mounted in its place"
        return replace(plan, host_folders=(*toolkit,), notes=(note,))

    def _built_on(self, stack: Stack, lock: Lock, base: Base, python: str) -> InstallPlan:
        files = render(stack, lock, base.name, python)
        steps = [line for line in files["Dockerfile"].splitlines() if line and not line.startswith("#")]
        below = digest(base.id, files["install-pinned"], stack.template, lock.torch_build)
        layers = {}
        for layer in layers_of(stack, lock):
            below = digest(below, requirements(layer.pins))
            layers[below] = layer
        tag = f"{names.REPOSITORY}:{stack.id}-{digest(below, steps)[:12]}"
        return InstallPlan(
            stack=stack, lock=lock, name=tag, layers=layers, base=base.name, python=python, files=files
        )

    def turn(self) -> AbstractContextManager[object]:
        return build_turn(self.engine, self._progress)

    def stored(self) -> list[str]:
        return self.engine.own_images(names.REPOSITORY)

    def free_space(self) -> int:
        root = self.engine.info["DockerRootDir"]
        if self.engine.is_local and os.path.isdir(root):
            return shutil.disk_usage(root).free
        image, python = self._a_python or (self._plain_base.id, "python3")
        answer = output_of(self.engine, image, [python, "-c", _FREE_SPACE]).strip()
        if not answer.isdigit():
            raise RunnerError(f"cannot learn the free space of the engine at {self.engine.endpoint}")
        return int(answer)

    def install(self, plan: InstallPlan, missing: Sequence[Layer], wheels: "WheelCache") -> Installation:
        if plan.lock and not self.engine.image(plan.name):
            try:
                self._build(plan, plan.lock, [pin for layer in missing for pin in layer.pins], wheels)
            except WheelNotOffered:
                self._build(plan, plan.lock, plan.lock.pins, wheels)
        # The engine refuses to remove an image that has a container, even one that never starts.
        holder = self.engine.create(plan.name, "hold", {"network_mode": "none"}, entrypoint=["true"])
        self._holders[plan.stack.id, plan.name] = holder
        image = str((self.engine.image(plan.name) or {}).get("Id", plan.name))
        environment = ContainerEnvironment(
            engine=self.engine,
            image=image,
            python=plan.python,
            accelerator=plan.stack.accelerator,
            env=plan.stack.env,
            host_folders=plan.host_folders,
            host_address=self.host_address,
        )
        elsewhere = self.host_address or not self.engine.is_local
        idle_cards = partial(self._idle_cards, plan.stack.accelerator) if elsewhere else None
        return Installation(environment=environment, image=image, idle_cards=idle_cards)

    def _idle_cards(self, accelerator: str) -> Sequence[Device]:
        return remote.idle(remote.cards(self.engine, self._plain_base.id), accelerator, self.named_cards)

    def _build(self, plan: InstallPlan, lock: Lock, pins: Sequence[Pin], wheels: "WheelCache") -> None:
        from stackshake.runtimes.docker import wheel_server

        uv, uv_file = wheel_server.uv_wheel(lock.target, wheels)
        with wheels.staged(plan.stack.id, lock, pins) as folder:
            link_or_copy(uv_file, folder / uv.filename)
            wheel_server.write_index(folder, [*pins, uv])
            arguments = {"PIP_INDEX_URL": wheel_server.URL, "UV_DEFAULT_INDEX": wheel_server.URL}
            arguments |= {
                "PIP_TRUSTED_HOST": wheel_server.HOST,
                **({"TORCH_BUILD": ""} if lock.torch_build else {}),
            }
            # Docker keeps the proxy variables out of the history and the cache key.
            arguments |= {"no_proxy": wheel_server.HOST, "NO_PROXY": wheel_server.HOST}
            with (
                self._progress.task(f"build {plan.stack.id}") as task,
                wheel_server.serving(self.engine, plan.base or "", plan.python, folder),
            ):
                network = self.engine.network(internal=False)
                run_build(
                    self.engine,
                    archive_of(plan.files),
                    plan.name,
                    task,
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

    def enter(self, plan: InstallPlan, installed: Installation, command: str | None) -> int:
        from stackshake.runtimes.docker.shell import open_shell

        assert isinstance(installed.environment, ContainerEnvironment)
        return open_shell(installed.environment, command, self.named_cards)

    def close(self) -> None:
        self.engine.close()


def _minor(version: str) -> int:
    return int(version.split(".")[1])
