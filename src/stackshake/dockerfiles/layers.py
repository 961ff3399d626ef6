"""A lock cut into layers by rate of change, so that stacks with one torch share its gigabytes."""

import re
from dataclasses import dataclass

from stackshake.locking.additions import SERVERS, axes_as_packages
from stackshake.locking.lockfile import Lock, Pin
from stackshake.matrix.model import Stack
from stackshake.matrix.values import package_name

_TITLES = {
    "nvidia": "NVIDIA's libraries",
    "torch": "torch and triton",
    "libraries": "Large libraries that neighbouring releases of vLLM often have in common",
    "stack": "The rest of the stack",
    "overrides": "What changes most often comes last",
    "sources": "Packages with no wheel, built against all of the above",
    "dependencies": "What the added packages need, over the layers of the stack without them",
    "added": "The added packages",
    "added-sources": "Added packages and dependencies with no wheel, built against all of the above",
}
# Libraries that come with torch. Other nvidia-* packages come with vLLM, and would split the shared layer.
_CUDA_LIBRARY = re.compile(
    r"nvidia-(cublas|cuda-(cupti|nvrtc|runtime)|cudnn|cufft|cufile|curand|cusolver|cusparse(lt)?|nvjitlink|nvshmem|nvtx)"
    r"(-cu\d+)?"
)
# Large, and pinned or seldom released. One that moved more often would split the layer for all of them.
_SLOW_LIBRARY = re.compile(
    r"cupy-.*|llvmlite|mpmath|numba|numpy|opencv-.*|pycountry|scipy|sympy|torchvision|xformers"
)
# Installed size over wheel size, bytecode included; the default matrix measures 1.8 to 2.4.
_UNPACKED = 2.2


@dataclass(frozen=True)
class Layer:
    """The pins that one step of a build installs."""

    name: str
    pins: tuple[Pin, ...]
    removed: tuple[str, ...] = ()  # packages of the layers below that are uninstalled first
    kept_packed: bool = False  # the store keeps it compressed too, in about the space of its wheels

    @property
    def title(self) -> str:
        return _TITLES[self.name]

    @property
    def command(self) -> str:
        if not any(pin.is_source for pin in self.pins):
            return "install-pinned"
        if any(pin.name == "vllm" for pin in self.pins):
            return "VLLM_TARGET_DEVICE=empty install-pinned --no-build-isolation"
        return "install-pinned --no-build-isolation"

    @property
    def size(self) -> int:
        """About what it takes on disk."""
        factor = _UNPACKED + 1 if self.kept_packed else _UNPACKED
        return int(sum(pin.size for pin in self.pins) * factor)


def layers_of(stack: Stack, lock: Lock) -> list[Layer]:
    """The layers in the order of their install. One may replace a package of those below."""
    asked_for = set(map(package_name, axes_as_packages(stack).packages))
    if lock.bare and stack.requirements:
        asked_for |= set(stack.named)
    asked_below = asked_for & SERVERS.keys() if lock.bare else asked_for
    below = lock.bare.pins if lock.bare else lock.pins
    added = [pin for pin in lock.pins if pin not in below]

    def place_added(pin: Pin) -> str:
        if pin.is_source:
            return "added-sources"
        return "added" if pin.name in asked_for else "dependencies"

    def place(pin: Pin) -> str:
        if pin.is_source:
            return "sources"
        if _CUDA_LIBRARY.fullmatch(pin.name):
            return "nvidia"
        if pin.name in ("torch", "triton"):
            return "torch"
        if pin.name.startswith("nvidia-nccl") or pin.name in asked_below or pin.origin:
            return "overrides"
        return "libraries" if _SLOW_LIBRARY.fullmatch(pin.name) else "stack"

    places = {pin: place(pin) for pin in below} | {pin: place_added(pin) for pin in added}
    removed = tuple(pin.name for pin in below if pin.name not in lock.packages)
    layers = []
    for name in _TITLES:
        pins = tuple(pin for pin in places if places[pin] == name)
        layers.append(Layer(name, pins, removed if name == "dependencies" else ()))
    return [layer for layer in layers if layer.pins or layer.removed]
