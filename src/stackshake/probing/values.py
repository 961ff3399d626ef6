"""What goes into probing, and what comes out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from stackshake.accelerators.base import Device
from stackshake.results.model import Prediction, ProbeResult, Verdict
from stackshake.runtimes.launcher import Environment
from stackshake.util.files import digest
from stackshake.util.resources import PROBES


@dataclass(frozen=True)
class InstalledStack:
    """An installed stack, to be probed."""

    id: str
    accelerator: str  # "cuda" or "ascend"; empty to go by what is installed
    environment: Environment
    env: Mapping[str, str] = field(default_factory=dict)  # the stack's own, already set in the environment
    packages: Mapping[str, str] | None = None  # its lock, if it has one
    substitute: bool = False  # a CUDA torch stands in for Ascend's +cpu build
    emulated: bool = False
    entry: Mapping[str, object] | None = None  # its item in matrix.yaml, from which a fix is written
    idle_cards: Callable[[], Sequence[Device]] | None = None  # asks the machine of a remote engine


@dataclass(frozen=True)
class ProbeOptions:
    devices: tuple[int, ...] | None = None
    ranks: int | None = None
    topology: str = "two-hosts"
    requested: tuple[str, ...] = ()
    probe_files: tuple[Path, ...] = ()
    deadline: float | None = None  # seconds without progress in a handshake; by default the backend's
    only: tuple[str, ...] = ()
    fresh: bool = False  # never fork ranks
    import_deadline: float = 300

    def fingerprint(self) -> str:
        """Changes with anything on the probes' side that could change a result."""
        code = [*sorted(PROBES.rglob("*.py")), *sorted(Path(__file__).parent.glob("*.py")), *self.probe_files]
        texts = [(path.name, path.read_text(errors="replace")) for path in code]
        return digest(texts, asdict(self) | {"probe_files": None})


@dataclass(frozen=True)
class Outcome:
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
