"""A real registry with a password, for a real Slurm with Apptainer. The stack's `torch` can do nothing."""

import pytest

from local_index import LocalIndex
from registry import OwnRegistry
from small_base import small_base
from small_runs import Project, statuses


@pytest.mark.docker
@pytest.mark.slow
def test_an_image_is_built_once_and_run_by_digest_with_and_without_an_engine(sif, cluster, engine, tmp_path):
    with LocalIndex() as index, OwnRegistry(*([engine.name] if engine.url else [])) as registry:
        project, repository = Project(tmp_path, index, engine), f"{registry.host}/stacks"
        project.runtime = "slurm"
        project.env |= registry.env | {"APPTAINER_NOHTTPS": "1", "STACKSHAKE_REGISTRY": ""}
        project.add_torch("2.8.0")
        project.write(f"[{{name: a, base: '{small_base(engine)}', torch: 2.8.0}}]")
        flags = ("--set", f"registry={repository}", "--set", "compression=lz4")
        cell = project.run(*flags).cells["a"]
        side = cell["sides"]["stack"]
        assert statuses(cell)["imports"] == "pass" and side["node"].startswith("node")
        assert side["image_name"].startswith(f"{repository}@sha256:")

        engine.client.images.remove(side["image"])
        again = project.run(*flags, "--force")
        assert "build a" not in again.stderr and again.cells["a"]["sides"]["stack"]["image"] == side["image"]
        engine.client.images.remove(side["image"])

        # As on most login nodes.
        project.env["DOCKER_HOST"] = f"unix://{tmp_path}/none"
        assert "needs an engine to build with" in project.run(*flags).cells["a"]["detail"]
        project.write(f"[{{name: b, image: '{side['image_name']}'}}]")
        del project.env["DOCKER_CONFIG"]
        project.env["HOME"] = str(tmp_path)
        refused = project.run().cells["b"]
        assert refused["verdict"] == "error" and "cannot pull" in refused["detail"]
        project.env |= registry.env
        done = project.run()
    cell = done.cells["b"]
    assert (cell["versions"].get("torch"), cell["sides"]["stack"]["image"]) == (
        "2.8.0",
        side["image_name"],
    ), cell
    assert "sesame" not in done.stdout + done.stderr
    for file in (tmp_path / "cache/images").iterdir():
        file.unlink()
