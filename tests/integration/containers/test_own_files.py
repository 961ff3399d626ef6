"""Images from the user's own Dockerfile or requirements, and a framework's layers."""

import pytest

from local_index import make_source, make_wheel
from small_runs import BASE, statuses

pytestmark = pytest.mark.docker


def image_of(project, cell):
    return project.engine.client.images.get(cell["sides"]["stack"]["image"])


def inside(project, image, command):
    client = project.engine.client
    return client.containers.run(image, ["sh", "-c", command], remove=True, network_mode="none").decode()


def test_a_dockerfile_is_built_as_it_is_and_again_when_its_context_changes(project):
    folder = project.folder / "docker"
    (folder / "wheels").mkdir(parents=True)
    (folder / ".dockerignore").write_text("**/*.key\n")
    (folder / "wheels/private.key").write_text("hunter22")
    steps = [
        "COPY . /app",
        "RUN python3 -m zipfile -e /app/wheels/torch.zip /opt/python/lib/python3.10/site-packages",
    ]
    (folder / "Dockerfile").write_text("\r\n".join([f"FROM {BASE}", *steps]), encoding="utf-8-sig")
    project.write("[{name: a, dockerfile: docker/Dockerfile}]")
    for version in ("2.7.1", "2.8.0"):
        (folder / "wheels/torch.zip").write_bytes(project.add_torch(version).data)
        cell = project.run().cells["a"]
        assert (cell["versions"]["torch"], statuses(cell)["imports"], cell["cached"]) == (
            version,
            "pass",
            False,
        )
    image = image_of(project, cell)
    assert image.labels["org.stackshake"] == "image"
    assert inside(project, image, "cd /app; find . -type f | sort").split() == [
        "./Dockerfile",
        "./wheels/torch.zip",
    ]
    assert project.run().cells["a"]["cached"]
    project.runtime = "venv"
    cell = project.run("--results", "other").cells["a"]
    assert cell["verdict"] == "untested" and "`dockerfile` needs Docker" in cell["detail"]


def test_only_a_dockerfiles_own_fault_is_unbuildable(project):
    expected = {
        "step": (
            f"FROM {BASE}\nRUN echo 'ERROR: no such torch'; false",
            "unbuildable",
            "ERROR: no such torch",
        ),
        "copy": (f"FROM {BASE}\nCOPY gone /", "unbuildable", "`context` names another"),
        "registry": ("FROM example/absent:1", "error", "cannot be pulled"),
        "network": (f"FROM {BASE}\nRUN echo Could not resolve host: mirror; false", "error", "resolve host"),
        "buildkit": (f"FROM {BASE}\nRUN --mount=type=cache,target=/c true", "untested", "line 2: --mount"),
    }
    for name, (text, _, _) in expected.items():
        (project.folder / name).write_text(text)
    project.write([{"name": name, "dockerfile": name} for name in expected])
    cells = project.run().cells
    for name, (_, verdict, detail) in expected.items():
        assert cells[name]["verdict"] == verdict and detail in cells[name]["detail"], cells[name]


@pytest.mark.slow
def test_what_a_file_adds_goes_over_the_layers_of_the_bare_stack(project):
    index = project.index
    project.add_torch("2.8.0", requires=["fsspec"])
    index.add("fsspec", "2.0", ["orphan"])
    for name in ("fsspec", "orphan", "setuptools", "wheel", "packaging"):
        index.add(name, "1.0")
    index.add_file(make_source("jieba", "0.42"))
    own = make_wheel("rewards", "1.0+ours", ["fsspec<2", "jieba"])
    (project.folder / own.filename).write_bytes(own.data)
    (project.folder / "r.txt").write_text(f"torch==2.8.0\n./{own.filename}\n")
    project.write("[{name: added, requirements: r.txt}, {name: bare, torch: 2.8.0}]")
    cells = project.run().cells
    added, bare = (image_of(project, cells[name]) for name in ("added", "bare"))
    shared = bare.attrs["RootFS"]["Layers"]
    assert added.attrs["RootFS"]["Layers"][: len(shared)] == shared
    installed = set(inside(project, added, "/opt/uv/bin/uv pip freeze -q --python python3").splitlines())
    assert {"fsspec==1.0", "jieba==0.42"} <= installed and "orphan==1.0" not in installed
    assert inside(project, added, "python3 -c 'import rewards; print(rewards.__version__)'") == "1.0+ours\n"
