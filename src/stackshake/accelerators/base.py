"""What the core asks of an accelerator. Only the standard library is used, as `doctor` runs bare."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any

from stackshake.catalogue.components import Component, only_for
from stackshake.catalogue.probes import Topology


@dataclass(frozen=True, kw_only=True)
class Device:
    """What identifies one card."""

    accelerator: str  # its name
    index: int  # as nvidia-smi or npu-smi counts it; on Ascend, N of /dev/davinciN
    identity: str  # the GPU's UUID, or the NPU's bus id
    model: str = ""


@dataclass(frozen=True, kw_only=True)
class Card:
    """A device and its state right now."""

    device: Device
    driver: str
    used_mib: int
    total_mib: int
    has_processes: bool
    shareable: bool = False  # two processes may open it at once
    fault: str = ""


@dataclass(frozen=True, kw_only=True)
class DeviceAccess:
    """What a container needs from its host to use some cards."""

    nodes: tuple[str, ...] = ()  # device files that must exist
    control_nodes: tuple[str, ...] = ()  # and those that some drivers lack
    folders: tuple[str, ...] = ()  # mounted read-only
    optional_folders: tuple[str, ...] = ()  # mounted only where they are seen to exist
    # For a container toolkit: what is asked of it, and for which cards. No ids means all.
    capabilities: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()
    cdi_names: tuple[str, ...] = ()  # the same cards, for an engine that knows them by these names
    env: Mapping[str, str] = field(default_factory=dict)


# Runs a command in a container on another machine and returns its output, or raises RunnerError.
RemoteCommand = Callable[[list[str], DeviceAccess], str]


class Accelerator(ABC):
    """One kind of card with its software. Its other half is a module under probes/inside/devices."""

    name: str  # in matrix.yaml, ids and results
    title: str  # in headings
    vendor: str
    card: str  # "GPU"
    spellings: tuple[str, ...] = ()  # other names that people give it
    torch_backend: str
    library: str  # of collectives. The probe on cards is named after it.
    inside: str  # its module under probes/inside
    source: Path | None = None  # that module's file, if it is not among stackshake's own
    template: str = "base.Dockerfile.j2"
    components: tuple[Component, ...] = ()  # those that the table of components lacks

    toolkit: str | None = None  # the key of its toolkit
    torch_plugin: str | None = None  # the keys of the packages that teach torch and vLLM about it
    vllm_plugin: str | None = None
    torch_builds: str | None = None  # the pattern of the local versions that name its builds of torch
    fixed_torch_build: str | None = None  # the build of torch that all its stacks take
    chips: Mapping[str, str] = MappingProxyType({})  # by each spelling, if its bases differ by chip
    # By search path, where a cluster may mount its driver into a container and tell the container nothing.
    mounted_driver: Mapping[str, str] = MappingProxyType({})
    # Whether importing a framework may change its library's settings, so that a pair's probes must do so too.
    settings_follow_imports = False
    settling = 0.0  # seconds after a rank's end in which its card refuses the next
    topology: Topology = "two-hosts"  # of a pair, unless the matrix states one
    # Whether its library tells machines apart by their addresses alone, and so cannot be given a `host_id`.
    hosts_by_address = False
    one_host_switches: tuple[str, ...] = ()  # those of its `switches` that change nothing between two hosts

    @property
    def cards(self) -> str:
        """Its cards in a sentence, such as "NVIDIA GPUs"."""
        return f"{self.vendor} {self.card}s"

    @property
    def keys(self) -> tuple[str, ...]:
        """The keys of a stack that only this accelerator has."""
        if self.chips:
            return (*only_for(self.name), "chip")
        return tuple(only_for(self.name))

    @abstractmethod
    def discover(self) -> list[Card]:
        """This machine's cards as they are right now."""

    def discover_remote(self, run: RemoteCommand) -> list[Card]:
        """The cards of the machine on which `run` starts its containers."""
        return []

    def visible(self, cards: Sequence[Card], env: Mapping[str, str]) -> list[Card]:
        """Those of `cards` that the user's environment leaves visible."""
        return list(cards)

    def idle_mib(self, card: Card) -> int:
        """The memory that may be in use on a card that nobody uses."""
        return 256

    @abstractmethod
    def process_env(self, devices: Sequence[Device]) -> dict[str, str]:
        """The variables under which a process sees exactly `devices` of this kind, which may be none."""

    def access(self, devices: Sequence[Device]) -> DeviceAccess:
        """What makes a container see exactly `devices` of this kind, which may be none."""
        return DeviceAccess()

    def access_beside(self, devices: Sequence[Device], neighbours: Sequence[Device]) -> DeviceAccess:
        """What `access` gives, for a container whose peer on the same machine uses `neighbours`."""
        return self.access(devices)

    def python_arguments(self) -> tuple[str, ...]:
        """What comes before a container's own arguments to Python."""
        return ()

    def inherited(self, name: str, value: str) -> list[str]:
        """The parts of one of the host's variables that a virtual environment keeps."""
        return []

    def start_failure(self, message: str) -> str | None:
        """What to do about an engine's refusal to start a container with these cards."""
        return None

    def refuses_driver(self, message: str) -> bool:
        """Whether that refusal says that the image needs a newer driver."""
        return False

    def check_versions(self, versions: Mapping[str, str]) -> str | None:
        """Why a stack cannot ask for these versions together."""
        return None

    def base_image(self, toolkit: str, chip: str | None, python: str) -> str | None:
        """The usual image that has this release of its toolkit, if no wheel brings that."""
        return None

    def base_pythons(self, toolkit: str, chip: str | None) -> tuple[str, ...]:
        """The Pythons for which `base_image` is published, where that is known."""
        return ()

    def copy_of_base(self, image: str) -> str | None:
        """The same image in the vendor's second registry."""
        return None

    def chip_spelling(self, text: str) -> str:
        """A chip as a user typed it, reduced to what `chips` would call it."""
        return text

    def chip_of(self, model: str) -> str | None:
        """The chip of a card of this model."""
        return None

    def host_toolkit(self) -> tuple[str, ...]:
        """The host's folders that can stand in for a base with the toolkit."""
        return ()

    def obstacle(self, stack_id: str, versions: Mapping[str, str]) -> str:
        """Why a stack with these versions can use no card, or nothing."""
        return ""

    def engine_obstacle(self, lock: Mapping[str, str]) -> str:
        """Why vLLM's engine cannot be judged in a stack that was built from this lock, or nothing."""
        return ""

    def driver_problem(self, versions: Mapping[str, str], installed: Mapping[str, str], driver: str) -> str:
        """Why this driver cannot run the stack, or nothing."""
        return ""

    def mixtures(self, versions: Mapping[str, str], installed: Mapping[str, str]) -> list[str]:
        """What is installed side by side and does not go together."""
        return []

    def deadline(self, settings: Sequence[Mapping[str, str]]) -> float:
        """The seconds in which no rank on a card may move on, given each side's variables."""
        return 20.0

    def rank_defaults(self, first_card: int) -> dict[str, str]:
        """The variables that a rank on a card gets unless the stack sets them."""
        return {}

    def apart_defaults(self) -> dict[str, str]:
        """The defaults of ranks on one machine that are made to look like two."""
        return {}

    def engine_defaults(self) -> dict[str, str]:
        """The default variables of vLLM's engine in a stack that was built from a lock."""
        return {}

    def rank_env(self, host_id: str | None) -> dict[str, str | None]:
        """The variables that a rank on a card always gets. Ranks of one `host_id` are on one machine."""
        return {}

    def switches(self, interface: str) -> list[tuple[str, str]]:
        """The settings to try, one by one, after a handshake has failed."""
        return []

    def wiring(self, devices: Sequence[Device]) -> list[str]:
        """How these cards of one machine are joined, for a library that does not log what it chose."""
        return []

    def measurements(self, settings: Sequence[Mapping[str, str]]) -> dict[str, Any]:
        """What a result keeps of each rank's variables."""
        return {}
