"""A reading in the terminal, as plain text: nothing in a report can act as markup or an escape code."""

import shutil
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TextIO

from stackshake.reports.model import NamedFailure, Reading, Symptom, Version

if TYPE_CHECKING:
    from stackshake.reports.known import Known

_SYMPTOMS = {
    "exception": "The first exception, whose cause is not certain",
    "nccl-error": "An NCCL error that does not show its cause",
    "hccl-error": "An HCCL error that does not show its cause",
    "hang": "A hang, or a log that ends with no error",
    "consequence": "An error that only follows from another",
}


def print_reading(reading: Reading, file: TextIO | None = None) -> None:
    print_rows(_reading(reading), file)


def print_known(results: "Sequence[Known]", file: TextIO | None = None) -> None:
    rows = [("", ""), ("Recorded results", "")]
    for known in results:
        assumed = f" The match assumes its {', '.join(known.assumed)}." if known.assumed else ""
        detail = f" {known.detail.rstrip('.')}." if known.detail else ""
        rows.append(
            (f"  {known.verdict:<12}", f"{known.id} on {known.hardware}: {known.meaning}.{detail}{assumed}")
        )
    if not results:
        rows.append(("  ", "Unknown: no recorded result has this combination of versions."))
    print_rows(iter(rows), file)


def _reading(reading: Reading) -> Iterator[tuple[str, str]]:
    """Each row is a label and the text that wraps beside it."""
    if not reading.failures:
        yield "", "No failure recognised: nothing in the text matches the catalogue."
    if reading.symptom:
        yield from _symptom(reading.symptom)
    for number, failure in enumerate(reading.failures):
        yield from _failure(failure, first=not number)
    yield "", ""
    if machine := ", ".join(filter(None, (reading.accelerator, reading.chip, reading.arch))):
        yield "Machine: ", machine
    if reading.accelerator == "rocm":
        yield (
            "",
            "This is AMD hardware, where CUDA and NCCL in a log mean HIP and RCCL. It cannot be rebuilt.",
        )
    if not reading.versions and not reading.blamed:
        yield "", "No version found."
    alike = not reading.roles or reading.roles["server"] == reading.roles["trainer"]
    sides = (
        {" of both sides" if reading.roles else "": reading.versions}
        if alike
        else {f" of the {side}": versions for side, versions in reading.roles.items()}
    )
    if reading.versions:
        for title, versions in sides.items():
            yield f"Versions{title}", ""
            yield from _versions(versions)
    if reading.blamed:
        yield "Other packages in the traceback or the error", ""
        yield from _versions(reading.blamed)
    if reading.worked:
        yield "Worked with: ", ", ".join(f"{key} {value}" for key, value in reading.worked.items())
    differ = reading.role_env and reading.role_env["server"] != reading.role_env["trainer"]
    for side, env in (reading.role_env if differ else {"": reading.env}).items():
        if env:
            title = f"Settings of the {side}: " if side else "Settings: "
            yield title, " ".join(f"{name}={value}" for name, value in env.items())
    if reading.packages:
        whole = ", which look like a whole environment" if reading.full_freeze else ""
        yield "Packages: ", f"{len(reading.packages)} listed{whole}"
    if reading.skipped_packages:
        yield "Given only as a URL or path, and left out: ", ", ".join(reading.skipped_packages)
    for conflict in reading.conflicts:
        yield "Conflict: ", conflict.detail
    for note in reading.notes:
        yield "Note: ", note
    for step in reading.next:
        yield "Next: ", step


def _symptom(symptom: Symptom) -> Iterator[tuple[str, str]]:
    yield _SYMPTOMS[symptom.kind], ""
    yield "  seen    ", symptom.evidence
    for cause in symptom.likely:
        yield "  likely  ", f"{cause.id}: {cause.cause}"


def _failure(failure: NamedFailure, first: bool) -> Iterator[tuple[str, str]]:
    if failure.follows:
        yield f"Then {failure.id}, which follows from {failure.follows}", ""
        yield "  seen    ", failure.evidence
        return
    title = ("Possible failure" if failure.weak else "Failure") if first else "Also"
    yield f"{title}: {failure.id}", ""
    yield "  seen    ", failure.evidence
    yield "  cause   ", failure.cause
    if failure.check:
        yield "  check   ", failure.check
    yield "  fix     ", failure.fix
    yield "  source  ", failure.source
    if failure.setting:
        cause = "That cause" if failure.weak else "The cause"
        yield "  ", f"{cause} is a setting of that machine or launch, not a version: no rebuild will show it."


def _versions(versions: Mapping[str, Version]) -> Iterator[tuple[str, str]]:
    if not versions:
        yield "  ", "none of its own"
    width = min(16, max((len(version.value) for version in versions.values()), default=0))
    for key, version in versions.items():
        others = f"; also fitting: {', '.join(version.candidates)}" if version.candidates else ""
        origin: str = version.origin
        if version.ambiguous:
            origin, others = "ambiguous", f"; as likely: {', '.join(version.candidates)}"
        yield f"  {key:<12} {version.value:<{width}}  {origin:<10}", f"{version.evidence}{others}"


def print_rows(rows: Iterator[tuple[str, str]], file: TextIO | None = None) -> None:
    stream = file or sys.stdout
    # Only a terminal is wrapped for; a pipe gets whole lines, which grep can match.
    width = max(80, shutil.get_terminal_size().columns) if stream.isatty() else 10**6
    for label, text in rows:
        printable = "".join(letter if letter.isprintable() else " " for letter in label + text)
        line = textwrap.fill(
            printable,
            width,
            subsequent_indent=" " * min(len(label), 44),
            break_long_words=False,
            break_on_hyphens=False,
        )
        encoding = stream.encoding or "utf-8"
        print(line.encode(encoding, "replace").decode(encoding), file=stream)
