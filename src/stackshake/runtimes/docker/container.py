"""The probe agent in a container: unprivileged, on a private network, with no published port."""

import os
import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from docker.types import DeviceRequest, Ulimit

from stackshake.accelerators.base import Device
from stackshake.errors import RunnerError
from stackshake.runtimes.docker.attached import Attached
from stackshake.runtimes.docker.engine import Engine
from stackshake.runtimes.launcher import Placement
from stackshake.util.resources import PROBES

_FOLDER = "stackshake-probes"
_SHARED_MEMORY = "8g"
ASCEND = "/usr/local/Ascend"
NPU_CONTROL = ("/dev/davinci_manager", "/dev/devmm_svm", "/dev/hisi_hdc")
NPU_DRIVER = (f"{ASCEND}/driver", "/usr/local/dcmi", "/usr/local/bin/npu-smi", "/etc/ascend_install.info")
_NPU_OPTIONAL = ("/usr/local/sbin/npu-smi", "/etc/hccn.conf")


@dataclass(frozen=True, kw_only=True)
class ContainerEnvironment:
    engine: Engine
    image: str
    python: str
    accelerator: str
    env: Mapping[str, str] = field(default_factory=dict)
    host_folders: tuple[str, ...] = ()  # mounted read-only at the same path: the host's CANN toolkit
    host_address: str | None = None  # use the host's network, where the other host reaches it at this address

    def start(self, placement: Placement) -> "ContainerSandbox":
        files = {f"{_FOLDER}/{path.relative_to(PROBES)}": path.read_bytes() for path in PROBES.rglob("*.py")}
        own = {f"{_FOLDER}-own/{path.name}": path.read_bytes() for path in placement.probe_files}
        sandbox = self.create(placement, ["-u", f"/{_FOLDER}/agent.py", *(f"/{name}" for name in own)])
        try:
            sandbox.start(files | own)
            networks = sandbox.inspect()["NetworkSettings"]["Networks"]
        except RunnerError as error:
            sandbox.close()
            if re.search(r"could not select device driver|nvidia-container", str(error)):
                raise RunnerError(
                    f"no container can use a GPU; install NVIDIA's container toolkit ({error})"
                ) from None
            raise
        sandbox.address = self.host_address or next(iter(networks.values()))["IPAddress"]
        return sandbox

    def create(
        self, placement: Placement, arguments: list[str], *, visit: bool = False, tty: bool = False
    ) -> "ContainerSandbox":
        """A container, not yet started, that runs the stack's Python with `arguments`."""
        launcher = ("-c", (PROBES / "with_cann.py").read_text()) if self.accelerator == "ascend" else ()
        command = [self.python, *launcher, *arguments]
        host = self.host_settings(placement.devices)
        host["network_mode"] = "host" if self.host_address else self.engine.network(internal=not visit)
        # NCCL takes two ranks for neighbours only if both their host name and their /dev/shm are the same.
        hostname = None if self.host_address else f"stackshake-{uuid.uuid4().hex[:8]}"
        if isinstance(placement.beside, ContainerSandbox) and placement.beside.engine is self.engine:
            hostname = placement.beside.hostname
            host["ipc_mode"] = f"container:{placement.beside.id}"
        else:
            host |= {"ipc_mode": "shareable", "shm_size": _SHARED_MEMORY}
        env = {**self.env, **placement.env, **visibility(placement.devices)}
        options = {"environment": env, "hostname": hostname, "working_dir": "/", "tty": tty}
        sandbox = ContainerSandbox(self.engine, self.image, "probe", command, host, **options)
        sandbox.hostname = hostname
        return sandbox

    def host_settings(self, devices: Sequence[Device]) -> dict[str, Any]:
        """What a container needs from its host to use exactly `devices`."""
        host: dict[str, Any] = {"init": True, "security_opt": ["no-new-privileges"]}
        folders = list(self.host_folders)
        if devices:
            # Both libraries pin memory. NCCL's cuMem host buffers need NUMA calls, which SYS_NICE allows.
            host["cap_add"] = ["IPC_LOCK", "SYS_NICE"]
            host["ulimits"] = [Ulimit(name="stack", soft=2**26, hard=2**26)]
            if not any("rootless" in option for option in self.engine.info.get("SecurityOptions") or ()):
                host["ulimits"].append(Ulimit(name="memlock", soft=-1, hard=-1))
            nodes = self._present(["/dev/infiniband"], remote=False)
            if devices[0].accelerator == "cuda":
                host["device_requests"] = [self._gpu_request([device.identity for device in devices])]
            else:
                nodes += [*(f"/dev/davinci{device.index}" for device in devices), *self._present(NPU_CONTROL)]
                folders += self._present(NPU_DRIVER) + self._present(_NPU_OPTIONAL, remote=False)
            host["devices"] = [f"{node}:{node}:rwm" for node in nodes]
        host["mounts"] = [
            {"Type": "bind", "Source": path, "Target": path, "ReadOnly": True} for path in folders
        ]
        return host

    def _gpu_request(self, identities: list[str]) -> DeviceRequest:
        names = [f"nvidia.com/gpu={identity}" for identity in identities]
        by_cdi = {device.get("ID") for device in self.engine.info.get("DiscoveredDevices") or ()}
        if by_cdi.issuperset(names):
            return DeviceRequest(driver="cdi", device_ids=names)
        return DeviceRequest(device_ids=identities, capabilities=[["gpu", "compute", "utility"]])

    def _present(self, paths: Sequence[str], remote: bool = True) -> list[str]:
        """Another host's files cannot be looked at, so there `remote` says whether to assume them."""
        return [path for path in paths if (os.path.exists(path) if self.engine.is_local else remote)]


def visibility(devices: Sequence[Device]) -> dict[str, str]:
    """Overrules an image or a stack that names cards, and an engine whose default runtime hands out all."""
    inside = ",".join(str(number) for number in range(len(devices)))
    if devices and devices[0].accelerator == "ascend":
        return {"ASCEND_RT_VISIBLE_DEVICES": inside, "NVIDIA_VISIBLE_DEVICES": "void"}
    return {
        "NVIDIA_VISIBLE_DEVICES": ",".join(device.identity for device in devices) or "void",
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "CUDA_VISIBLE_DEVICES": inside,
        "ASCEND_VISIBLE_DEVICES": "",
    }


class ContainerSandbox(Attached):
    address = ""
    hostname: str | None = None
