from dataclasses import replace

from local_index import LocalIndex
from stackshake.bisection.releases import releases_between
from stackshake.bisection.variants import side_to_vary, with_release
from stackshake.locking.index_client import IndexClient
from stackshake.locking.indexes import Indexes
from stackshake.locking.lockfile import Lock, Pin, Target
from stackshake.matrix.model import Stack

TARGET = Target(python="3.11", arch="x86_64")
STACK = Stack(
    id="a", accelerator="cuda", versions={"python": "3.11", "vllm": "latest"}, packages=("trl[vllm]",)
)


def lock(**packages):
    pins = tuple(Pin(name=n, version=v, sha256="", filename="", size=0) for n, v in packages.items())
    return Lock(inputs="", target=TARGET, pins=pins, as_of="2025-10-06T01:02:03Z", resolver="")


def test_only_the_package_changes():
    own = lock(vllm="0.11.0")
    trl = with_release(STACK, own, "trl", "0.23.0")
    assert (trl.versions["vllm"], trl.packages, trl.as_of) == ("0.11.0", ("trl[vllm]==0.23.0",), None)
    vllm = with_release(STACK, own, "vllm", "0.9.2")
    assert (vllm.versions["vllm"], vllm.as_of, vllm.force) == ("0.9.2", "2025-10-06", False)
    assert with_release(replace(STACK, as_of="today"), own, "nccl", "2.27.5").as_of == "2025-10-06"
    torch = with_release(
        replace(STACK, versions={"vllm": "0.11.0", "torch": "2.8.0+cu126"}), own, "torch", "2.7.1"
    )
    assert (torch.versions["torch"], torch.force) == ("2.7.1+cu126", True)


def test_the_side_that_changes():
    ends = ("0.8.5", "0.11.0")
    assert side_to_vary({"trainer": lock(), "server": lock(vllm="0.9.2")}, "vllm", ends) == "server"
    assert (
        side_to_vary({"trainer": lock(vllm="0.9.2"), "server": lock(vllm="0.11.0")}, "vllm", ends) == "server"
    )
    assert (
        side_to_vary({"trainer": lock(vllm="0.8.5"), "server": lock(vllm="0.11.0")}, "vllm", ends)
        == "trainer"
    )


def test_releases_are_listed_from_good_to_bad(monkeypatch):
    with LocalIndex() as index:
        for name, value in index.env.items():
            monkeypatch.setenv(name, value)
        for version in ("0.9", "1.0", "1.0.post1", "1.1rc1", "1.1", "1.2rc1", "1.10", "2.0"):
            index.add("demo", version)
        client = IndexClient(Indexes(default=index.url))
        assert releases_between(client, TARGET, "demo", "1.10", "1.0.0") == [
            "1.10",
            "1.1",
            "1.0.post1",
            "1.0",
        ]
        with_candidates = ["1.0", "1.0.post1", "1.1rc1", "1.1", "1.2rc1"]
        assert releases_between(client, TARGET, "demo", "1.0.0", "1.2rc1") == with_candidates
