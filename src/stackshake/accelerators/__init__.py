"""Accelerators, one file each, and this machine's cards."""

import platform
import re
from collections.abc import Iterable, Sequence

from stackshake.accelerators.ascend import Ascend
from stackshake.accelerators.base import Accelerator, Card, Device
from stackshake.accelerators.cuda import Cuda
from stackshake.catalogue.components import COMPONENTS
from stackshake.results.model import Hardware

# That of a stack which names none, and has nothing that implies another.
DEFAULT: Accelerator = Cuda()
ACCELERATORS = {accelerator.name: accelerator for accelerator in (DEFAULT, Ascend())}


def register_accelerator(accelerator: Accelerator) -> None:
    """Make an accelerator and its components known to this process."""
    ACCELERATORS[accelerator.name] = accelerator
    COMPONENTS.update((component.key, component) for component in accelerator.components)


def implied_by(keys: Iterable[str]) -> Accelerator | None:
    """The accelerator, other than the default, that alone has one of these keys of a stack."""
    given = set(keys)
    for accelerator in ACCELERATORS.values():
        if accelerator is not DEFAULT and given & set(accelerator.keys):
            return accelerator
    return None


def owner_of_build(local: str) -> Accelerator | None:
    """The accelerator that a build of torch such as "cu126" is for."""
    for accelerator in ACCELERATORS.values():
        if accelerator.torch_builds and re.fullmatch(accelerator.torch_builds, local):
            return accelerator
    return None


def by_accelerator(devices: Sequence[Device]) -> list[tuple[Accelerator, list[Device]]]:
    """Every accelerator with its share of `devices`. One that has none must still hide its cards."""
    return [
        (accelerator, [device for device in devices if device.accelerator == name])
        for name, accelerator in ACCELERATORS.items()
    ]


def list_cards() -> list[Card]:
    """Every card of this machine, as it is right now. A machine is taken to have one kind."""
    return next(filter(None, (accelerator.discover() for accelerator in ACCELERATORS.values())), [])


def machine_arch() -> str:
    return {"arm64": "aarch64", "AMD64": "x86_64"}.get(platform.machine(), platform.machine())


def detect_hardware() -> Hardware:
    """This machine, as results record it."""
    return hardware_of(machine_arch(), list_cards())


def hardware_of(arch: str, cards: list[Card]) -> Hardware:
    """A machine with these cards, as results record it."""
    if not cards:
        return Hardware(arch=arch)
    model = " + ".join(sorted({card.device.model for card in cards}))
    accelerator = cards[0].device.accelerator
    return Hardware(arch=arch, accelerator=accelerator, model=model, count=len(cards), driver=cards[0].driver)
