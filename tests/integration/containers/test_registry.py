"""A real registry with a password."""

import pytest

from registry import PASSWORD
from stackshake.locking.indexes import user_indexes
from stackshake.locking.store import LockStore
from stackshake.locking.wheel_cache import WheelCache
from stackshake.matrix.load import load_matrix
from stackshake.results.model import Hardware
from stackshake.runtimes.docker.bases import Bases
from stackshake.runtimes.docker.engine import Engine
from stackshake.runtimes.docker.store import DockerStore
from stackshake.runtimes.registry import RegistryStore
from stackshake.util.progress import Progress

pytestmark = pytest.mark.docker


def test_a_store_pushes_once_and_builds_nothing_that_the_registry_has(project, registry, monkeypatch, capsys):
    project.add_torch("2.8.0")
    project.write("[{name: a, torch: 2.8.0}]")
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)
    (stack,), progress = load_matrix(project.folder / "matrix.yaml").stacks, Progress()

    def install():
        engine = Engine()
        builder = DockerStore(engine, Bases(engine, progress), progress)
        store = RegistryStore(builder, f"{registry.host}/store", progress)
        lock = LockStore(project.folder).ensure(stack, store.target(stack), progress)
        plan = store.plan(stack, lock, Hardware())
        reference = store.install(plan, list(plan.layers.values()), WheelCache(user_indexes(), progress))
        image = engine.image(plan.name)
        store.evict(plan.name)
        store.close()
        return reference, image

    reference, built = install()
    assert registry.config_of(reference)["rootfs"]["diff_ids"] == built["RootFS"]["Layers"]
    assert install() == (reference, None)
    assert PASSWORD not in capsys.readouterr().err
