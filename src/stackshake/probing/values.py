"""What goes into probing, and what comes out."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from stackshake.accelerators.pool import CardSource
from stackshake.catalogue.probes import StackRole, Topology
from stackshake.probing.fingerprint import code_fingerprint
from stackshake.results.model import Prediction, ProbeResult, Verdict
from stackshake.runtimes.sandbox import Environment
from stackshake.util.files import digest


@dataclass(frozen=True)
class InstalledStack:
    """An installed stack, to be probed."""

    id: str
    accelerator: str  # its name; empty to go by what is installed
    environment: Environment
    env: Mapping[str, str] = field(default_factory=dict)  # the stack's own, already set in the environment
    packages: Mapping[str, str] | None = None  # its lock, if it has one
    substitute: bool = False  # a CUDA torch stands in for Ascend's +cpu build
    emulated: bool = False
    entry: Mapping[str, object] | None = None  # its item in matrix.yaml, from which a fix is written
    launcher: CardSource | None = None  # leases its cards; by default they are this machine's
    role: StackRole = "both"
    named: tuple[str, ...] = ()  # the distributions that its entry or its files name
    overridden: tuple[str, ...] = ()  # those that are installed against their dependants' wishes on purpose
    toolkit: str | None = None  # the release of its accelerator's toolkit that its lock names
    code: tuple[Path, ...] = ()  # the user's own files and folders, on the host

    @property
    def nodes(self) -> int | None:
        """The number of nodes that its launcher holds a pair to, if it does."""
        return getattr(self.launcher, "nodes", None)

    @property
    def is_placed_for_each_cell(self) -> bool:
        """Whether its sandboxes cannot serve a later cell: they hold a place in a queue, or a chosen node."""
        return bool(self.nodes or getattr(self.launcher, "queues", False))


@dataclass(frozen=True)
class ProbeOptions:
    """Which probes run, and on what."""

    devices: tuple[int, ...] | None = None
    ranks: int | None = None
    topology: Topology = "two-hosts"
    requested: tuple[str, ...] = ()
    probe_files: tuple[Path, ...] = ()
    deadline: float | None = None  # seconds without progress in a handshake; by default the backend's
    only: tuple[str, ...] = ()
    fresh: bool = False  # never fork ranks
    import_deadline: float = 300
    topology_stated: bool = False  # else the default yields to the accelerator's own

    def fingerprint(self) -> str:
        """A hash of these options, the user's probes and stackshake's own code."""
        own = [(path.name, path.read_text(errors="replace")) for path in self.probe_files]
        return digest(code_fingerprint(), own, asdict(self) | {"probe_files": None})


@dataclass(frozen=True)
class ProbesOutcome:
    """What the probes of one cell came to."""

    verdict: Verdict
    detail: str = ""
    probes: tuple[ProbeResult, ...] = ()
    predictions: tuple[Prediction, ...] = ()
    notes: tuple[str, ...] = ()
    versions: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # by role
    topology: str | None = None
    reusable: bool = True
    accelerator: str = ""
    arch: str = ""  # as seen inside
    packages: Mapping[str, str] = field(default_factory=dict)  # all that is installed; of one stack only
    nodes: Mapping[str, str] = field(default_factory=dict)  # by role, where a scheduler has chosen them
