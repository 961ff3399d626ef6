"""What a run says of the reported failure. A clean run counts only where it could have failed."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from stackshake.accelerators import ACCELERATORS
from stackshake.catalogue.components import COMPONENTS, distribution
from stackshake.catalogue.signatures import traits
from stackshake.frameworks import FRAMEWORKS
from stackshake.reports.model import NamedFailure, Reading
from stackshake.results.model import Cell, Hardware, ProbeResult

Name = Literal["reproduced", "different-failure", "not-reproduced", "needs-hardware", "not-covered"]

_IDLE = ("unbuildable", "untested", "error")
_SETTING = "its cause is a setting of the reporter's machine or launch, which a rebuild does not carry over"
# The probes name a failed import by its cause where they can tell it, and a report often cannot.
_OF_IMPORTS = {"api-mismatch", "import-error"}
_MISSING_NAME = re.compile(r"(?:import name|attribute|argument|module named) '?([\w.]+)")
# The names on an index of what is imported by another.
_IMPORTED_AS = {"yaml": "pyyaml", "zmq": "pyzmq", "pil": "pillow", "google": "protobuf", "grpc": "grpcio"}


@dataclass(frozen=True)
class ReproOutcome:
    """Whether the reported failure showed, and why that is said."""

    name: Name | None  # None where the report shows no failure
    reason: str

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}" if self.name else self.reason


@dataclass(frozen=True, kw_only=True)
class ReproCheck:
    """A report's failure, held against what this machine can test."""

    reading: Reading
    accelerator: str
    hardware: Hardware
    left_out: tuple[str, ...] = ()
    installed: Collection[str] | None = None  # the names in the locks, once there are locks
    changed: Collection[str] = ()  # those of them that are not the reporter's release or build

    def forecast(self) -> ReproOutcome | None:
        """What a clean run will amount to, where it is known beforehand that it will not clear the stack."""
        if not self.reading.failures:
            return None
        failure, cards = self.reading.failures[0], self.hardware
        if what := traits(failure.id).depends_on:
            return ReproOutcome("needs-hardware", f"{failure.id} shows only with the reporter's {what}.")
        count = cards.count if cards.accelerator == self.accelerator else 0
        if self._takes_cards(failure) and count < 2:
            has = "one" if count else "none"
            also = f" Even with them it may not show: {_SETTING}." * failure.setting
            return ReproOutcome(
                "needs-hardware",
                f"{failure.id} takes two {ACCELERATORS[self.accelerator].cards} to test here,"
                f" and this machine has {has}."
                f" A clean run says nothing of it.{also}",
            )
        if failure.setting:
            return ReproOutcome("not-covered", f"a clean run says nothing of {failure.id}: {_SETTING}.")
        if self.left_out:
            return ReproOutcome(
                "not-covered", f"{failure.id} may come from {self.left_out[0]}, which is not rebuilt."
            )
        if unlike := self._unlike_traceback():
            return ReproOutcome("not-covered", f"the report's traceback passes through {unlike}.")
        if traits(failure.id).between_sides and not self.reading.roles:
            return ReproOutcome(
                "not-covered",
                f"{failure.id} is between two environments, and the report describes one;"
                " give the other as in --set server.nccl=2.21.5.",
            )
        return None

    def answer(self, cells: Sequence[Cell]) -> ReproOutcome:
        """The outcome, given the cells of the reported environment alone."""
        failed = [(cell, probe) for cell in cells for probe in cell.probes if probe.status == "fail"]
        failed.sort(key=lambda each: each[1].blocked_by is not None)
        seen = [f"{probe.name} fails in {cell.id}: {probe.detail}" for cell, probe in failed]
        if not self.reading.failures:
            found = f"As rebuilt, {seen[0]}" if seen else "The probes say nothing of any other problem."
            return ReproOutcome(None, f"The input shows no failure that stackshake knows. {found}")
        first, *others = self.reading.failures
        reported = {first.id, *(other.id for other in others if not other.weak and not other.follows)}
        reported |= _OF_IMPORTS if reported & _OF_IMPORTS else set()
        for (_, probe), text in zip(failed, seen, strict=True):
            if probe.failure in reported and self._is_same_name(probe):
                return ReproOutcome("reproduced", f"{probe.failure}, as reported. {text}")
        if failed:
            named = failed[0][1].failure or "another failure"
            named = f"{named} over another name" if named in reported else named
            return ReproOutcome(
                "different-failure", f"the report shows {first.id}, and this is {named}. {seen[0]}"
            )
        return self.forecast() or self._without_failure(first, cells)

    def _is_same_name(self, probe: ProbeResult) -> bool:
        """Whether a failed probe lacks the same name as the report does, where the report gives one."""
        if probe.failure not in _OF_IMPORTS:
            return True
        said = " ".join(failure.evidence for failure in self.reading.failures if failure.id in _OF_IMPORTS)
        names = [name.rstrip(".") for name in _MISSING_NAME.findall(said)]
        return not names or any(name in probe.detail + probe.log for name in names)

    def _unlike_traceback(self) -> str:
        """The first package of the report's tracebacks that is not installed as the reporter had it."""
        if self.installed is None:
            return ""
        for name in self.reading.traceback_packages:
            name = _IMPORTED_AS.get(name, name)
            key = name.replace("-", "_") if name.replace("-", "_") in COMPONENTS else f"packages.{name}"
            if name not in self.installed:
                return f"{name}, which is not installed (see the notes, or add --set {key}=VERSION)"
            if name in self.changed or name in self.reading.skipped_packages:
                return f"{name}, of which another release or build is installed"
            if (
                (version := self.reading.versions.get(key))
                and version.origin != "stated"
                and version.candidates
            ):
                return f"{name}, whose version is a guess (--set {key}=VERSION settles it)"
        return ""

    def _probes_for(self, failure: NamedFailure, ran: Collection[str]) -> list[str] | None:
        """The probes on CPU that must pass to clear this failure. None where no probe makes such a call."""
        probes = list(traits(failure.id).cpu_probes or ())
        if failure.id not in _OF_IMPORTS:
            return probes
        if "tokenizer" in failure.evidence.lower() and "import" not in failure.evidence.lower():
            return [*probes, "tokenizer"]
        if not re.search(r"import|No module named", failure.evidence, re.IGNORECASE):
            return None
        trainers = {distribution(key) for key, framework in FRAMEWORKS.items() if framework.entry_points}
        through = "framework" in ran or trainers & set(self.reading.traceback_packages)
        return [*probes, "framework"] if through else probes

    def _without_failure(self, failure: NamedFailure, cells: Sequence[Cell]) -> ReproOutcome:
        if idle := next((cell for cell in cells if not cell.probes), None):
            foreign = self.hardware.arch != (self.reading.arch or "x86_64")
            foreign |= self.hardware.accelerator not in (None, self.accelerator)
            name: Name = "needs-hardware" if foreign and idle.verdict == "untested" else "not-covered"
            return ReproOutcome(
                name, f"{failure.id} was not tested, as {idle.id} is {idle.verdict}: {idle.detail}"
            )
        short = next((cell for cell in cells if cell.verdict != "pass"), None)
        if short and (self._takes_cards(failure) or short.verdict != "partial"):
            name = "needs-hardware" if short.verdict == "partial" else "not-covered"
            return ReproOutcome(name, f"{failure.id} was not fully tested in {short.id}: {short.detail}")
        # A pair's cell comes last, and its result is the one that counts for the probes that it has.
        status = {probe.name: probe.status for cell in cells for probe in cell.probes}
        if (probes := self._probes_for(failure, status)) is None:
            return ReproOutcome(
                "not-covered", f"{failure.id} was raised by a call that the probes may not make."
            )
        if unmet := [name for name in probes if status.get(name) != "pass"]:
            return ReproOutcome("not-covered", f"{failure.id} would show in {unmet[0]}, which did not run.")
        rest = " Some other probes could not run here." if short else ""
        return ReproOutcome(
            "not-reproduced",
            f"the probes that meet {failure.id} pass on this machine ({self.hardware.label})."
            f" The reporter's own code, network and machine were not tested.{rest}",
        )

    def _takes_cards(self, failure: NamedFailure) -> bool:
        """Whether only a run on cards can show the failure."""
        if traits(failure.id).cpu_probes is None or traits(failure.id).accelerator:
            return True
        if failure.id == "network-interface":
            return bool(re.search("[nh]ccl|bootstrap", failure.evidence, re.IGNORECASE))
        # A plugin loads only on its cards, and it is part of nearly every failure.
        return bool(ACCELERATORS[self.accelerator].torch_plugin) and not failure.setting


def compare(reported: Sequence[Cell], worked: Sequence[Cell], versions: str) -> str:
    """One sentence on the failing environment beside the one that the report says worked."""
    if idle := next(
        (cell for cell in (*reported, *worked) if cell.verdict in _IDLE and cell.kind == "stack"), None
    ):
        return f"No comparison with what worked ({versions}): {idle.id} is {idle.verdict}."
    bad, good = (
        ", ".join(dict.fromkeys(p.name for cell in cells for p in cell.probes if p.status == "fail"))
        for cells in (reported, worked)
    )
    start = f"What worked ({versions})"
    if bad and not good:
        return f"{start} fails no probe, and the reported one fails {bad}: the difference is the cause."
    if good:
        return f"{start} fails {good} here, and the reported one fails {bad or 'no probe'}."
    return f"{start} and the reported one fail no probe that ran, so those do not tell them apart."
