"""Score `stackshake explain` against labelled reports.

    python scripts/score_reports.py [FOLDER...]

A folder holds NAME.txt and NAME.expected.json; tests/unit/reports/samples/README.md gives the keys.
Exits with 1 if a target is missed.
"""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from stackshake.reports.model import Reading
from stackshake.reports.reading import read_report

SAMPLES = Path(__file__).resolve().parents[1] / "tests/unit/reports/samples"
# Figure: the share that must be right.
TARGETS = {
    "stated versions read": 0.98,
    "stated versions not wrong": 1.0,
    "inferred versions right": 1.0,
    "first failure right": 0.95,
    "no failure named where there is none": 1.0,
    "no wrong cause stated as certain": 1.0,
    "accelerator right": 0.95,
    "advice right": 1.0,
    "advice not taken for a setting": 1.0,
}


def judge(reading: Reading, expected: Mapping[str, Any]) -> Iterator[tuple[str, bool, str]]:
    """Each check: its figure, whether it holds, and what was read."""
    versions = {**reading.versions, **reading.blamed}
    stated = {key: version.value for key, version in versions.items() if version.origin == "stated"}
    for key, value in expected["versions"].items():
        yield "stated versions read", stated.get(key) == value, f"{key} {stated.get(key)}, not {value}"
    for key, value in stated.items():
        if key in expected["versions"] or key in expected["absent"]:
            yield "stated versions not wrong", expected["versions"].get(key) == value, f"{key} {value}"
    for key, start in expected.get("inferred", {}).items():
        version = reading.versions.get(key)
        right = (
            version is not None
            and version.origin == "inferred"
            and f"{version.value}.".startswith(f"{start}.")
        )
        yield "inferred versions right", right, f"{key} {version and version.value}, not {start}"
    first = reading.failures[0].id if reading.failures else None
    if expected["failure"]:
        yield "first failure right", first in expected["failure"], f"{first}, not {expected['failure']}"
    else:
        yield "no failure named where there is none", first is None, str(first)
    # A failure marked as only possible is no claim.
    certain = first if first and not reading.failures[0].weak else None
    yield "no wrong cause stated as certain", certain in (None, *expected["failure"]), str(certain)
    if "accelerator" in expected:
        yield "accelerator right", reading.accelerator == expected["accelerator"], str(reading.accelerator)
    if word := expected.get("advice_mentions"):
        advice = " ".join(f"{failure.fix} {failure.check}" for failure in reading.failures[:1])
        yield "advice right", word in advice, f"no {word!r} in {advice!r}"
    for name in expected.get("env_absent", ()):
        yield "advice not taken for a setting", name not in reading.env, name


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path, default=[SAMPLES])
    labels = [
        path for folder in parser.parse_args().folders for path in sorted(folder.rglob("*.expected.json"))
    ]
    if not labels:
        parser.error("no NAME.expected.json in these folders")
    right: Counter[str] = Counter()
    total: Counter[str] = Counter()
    for label in labels:
        report = label.with_name(label.name.replace(".expected.json", ".txt"))
        for figure, holds, read in judge(
            read_report(str(report)), json.loads(label.read_text(encoding="utf-8"))
        ):
            total[figure] += 1
            right[figure] += holds
            if not holds:
                print(f"miss  {report.stem}: {figure}: {read}")
    print(f"{len(labels)} reports, model-labelled")
    for figure, target in TARGETS.items():
        if total[figure]:
            share = right[figure] / total[figure]
            print(f"{figure:<38}{right[figure]:>4}/{total[figure]:<4}{share:>7.1%}  (target {target:.0%})")
    return int(any(right[figure] < target * total[figure] for figure, target in TARGETS.items()))


if __name__ == "__main__":
    sys.exit(main())
