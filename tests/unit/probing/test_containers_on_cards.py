"""What a container is asked to have of its host's cards, and where its base is looked for."""

from types import SimpleNamespace

import pytest

from stackshake.accelerators.base import Device
from stackshake.dockerfiles import names
from stackshake.runtimes.docker.bases import Bases
from stackshake.runtimes.docker.container import ContainerEnvironment, infiniband_nodes, visibility
from stackshake.util.progress import Progress
from stand_ins import write

HUB, QUAY = "ascendai/cann:8.5.0-910b", "quay.io/ascend/cann:8.5.0-910b"


def host_settings(accelerator, own, other):
    engine = SimpleNamespace(is_local=False, info={}, has_cdi=lambda cards: False)
    environment = ContainerEnvironment(engine=engine, image="", python="", accelerator=accelerator)
    cards = [
        [Device(accelerator=accelerator, index=index, identity=f"GPU-{index}")] for index in (own, other)
    ]
    return environment.host_settings(*cards), visibility(*cards)


@pytest.mark.parametrize(("own", "other", "place"), [(2, 5, "0"), (5, 2, "1")])
def test_a_neighbours_gpu_is_present_and_not_visible(own, other, place):
    host, env = host_settings("cuda", own, other)
    assert host["device_requests"][0]["DeviceIDs"] == ["GPU-2", "GPU-5"]
    assert (env["NVIDIA_VISIBLE_DEVICES"], env["CUDA_VISIBLE_DEVICES"]) == ("GPU-2,GPU-5", place)


def test_an_npu_goes_to_one_container_only():
    host, _ = host_settings("ascend", 2, 5)
    assert [node for node in host["devices"] if node[12].isdigit()] == ["/dev/davinci2:/dev/davinci2:rwm"]


def test_roce_is_passed_in_only_with_the_hosts_network(tmp_path):
    for number, layer in enumerate(["Ethernet", "InfiniBand"]):
        write(tmp_path / f"infiniband_verbs/uverbs{number}/ibdev", f"mlx5_{number}\n")
        write(tmp_path / f"infiniband/mlx5_{number}/ports/1/link_layer", f"{layer}\n")
    assert infiniband_nodes(False, tmp_path / "infiniband_verbs") == ["/dev/infiniband/uverbs1"]
    assert infiniband_nodes(True, tmp_path / "infiniband_verbs") == ["/dev/infiniband"]


@pytest.mark.parametrize(
    ("registry", "pullable", "base"),
    [
        ("", {HUB, QUAY}, HUB),
        ("", {QUAY, "python:3.11"}, QUAY),
        ("", {"python:3.11"}, "python:3.11"),
        ("quay.io", {QUAY}, QUAY),
        (
            "mirror.example",
            {QUAY, "mirror.example/ascend/cann:8.5.0-910b"},
            "mirror.example/ascend/cann:8.5.0-910b",
        ),
    ],
)
def test_canns_image_is_looked_for_on_quay_second(monkeypatch, tmp_path, registry, pullable, base):
    monkeypatch.setenv("STACKSHAKE_CACHE", str(tmp_path))
    monkeypatch.setenv("STACKSHAKE_REGISTRY", registry)
    images = {}

    def pull(name, *_):
        if name not in pullable:
            return "not found"
        images[name] = {"Architecture": "amd64", "Id": name}
        return None

    bases = Bases(SimpleNamespace(image=images.get, pull=pull, arch="x86_64", identity="x"), Progress())
    assert bases.first_of([HUB, "python:3.11"], "3.11", "x86_64").name == base
    assert (base in names.copies_of(HUB)) == ("cann" in base)
