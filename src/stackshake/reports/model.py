"""What was read from a report, as frozen values. All text in them is redacted."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from stackshake.hangs.verdict import Culprit

ASK = "Ask the reporter for the output of `stackshake doctor` or `python -m torch.utils.collect_env`."

SIDES = ("server", "trainer")


@dataclass(frozen=True, kw_only=True)
class Version:
    """A component's version as read from a report, with its evidence."""

    value: str
    origin: Literal["stated", "inferred", "default"]
    evidence: str
    candidates: tuple[str, ...] = ()  # the other releases that fit, oldest first
    ambiguous: bool = False  # the report states `candidates` as firmly as `value`, and nothing decides


@dataclass(frozen=True, kw_only=True)
class VersionDisagreement:
    """Two versions that a report gives for one component."""

    key: str
    chosen: str
    other: str
    detail: str  # one sentence: where each was seen, and why the first was chosen


@dataclass(frozen=True, kw_only=True)
class NamedFailure:
    """A failure that a report shows, with the catalogue's advice."""

    id: str
    evidence: str
    cause: str
    fix: str
    source: str
    check: str  # the one check that separates the causes that fit
    setting: bool  # no rebuild will show it
    weak: bool = False  # the evidence fits other failures too
    follows: str | None = None  # the earlier failure in the list that explains this one


@dataclass(frozen=True, kw_only=True)
class LikelyCause:
    """A failure of the catalogue that would give a symptom, and that the report does not show."""

    id: str
    cause: str
    check: str


@dataclass(frozen=True, kw_only=True)
class Symptom:
    """The line that matters in a report whose cause is not certain."""

    kind: Literal["exception", "nccl-error", "hccl-error", "hang", "consequence"]
    evidence: str
    likely: tuple[LikelyCause, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Reading:
    """All that was read from one report."""

    accelerator: str | None = None  # cuda, ascend, or rocm, for which nothing can be built
    arch: str | None = None
    chip: str | None = None
    # With two sides: the trainer's, filled up with what only the server's side shows.
    versions: Mapping[str, Version] = field(default_factory=dict)
    # Each side's own versions, and those that the report gives for neither side in particular.
    roles: Mapping[str, Mapping[str, Version]] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    role_env: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    worked: Mapping[str, str] = field(default_factory=dict)
    packages: Mapping[str, str] = field(default_factory=dict)
    role_packages: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    skipped_packages: tuple[str, ...] = ()  # given only as a URL, a path or an editable install
    loose_packages: tuple[str, ...] = ()  # requirements that give a range, an extra or no version
    # Pins that are not in `packages`, with why.
    unused_packages: Mapping[str, str] = field(default_factory=dict)
    unplaced_versions: tuple[str, ...] = ()  # those whose package is not clear, with their lines
    allowed_python: str | None = None  # the likeliest of those that a project's file allows
    full_freeze: bool = False
    conflicts: tuple[VersionDisagreement, ...] = ()
    failures: tuple[NamedFailure, ...] = ()
    notes: tuple[str, ...] = ()
    traceback_packages: tuple[str, ...] = ()  # those that its tracebacks pass through or name
    # The stated versions of other packages that its tracebacks or errors blame. In JSON, part of `versions`.
    blamed: Mapping[str, Version] = field(default_factory=dict)
    culprits: "tuple[Culprit, ...]" = ()  # the ranks for which the others wait, in pasted py-spy dumps
    symptom: Symptom | None = None
    next: tuple[str, ...] = ()  # what to run or ask for, where the text settles nothing

    def to_json(self) -> dict[str, Any]:
        document = asdict(self)
        document["versions"] |= document.pop("blamed")
        return document
