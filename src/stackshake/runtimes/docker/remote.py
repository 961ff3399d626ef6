"""The cards and the address of an engine on another host, asked for through a container."""

import socket
from collections.abc import Sequence

from stackshake.accelerators import ACCELERATORS
from stackshake.accelerators.base import Card, Device, DeviceAccess
from stackshake.accelerators.pool import why_busy
from stackshake.errors import InputError
from stackshake.runtimes.docker.attached import output_of
from stackshake.runtimes.docker.container import host_config
from stackshake.runtimes.docker.engine import Engine
from stackshake.runtimes.docker.ssh import host_name


def cards(engine: Engine, image: str) -> list[Card]:
    """The cards of the engine's host, as they are right now. `image` is any image that it has."""

    def run(command: list[str], access: DeviceAccess) -> str:
        return output_of(
            engine, image, command, host=host_config(engine, access), environment=dict(access.env)
        )

    for accelerator in ACCELERATORS.values():
        if found := accelerator.discover_remote(run):
            return found
    return []


def idle(found: Sequence[Card], accelerator: str, named: Sequence[int] | None) -> tuple[Device, ...]:
    """Those of the cards that are of this accelerator, are not in use, and are `named` if any are."""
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
            return socket.gethostbyname(host_name(engine.endpoint))
        if other.is_local:
            return "127.0.0.1"
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.connect((host_name(other.endpoint), 9))  # picks a route, and sends nothing
            return str(probe.getsockname()[0])
    except OSError as error:
        raise InputError(f"cannot tell the address of {engine.endpoint} ({error}); give {flag}") from None
