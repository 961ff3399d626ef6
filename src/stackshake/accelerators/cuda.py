"""NVIDIA GPUs: CUDA and NCCL."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any

from stackshake.accelerators import tools
from stackshake.accelerators.base import Accelerator, Card, Device, DeviceAccess, RemoteCommand
from stackshake.catalogue.components import COMPONENTS
from stackshake.catalogue.drivers import oldest_driver
from stackshake.errors import RunnerError
from stackshake.util.versions import numbers

GPU_FIELDS = "index,uuid,name,driver_version,memory.used,memory.total,compute_mode,mig.mode.current"
NCCL_DEADLINE = 20.0
_IN_MIG_MODE = "it is in MIG mode"
_QUERIES = [
    (query, "--format=csv,noheader,nounits")
    for query in (f"--query-gpu={GPU_FIELDS}", "--query-compute-apps=gpu_uuid,pid")
]
_ask = partial(
    tools.ask, "nvidia-smi", nodes="nvidia[0-9]*", broken="version mismatch|Unknown Error|GPU is lost"
)


class Cuda(Accelerator):
    """NVIDIA's cards. CUDA and NCCL come from wheels, and the driver from the host."""

    name = "cuda"
    title = "CUDA"
    vendor = "NVIDIA"
    card = "GPU"
    spellings = ("gpu", "nvidia")
    torch_backend = "nccl"
    library = "nccl"
    inside = "devices.cuda"
    template = "cuda.Dockerfile.j2"
    toolkit = "cuda"
    torch_builds = r"cu1\d\d"
    mounted_driver = MappingProxyType(  # as on GKE
        {"PATH": "/usr/local/nvidia/bin", "LD_LIBRARY_PATH": "/usr/local/nvidia/lib64"}
    )
    settings_follow_imports = True
    one_host_switches = ("NCCL_P2P_DISABLE", "NCCL_SHM_DISABLE")

    def discover(self) -> list[Card]:
        table = _ask(*_QUERIES[0])
        return parse_gpus(table, _ask(*_QUERIES[1])) if table else []

    def discover_remote(self, run: RemoteCommand) -> list[Card]:
        with suppress(RunnerError):  # a host with no such cards refuses the container that asks for them
            every_card = DeviceAccess(capabilities=("gpu", "utility"), cdi_names=("nvidia.com/gpu=all",))
            return parse_gpus(*(run(["nvidia-smi", *query], every_card) for query in _QUERIES))
        return []

    def visible(self, cards: Sequence[Card], env: Mapping[str, str]) -> list[Card]:
        def names(entry: str, position: int, card: Card) -> bool:
            by_uuid = entry.startswith("GPU-") and card.device.identity.startswith(entry)
            return by_uuid or entry == str(card.device.index)

        setting = env.get("CUDA_VISIBLE_DEVICES")
        if setting and setting.strip().startswith("MIG-"):  # a slice, whose name does not say of which card
            sliced = [card for card in cards if card.fault == _IN_MIG_MODE]
            return sliced or [replace(card, fault=_IN_MIG_MODE) for card in cards]
        return tools.listed(cards, setting, names)

    def idle_mib(self, card: Card) -> int:
        # Beside a Grace CPU the card's memory is a NUMA node, and the kernel puts its own pages there.
        coherent = re.search(r"\bG[HB]\d00\b", card.device.model)
        return max(256, card.total_mib // 8) if coherent else 256

    def process_env(self, devices: Sequence[Device]) -> dict[str, str]:
        # Indexes in nvidia-smi's order, not UUIDs, which older vLLM cannot read.
        visible = ",".join(str(card.index) for card in devices)
        return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": visible}

    def access(self, devices: Sequence[Device]) -> DeviceAccess:
        ids = tuple(device.identity for device in devices)
        return DeviceAccess(
            capabilities=("gpu", "compute", "utility") if devices else (),
            ids=ids,
            cdi_names=tuple(f"nvidia.com/gpu={identity}" for identity in ids),
            # These overrule an image that names cards, and an engine whose default runtime hands out all.
            env={
                "NVIDIA_VISIBLE_DEVICES": ",".join(ids) or "void",
                "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
                "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(len(devices)))),
            },
        )

    def access_beside(self, devices: Sequence[Device], neighbours: Sequence[Device]) -> DeviceAccess:
        # NCCL asks NVML about the card of every rank on its machine, so the peer's must be present too.
        present = sorted({*devices, *neighbours}, key=lambda device: device.index)
        access, own = self.access(present), ",".join(str(present.index(device)) for device in devices)
        return replace(access, env={**access.env, "CUDA_VISIBLE_DEVICES": own})

    def inherited(self, name: str, value: str) -> list[str]:
        # Only the driver's folders: a CUDA toolkit's would replace the wheels' libraries.
        folders = value.split(os.pathsep) if name == "LD_LIBRARY_PATH" else []
        return [folder for folder in folders if folder and Path(folder, "libcuda.so.1").exists()]

    def start_failure(self, message: str) -> str | None:
        if "unresolvable CDI devices" in message:
            return "no CDI file names this GPU by its UUID; `nvidia-ctk cdi generate` writes one"
        lacking = re.search(r"could not select device driver|nvidia-container", message)
        if not lacking or self.refuses_driver(message):
            return None
        return "no container can use a GPU; install NVIDIA's container toolkit"

    def refuses_driver(self, message: str) -> bool:
        # The container toolkit checks the image's NVIDIA_REQUIRE_CUDA against the driver.
        return bool(re.search(r"unsatisfied condition|nvidia-container-cli: requirement error", message))

    def check_versions(self, versions: Mapping[str, str]) -> str | None:
        build, cuda = versions.get("torch", "").partition("+")[2], versions.get("cuda")
        if build and cuda and build != f"cu{cuda.replace('.', '')}":
            return f"torch +{build} and cuda {cuda} name different builds"
        return None

    def obstacle(self, stack_id: str, versions: Mapping[str, str]) -> str:
        return "" if "cuda" in versions else f"the torch of {stack_id} is built without CUDA"

    def driver_problem(self, versions: Mapping[str, str], installed: Mapping[str, str], driver: str) -> str:
        return driver_too_old(newest_cuda(versions, installed), driver)

    def mixtures(self, versions: Mapping[str, str], installed: Mapping[str, str]) -> list[str]:
        wheels = [f"{name} {installed[name]}" for name in COMPONENTS["nccl"].wheels_among(sorted(installed))]
        if len(wheels) < 2:
            return []
        loaded = f"; {versions['nccl']} is what loads" if "nccl" in versions else ""
        return [f"two NCCL wheels write the same libnccl.so.2: {' and '.join(wheels)}{loaded}"]

    def deadline(self, settings: Sequence[Mapping[str, str]]) -> float:
        return NCCL_DEADLINE

    def apart_defaults(self) -> dict[str, str]:
        # In a GB200 rack, NCCL would join the two "hosts" by multi-node NVLink, or fail to.
        return {"NCCL_MNNVL_ENABLE": "0"}

    def engine_defaults(self) -> dict[str, str]:
        # That sampler is compiled at start-up, and no wheel of a lock brings nvcc.
        return {"VLLM_USE_FLASHINFER_SAMPLER": "0"}

    def rank_env(self, host_id: str | None) -> dict[str, str | None]:
        logging = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": None, "NCCL_DEBUG_FILE": None}
        # NCCL takes ranks with different host ids for different machines, even on one card.
        return logging | ({"NCCL_HOSTID": host_id} if host_id else {})

    def switches(self, interface: str) -> list[tuple[str, str]]:
        return [
            ("NCCL_P2P_DISABLE", "1"),
            ("NCCL_SHM_DISABLE", "1"),
            ("NCCL_IB_DISABLE", "1"),
            ("NCCL_CUMEM_ENABLE", "0"),
            ("NCCL_CUMEM_HOST_ENABLE", "0"),
            ("NCCL_SOCKET_IFNAME", interface),
        ]

    def measurements(self, settings: Sequence[Mapping[str, str]]) -> dict[str, Any]:
        return {"nccl_cumem_enable": [rank.get("NCCL_CUMEM_ENABLE") for rank in settings]}


def parse_gpus(table: str, processes: str) -> list[Card]:
    in_use = {line.split(",")[0].strip() for line in processes.splitlines()}
    cards = []
    for line in table.splitlines():
        fields = [field.strip() for field in line.split(",")]
        if len(fields) not in (7, 8) or not fields[0].isdigit():
            continue  # a warning
        index, uuid, name, driver, used, total, mode, *mig = fields
        fault = "its compute mode is Prohibited" if mode == "Prohibited" else ""
        cards.append(
            Card(
                device=Device(accelerator="cuda", index=int(index), identity=uuid, model=name),
                driver=driver,
                used_mib=int(used) if used.isdigit() else 0,  # "[N/A]" with unified memory or MIG
                total_mib=int(total) if total.isdigit() else 0,
                has_processes=uuid in in_use,
                shareable=not mode.startswith("Exclusive"),
                fault=_IN_MIG_MODE if mig == ["Enabled"] else fault,
            )
        )
    if not cards and table.strip() and "No devices" not in table:
        raise RunnerError(f"cannot read nvidia-smi's answer: {table.strip()[:200]!r}")
    return cards


def driver_too_old(cuda: str, driver: str) -> str:
    """Why this driver cannot run that CUDA, or nothing."""
    oldest = oldest_driver(cuda)
    if oldest and numbers(driver) and numbers(driver)[0] < oldest:
        return f"the wheels are built for CUDA {cuda}, which needs driver {oldest}; this machine has {driver}"
    return ""


def newest_cuda(versions: Mapping[str, str], installed: Mapping[str, str]) -> str:
    """torch's CUDA, or that of NVIDIA's wheels where torch does not say."""
    majors = [match[1] for name in installed if (match := re.fullmatch(r"nvidia-.*-cu(\d+)", name))]
    return versions.get("cuda") or max(majors, default="")
