"""What the `hardware` command found, what it left out, and the masked file that holds both."""

import json
import os
import platform
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from stackshake import __version__
from stackshake.accelerators import ACCELERATORS, DEFAULT
from stackshake.catalogue.components import version_string
from stackshake.catalogue.probes import ProbeSpec
from stackshake.doctor.examine import drill_status
from stackshake.doctor.gpu_tests import GpuTest
from stackshake.errors import InputError
from stackshake.frameworks import built_in
from stackshake.results.masking import masked
from stackshake.results.model import Cell, Hardware, ProbeResult, document
from stackshake.util.files import write_atomic
from stackshake.util.redact import MASK, redact

_MARK = "hardware_report"
# IPv4 and IPv6, but for loopback's.
_ADDRESS = re.compile(
    r"(?<![\w.])(?!127\.|0\.0\.0\.0)\d{1,3}(?:\.\d{1,3}){3}(?!\w|\.\d)"
    r"|\b[23f][0-9a-f]{3}(?:(?::[0-9a-f]{1,4}){7}|(?::[0-9a-f]{1,4})*:(?::[0-9a-f]{1,4})+)\b"
)


@dataclass(kw_only=True)
class HardwareReport:
    """The results so far of one run of `hardware`."""

    hardware: Hardware
    cells: list[Cell] = field(default_factory=list)  # the stack, its pair, then the drills
    tests: list[GpuTest] = field(default_factory=list)
    omitted: dict[str, str] = field(default_factory=dict)  # whole steps, each with its reason
    fault: str = ""  # of the machine, outside any cell
    finished: bool = False

    def drills(self) -> dict[str, str]:
        """Whether the probes named each drill's fault."""
        return {cell.id: drill_status(cell) for cell in self.cells if cell.kind == "drill"}

    def on_cards(self) -> list[str]:
        """The probes that ran on a card."""
        ran = (probe for probe in self._probes() if "devices" in probe.data and probe.status != "untested")
        return list(dict.fromkeys(probe.name for probe in ran))

    def left_out(self) -> dict[str, list[str]]:
        """What did not run, by its reason."""
        reasons: dict[str, list[str]] = {}
        for name, reason in dict.fromkeys(self._left_out()):
            reasons.setdefault(reason, []).append(name)
        return reasons

    def failed(self) -> list[str]:
        """The probes and tests that failed, and the drills that were missed."""
        return [
            *dict.fromkeys(probe.name for probe in self._probes() if probe.status == "fail"),
            *(f"the drill {name}" for name, word in self.drills().items() if word == "MISSED"),
            *(test.name for test in self.tests if test.status == "fail"),
        ]

    def error(self) -> str:
        """The first fault of the machine, or nothing."""
        return self.fault or next((cell.detail for cell in self.cells if cell.verdict == "error"), "")

    def exit_code(self) -> int:
        if self.failed():
            return 1
        return 3 if self.error() or not self.on_cards() else 0

    def summary(self) -> str:
        """One line, which begins with what ran on cards."""
        if not self.finished:
            return "The run did not finish."
        error, failed = self.error(), self.failed()
        if not self.on_cards():
            lacks = (probe.detail for probe in self._probes() if probe.name == "device")
            cards = f"No device was tested: {error or next(lacks, 'no probe reached one')}."
        else:
            used = {card for probe in self._probes() for card in probe.data.get("devices", ())}
            cards = f"Ran on {len(used)}x {self.hardware.model}: {', '.join(self.on_cards())}."
            if error:
                cards += f" Error: {error}."
            elif not failed:
                cards += " None failed."
        return f"{cards} Failed: {', '.join(failed)}." if failed else cards

    def version_string(self) -> str:
        stack = self.cells[0] if self.cells else Cell(kind="stack", id="", verdict="untested")
        accelerator = stack.accelerator or self.hardware.accelerator or ""
        return version_string(accelerator, self.hardware.arch, stack.versions)

    def document(self) -> dict[str, object]:
        """A results document with the report's own fields, all of it masked."""
        names = _own_names()

        def hide(text: str) -> str:
            return _ADDRESS.sub(MASK, redact(text, names))

        left_out = [{"what": what, "reason": hide(why)} for why, what in self.left_out().items()]
        own = {
            "stackshake": __version__,
            "summary": hide(self.summary()),
            "finished": self.finished,
            "hardware": asdict(self.hardware),
            "on_cards": self.on_cards(),
            "drills": self.drills(),
            "tests": [asdict(replace(test, detail=hide(test.detail))) for test in self.tests],
            "left_out": left_out,
        }
        cells = [masked(_without_addresses(_without_packages(cell)), names) for cell in self.cells]
        return document(cells, **{_MARK: own}, version_string=self.version_string())

    def write(self, path: Path) -> None:
        write_atomic(path, json.dumps(self.document(), indent=1) + "\n")

    def _probes(self) -> list[ProbeResult]:
        return [probe for cell in self.cells if cell.kind != "drill" for probe in cell.probes]

    def _left_out(self) -> Iterator[tuple[str, str]]:
        probes = self._probes()
        for probe in probes:
            if probe.status == "untested":
                yield probe.name, probe.detail
            elif probe.data.get("backend") == "gloo":
                yield f"{probe.name} on devices", "there were too few devices, so it ran on CPU"
            elif probe.data.get("shared_card"):
                yield "P2P, shared memory and NVLink", "they need two GPUs"
        if self.cells:
            stack, seen = self.cells[0], {probe.name for probe in probes}
            for spec in built_in(ACCELERATORS.get(stack.accelerator, DEFAULT).library):
                if spec.name not in seen:
                    yield spec.name, self._why_absent(spec, stack)
        for cell in self.cells:
            if cell.kind == "drill" and cell.verdict in ("untested", "error"):
                yield f"the drill {cell.id}", cell.probes[0].detail if cell.probes else cell.detail
        yield from ((test.name, test.detail) for test in self.tests if test.status == "untested")
        yield from self.omitted.items()

    def _why_absent(self, spec: ProbeSpec, stack: Cell) -> str:
        """Why a probe has no result at all."""
        if missing := [key for key in spec.of_role("server").packages if key not in stack.versions]:
            return f"this Python has no {' or '.join(missing)}"
        if any(cell.verdict == "error" for cell in self.cells if cell.kind != "drill"):
            return "an error ended the run before it"
        if spec.client_server:
            return "this Python has no trainer's client with a server for it"
        since = [f"{key} {release}" for key, release in spec.since.items() if key in stack.versions]
        return f"it needs {' and '.join(since)} or later" if since else "it does not apply to this Python"


def check_replaceable(path: Path) -> None:
    """Refuse a path that holds anything but an earlier report."""
    try:
        if not os.path.lexists(path) or (path.is_file() and json.loads(path.read_bytes()).get(_MARK)):
            return
    except (ValueError, AttributeError):
        pass
    raise InputError(f"--out {path} exists and is no earlier report; name another file")


def _own_names() -> list[str]:
    """This user's and this machine's names, which logs and paths hold."""
    host, home = platform.node(), os.path.expanduser("~")
    names = {host, host.partition(".")[0], home, os.environ.get("USER", "")}
    return sorted(name for name in names - {"root", "localhost"} if len(name) > 2)


def _without_packages(cell: Cell) -> Cell:
    """The cell without its lists of all that is installed, which may name private packages."""
    sides = {role: replace(side, packages={}) for role, side in cell.sides.items()}
    probes = (
        replace(probe, data={name: value for name, value in probe.data.items() if name != "imported"})
        for probe in cell.probes
    )
    return replace(cell, sides=sides, probes=tuple(probes))


def _without_addresses(cell: Cell) -> Cell:
    def hide(text: str) -> str:
        return _ADDRESS.sub(MASK, text)

    def of_probe(probe: ProbeResult) -> ProbeResult:
        if probe.name == "install":  # what looks like an address there is a version
            return probe
        data = json.loads(hide(json.dumps(probe.data)))
        return replace(probe, detail=hide(probe.detail), log=hide(probe.log), data=data)

    of_install = [note for probe in cell.probes for note in probe.data.get("notes", ())]
    notes = tuple(note if note in of_install else hide(note) for note in cell.notes)
    return replace(cell, detail=hide(cell.detail), notes=notes, probes=tuple(map(of_probe, cell.probes)))
