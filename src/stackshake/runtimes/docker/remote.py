"""The cards and the address of an engine on another host, asked for through a container."""

import socket
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from docker.types import DeviceRequest

from stackshake.accelerators.base import Device
from stackshake.accelerators.discovery import GPU_FIELDS, Card, parse_gpus, parse_npus
from stackshake.accelerators.pool import why_busy
from stackshake.errors import InputError, RunnerError
from stackshake.runtimes.docker.attached import output_of
from stackshake.runtimes.docker.container import ASCEND, NPU_CONTROL, NPU_DRIVER
from stackshake.runtimes.docker.engine import Engine


def cards(engine: Engine, image: str) -> list[Card]:
    """A host with no such cards refuses the container that asks for them."""
    gpus = {"device_requests": [DeviceRequest(count=-1, capabilities=[["gpu", "utility"]])]}
    with suppress(RunnerError):
        table, processes = (
            output_of(engine, image, ["nvidia-smi", query, "--format=csv,noheader,nounits"], host=gpus)
            for query in (f"--query-gpu={GPU_FIELDS}", "--query-compute-apps=gpu_uuid,pid")
        )
        return parse_gpus(table, processes)
    npus = {
        "devices": list(NPU_CONTROL),
        "mounts": [{"Type": "bind", "Source": path, "Target": path, "ReadOnly": True} for path in NPU_DRIVER],
    }
    env = {"LD_LIBRARY_PATH": f"{ASCEND}/driver/lib64/common:{ASCEND}/driver/lib64/driver"}
    found = []
    # npu-smi lists only the cards that its container was given, and one in use cannot be given.
    for number in range(16):
        with suppress(RunnerError):
            host = npus | {"devices": [*NPU_CONTROL, f"/dev/davinci{number}"]}
            found += parse_npus(output_of(engine, image, ["npu-smi", "info"], host=host, environment=env))
            continue
        if number == 0 and not _starts(engine, image, npus):
            break
    return found


def _starts(engine: Engine, image: str, host: dict[str, object]) -> bool:
    try:
        output_of(engine, image, ["true"], host=host)
    except RunnerError:
        return False
    return True


def idle(found: Sequence[Card], accelerator: str, named: Sequence[int] | None) -> tuple[Device, ...]:
    return tuple(
        card.device
        for card in found
        if card.device.accelerator == accelerator
        and (named is None or card.device.index in named)
        and not why_busy(card, named is not None)
    )


def address_of(engine: Engine, other: Engine, flag: str) -> str:
    """Where the host of `other` reaches the host of `engine`."""
    try:
        if not engine.is_local:
            return socket.gethostbyname(urlsplit(engine.endpoint).hostname or "")
        if other.is_local:
            return "127.0.0.1"
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.connect((urlsplit(other.endpoint).hostname or "", 9))  # picks a route, and sends nothing
            return str(probe.getsockname()[0])
    except OSError as error:
        raise InputError(f"cannot tell the address of {engine.endpoint} ({error}); give {flag}") from None
