"""What containers are asked for. No card is involved: these are the requests, not their effect."""

from types import SimpleNamespace

from stackshake.accelerators.base import Device
from stackshake.accelerators.pool import LeaseRequest, RemoteCards, lease_from_each
from stackshake.runtimes.docker.container import ContainerEnvironment, visibility
from stackshake.runtimes.docker.engine import Engine

GPUS = [Device(accelerator="cuda", index=index, identity=f"GPU-{index}") for index in (4, 5)]
NPUS = [Device(accelerator="ascend", index=index, identity=f"bus-{index}") for index in (2, 7)]


def settings(devices, **info):
    engine = SimpleNamespace(info=info, is_local=False)
    engine.has_cdi = lambda cards: Engine.has_cdi(engine, cards)
    return ContainerEnvironment(engine=engine, image="i", python="p", accelerator="").host_settings(devices)


def test_gpus_are_asked_for_by_uuid_and_renumbered():
    (request,) = settings(GPUS)["device_requests"]
    assert (request["DeviceIDs"], request["Count"]) == (["GPU-4", "GPU-5"], 0)
    assert visibility(GPUS)["CUDA_VISIBLE_DEVICES"] == "0,1"
    (request,) = settings(GPUS[:1], DiscoveredDevices=[{"ID": "nvidia.com/gpu=GPU-4"}])["device_requests"]
    assert (request["Driver"], request["DeviceIDs"]) == ("cdi", ["nvidia.com/gpu=GPU-4"])


def test_npus_come_with_their_control_devices_and_a_read_only_driver():
    host = settings(NPUS[1:])
    nodes = [node.split(":")[0].removeprefix("/dev/") for node in host["devices"]]
    assert nodes == ["davinci7", "davinci_manager", "devmm_svm", "hisi_hdc"]
    assert {mount["Source"]: mount["ReadOnly"] for mount in host["mounts"]}["/usr/local/Ascend/driver"]


def test_a_container_without_cards_gets_none_from_a_default_runtime():
    assert visibility([])["NVIDIA_VISIBLE_DEVICES"] == "void"
    assert not {"device_requests", "devices", "cap_add"} & set(settings([]))


def test_the_two_sides_on_one_remote_machine_get_distinct_cards(monkeypatch):
    monkeypatch.setattr("stackshake.accelerators.pool.SETTLING", 0)
    for idle, shortage in ((GPUS, ""), (GPUS[:1], "needs 2 devices, 1 are idle")):
        sides = [RemoteCards(lambda named, idle=idle: idle) for _ in range(2)]
        with lease_from_each(sides, LeaseRequest(count=2)) as lease:
            assert (lease.devices, lease.shortage, lease.shared) == (tuple(idle), shortage, False)
