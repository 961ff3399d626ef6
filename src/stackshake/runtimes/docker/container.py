"""The probe agent in a container: unprivileged, on a private network, with no published port."""

import os
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from docker.types import DeviceRequest, Ulimit

from stackshake.accelerators import ACCELERATORS, DEFAULT, by_accelerator
from stackshake.accelerators.base import Accelerator, Device, DeviceAccess
from stackshake.errors import RunnerError
from stackshake.runtimes.docker.attached import Attached
from stackshake.runtimes.docker.engine import Engine
from stackshake.runtimes.sandbox import Placement
from stackshake.util.resources import PROBES

_FOLDER = "stackshake-probes"
_SHARED_MEMORY = "8g"


@dataclass(frozen=True, kw_only=True)
class ContainerEnvironment:
    """An image on an engine, as something that starts sandboxes."""

    engine: Engine
    image: str
    python: str
    accelerator: str
    env: Mapping[str, str] = field(default_factory=dict)
    host_folders: tuple[str, ...] = ()  # mounted read-only at the same path: the host's toolkit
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
            if advice := ACCELERATORS.get(self.accelerator, DEFAULT).start_failure(str(error)):
                raise RunnerError(f"{advice} ({error})") from None
            raise
        beside = self._beside(placement)
        shared = beside.address if beside else self.host_address
        sandbox.address = shared or next(iter(networks.values()))["IPAddress"]
        return sandbox

    def create(
        self, placement: Placement, arguments: list[str], *, online: bool = False, tty: bool = False
    ) -> "ContainerSandbox":
        """A container, not yet started, that runs the stack's Python with `arguments`.

        Only one that is `online` has a way out of the run's network.
        """
        command = [self.python, *ACCELERATORS.get(self.accelerator, DEFAULT).python_arguments(), *arguments]
        host = self.host_settings(placement.devices, placement.neighbours)
        host["network_mode"] = "host" if self.host_address else self.engine.network(internal=not online)
        hostname = None if self.host_address else f"stackshake-{uuid.uuid4().hex[:8]}"
        if beside := self._beside(placement):
            # NCCL passes buffers between neighbours by /dev/shm, process ids and abstract sockets, which
            # belong to a network. To HCCL, one address is one server. The host name comes with the network.
            joined = ["ipc_mode", "pid_mode"]
            if not self.host_address:
                joined.append("network_mode")
            host |= dict.fromkeys(joined, f"container:{beside.id}")
            hostname = None
        else:
            host |= {"ipc_mode": "shareable", "shm_size": _SHARED_MEMORY}
        env = {**self.env, **placement.env, **visibility(placement.devices, placement.neighbours)}
        options = {"environment": env, "hostname": hostname, "working_dir": "/", "tty": tty}
        sandbox = ContainerSandbox(self.engine, self.image, "probe", command, host, **options)
        sandbox.hostname = beside.hostname if beside else hostname
        return sandbox

    def _beside(self, placement: Placement) -> "ContainerSandbox | None":
        other = placement.beside
        return other if isinstance(other, ContainerSandbox) and other.engine is self.engine else None

    def host_settings(self, devices: Sequence[Device], neighbours: Sequence[Device] = ()) -> dict[str, Any]:
        """What a container needs from its host to use exactly `devices`."""
        access = (
            _access(ACCELERATORS[devices[0].accelerator], devices, neighbours) if devices else DeviceAccess()
        )
        host = host_config(self.engine, access)
        host |= {"init": True, "security_opt": ["no-new-privileges"]}
        host["mounts"] = [*map(_read_only, self.host_folders), *host["mounts"]]
        if devices:
            # Both libraries pin memory. NCCL's cuMem host buffers need NUMA calls, which SYS_NICE allows.
            host["cap_add"] = ["IPC_LOCK", "SYS_NICE"]
            host["ulimits"] = [Ulimit(name="stack", soft=2**26, hard=2**26)]
            if not any("rootless" in option for option in self.engine.info.get("SecurityOptions") or ()):
                host["ulimits"].append(Ulimit(name="memlock", soft=-1, hard=-1))
            infiniband = _present(self.engine, infiniband_nodes(bool(self.host_address)), remote=False)
            host["devices"] = [*(f"{node}:{node}:rwm" for node in infiniband), *host.get("devices", ())]
        return host


def host_config(engine: Engine, access: DeviceAccess) -> dict[str, Any]:
    """An accelerator's needs, in the terms of the engine's API."""
    folders = _present(engine, access.folders) + _present(engine, access.optional_folders, remote=False)
    host: dict[str, Any] = {"mounts": list(map(_read_only, folders))}
    if nodes := [*access.nodes, *_present(engine, access.control_nodes)]:
        host["devices"] = [f"{node}:{node}:rwm" for node in nodes]
    if access.cdi_names and engine.has_cdi(access.cdi_names):
        host["device_requests"] = [DeviceRequest(driver="cdi", device_ids=list(access.cdi_names))]
    elif access.capabilities:
        which: dict[str, Any] = {"device_ids": list(access.ids)} if access.ids else {"count": -1}
        host["device_requests"] = [DeviceRequest(capabilities=[list(access.capabilities)], **which)]
    return host


def visibility(devices: Sequence[Device], neighbours: Sequence[Device] = ()) -> dict[str, str]:
    """The variables that show a container `devices` alone, whatever its image or engine says."""
    variables: dict[str, str] = {}
    for accelerator, own in by_accelerator(devices):
        variables.update(_access(accelerator, own, neighbours).env)
    return variables


def infiniband_nodes(host_network: bool, verbs: Path = Path("/sys/class/infiniband_verbs")) -> list[str]:
    """The RDMA devices that work in a container. RoCE takes its addresses from the host's interfaces."""
    if host_network:
        return ["/dev/infiniband"]
    nodes = []
    for device in sorted(verbs.glob("uverbs*")):
        with suppress(OSError):
            ports = verbs.with_name("infiniband") / (device / "ibdev").read_text().strip() / "ports"
            if {path.read_text().strip() for path in ports.glob("*/link_layer")} == {"InfiniBand"}:
                nodes.append(f"/dev/infiniband/{device.name}")
    return nodes


def _access(accelerator: Accelerator, own: Sequence[Device], neighbours: Sequence[Device]) -> DeviceAccess:
    return accelerator.access_beside(own, neighbours) if own and neighbours else accelerator.access(own)


def _read_only(path: str) -> dict[str, object]:
    return {"Type": "bind", "Source": path, "Target": path, "ReadOnly": True}


def _present(engine: Engine, paths: Sequence[str], remote: bool = True) -> list[str]:
    """The paths that exist. On another host, which cannot be looked at, all if `remote` and else none."""
    if engine.is_local:
        return list(filter(os.path.exists, paths))
    return list(paths) if remote else []


class ContainerSandbox(Attached):
    """An agent in a container."""

    address = ""
    hostname: str | None = None
