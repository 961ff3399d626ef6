"""The baseline: what people who care write by hand.

A Dockerfile for each stack with one `uv pip install`, and a fresh container for each probe and each side of a
pair. It runs stackshake's own probes under the same deadlines, so only the way of working differs. Three
things favour it: uv is handed the locked versions and resolves nothing, its wheels come from a container next
to the build and not from the index, and a container's ranks share one import.
"""

import time
from collections.abc import Sequence

from stackshake.dockerfiles.names import LABEL, REPOSITORY
from stackshake.locking.indexes import user_indexes
from stackshake.locking.lockfile import Lock
from stackshake.locking.wheel_cache import WheelCache
from stackshake.matrix.model import Stack
from stackshake.probing.prober import Prober
from stackshake.probing.values import InstalledStack, ProbeOptions
from stackshake.results.model import Hardware
from stackshake.runtimes.docker import wheel_server
from stackshake.runtimes.docker.attached import archive_of
from stackshake.runtimes.docker.builder import run_build
from stackshake.runtimes.docker.container import ContainerEnvironment
from stackshake.runtimes.docker.engine import Engine
from stackshake.util.files import link_or_copy
from stackshake.util.progress import Progress

DOCKERFILE = """\
FROM {base}
LABEL {label}=image
RUN pip install --no-cache-dir --trusted-host {host} --index-url {url} uv
RUN uv pip install --python python3 --no-cache --compile-bytecode --default-index {url} --no-deps {wanted}
"""


def build(engine: Engine, stack: Stack, lock: Lock, base: str) -> tuple[InstalledStack, float]:
    """The stack in an image, and the seconds that the build took."""
    tag, wheels = f"{REPOSITORY}:by-hand-{stack.id}", WheelCache(user_indexes(), Progress())
    wanted = " ".join(f"{name}=={version}" for name, version in lock.packages.items())
    dockerfile = DOCKERFILE.format(
        base=base, label=LABEL, host=wheel_server.HOST, url=wheel_server.URL, wanted=wanted
    )
    uv, uv_file = wheel_server.uv_wheel(lock.target, wheels)
    with wheels.staged(stack.id, lock, lock.pins) as folder:
        link_or_copy(uv_file, folder / uv.filename)
        wheel_server.write_index(folder, [*lock.pins, uv])
        with wheel_server.serving(engine, base, "python3", folder), Progress().task(f"build {tag}") as task:
            network, started = engine.network(internal=False), time.monotonic()
            run_build(engine, archive_of({"Dockerfile": dockerfile}), tag, task, network_mode=network)
            seconds = time.monotonic() - started
    environment = ContainerEnvironment(
        engine=engine, image=tag, python="python3", accelerator=stack.accelerator
    )
    subject = InstalledStack(
        stack.id, stack.accelerator, environment, packages=lock.packages, role=stack.role, named=stack.named
    )
    return subject, seconds


def probe(sides: Sequence[InstalledStack], names: Sequence[str]) -> dict[str, str]:
    """Each probe's status."""
    statuses: dict[str, str] = {}
    for name in names:
        with Prober(Hardware(), ProbeOptions(only=(name,))) as prober:
            outcome = prober.stack(*sides) if len(sides) == 1 else prober.pair(*sides)
        statuses |= {result.name: result.status for result in outcome.probes}
    return statuses
