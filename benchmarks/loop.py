"""The baseline: what people write by hand.

A Dockerfile for each stack with one `pip install`, and a fresh container for each probe and each side of a
pair. It runs stackshake's own probes under the same deadlines, so only the way of working differs. Two things
favour it: pip is handed the locked versions and resolves nothing, and a container's ranks share one import.
"""

from collections.abc import Sequence

from stackshake.dockerfiles.names import LABEL, REPOSITORY
from stackshake.locking.indexes import user_indexes
from stackshake.locking.lockfile import Lock
from stackshake.matrix.model import Stack
from stackshake.probing.prober import Prober
from stackshake.probing.values import InstalledStack, ProbeOptions
from stackshake.results.model import Hardware
from stackshake.runtimes.docker.attached import archive_of
from stackshake.runtimes.docker.builder import run_build
from stackshake.runtimes.docker.container import ContainerEnvironment
from stackshake.runtimes.docker.engine import Engine
from stackshake.util.progress import Progress


def build(engine: Engine, stack: Stack, lock: Lock, base: str) -> InstalledStack:
    tag = f"{REPOSITORY}:by-hand-{stack.id}"
    wanted = " ".join(f"{name}=={version}" for name, version in lock.packages.items())
    dockerfile = f"FROM {base}\nARG PIP_INDEX_URL\nLABEL {LABEL}=image\n"
    dockerfile += f"RUN pip install --no-cache-dir --no-deps {wanted}\n"
    # As by hand, a mirror's URL goes into this image's history. The benchmark removes the image.
    mirror = {"PIP_INDEX_URL": url} if (url := user_indexes().default) else {}
    with Progress().task(f"build {tag}") as task:
        run_build(
            engine, archive_of({"Dockerfile": dockerfile}), tag, task, network_mode="host", buildargs=mirror
        )
    environment = ContainerEnvironment(
        engine=engine, image=tag, python="python3", accelerator=stack.accelerator
    )
    return InstalledStack(stack.id, stack.accelerator, environment, packages=lock.packages)


def probe(sides: Sequence[InstalledStack], names: Sequence[str]) -> dict[str, str]:
    """Each probe's status."""
    statuses: dict[str, str] = {}
    for name in names:
        with Prober(Hardware(), ProbeOptions(only=(name,))) as prober:
            outcome = prober.stack(*sides) if len(sides) == 1 else prober.pair(*sides)
        statuses |= {result.name: result.status for result in outcome.probes}
    return statuses
