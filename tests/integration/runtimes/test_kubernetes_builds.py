"""A locked stack on its way from an engine, through a registry, to a real Kubernetes."""

import os

import pytest

from local_index import LocalIndex
from registry import OwnRegistry
from small_runs import Project, statuses

pytestmark = [
    pytest.mark.docker,
    pytest.mark.skipif(
        not os.environ.get("STACKSHAKE_TEST_KUBERNETES_BUILDS"),
        reason="starts a second cluster beside the engine; set STACKSHAKE_TEST_KUBERNETES_BUILDS to run it",
    ),
]


def test_a_stack_is_built_once_pushed_and_run_by_digest(engine, kubernetes, tmp_path):
    with LocalIndex() as index, OwnRegistry(*([engine.name] if engine.url else [])) as registry:
        kubernetes.pull_from(registry)
        project = Project(tmp_path, index, engine)
        project.runtime = "kubernetes"
        project.env |= registry.env | {"STACKSHAKE_REGISTRY": ""}
        project.add_torch("2.8.0")
        project.write("[{name: a, torch: 2.8.0}]")
        run = project.run("--set", f"registry={registry.host}/stacks")
        side = run.cells["a"]["sides"]["stack"]
        assert statuses(run.cells["a"])["imports"] == "pass", run.stderr
        assert side["node"] in ("node1", "node2") and registry.config_of(side["image_name"])
        for image in engine.client.images.list("stackshake"):
            if any(tag.startswith("stackshake:a-") for tag in image.tags):
                engine.client.images.remove(image.id, force=True)
        again = project.run("--set", f"registry={registry.host}/stacks", "--force")
    assert again.cells["a"]["sides"]["stack"]["image_name"] == side["image_name"]
    assert "build a" in run.stderr and "build a" not in again.stderr
