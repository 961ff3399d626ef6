"""Reading why uv found no solution. It exits with 1 for a conflict and for an index that refuses alike."""

import re

from stackshake.errors import Unbuildable

_NAME = r"[a-z0-9][\w.-]*"
_SPEC = r"(?:\[[\w,-]+\])?(?:\{[^}]*\})?((?:[<>=!~]=?[\w.*+!]*\w\*?,?)*)"
_INDEX_FAULT = re.compile(
    r"An index.{0,300}(?:could not be queried|returned a \d{3})|network was disabled", re.S
)


class Conflict(Unbuildable):
    """No solution, told in one sentence, with what a caller needs to try another way."""

    def __init__(self, log: str) -> None:
        flat = " ".join(log.split())
        super().__init__(_sentence(flat), log)
        self.too_new = set(re.findall(rf"`({_NAME})` was filtered by `exclude-newer`", flat))
        self.needed = set(re.findall(rf"depends? on ({_NAME})", flat))
        self.source_only = set(re.findall(rf"Wheels are required for `({_NAME})`", flat))
        self.not_on_index = set(
            re.findall(rf"({_NAME}) was not found in the (?:package registry|provided)", flat)
        )
        # A release that is missing today may be there tomorrow; two pins that clash stay so.
        self.lasting = not self.not_on_index and not re.search(r"there (?:is|are) no versions? of", flat)


def is_conflict(log: str) -> bool:
    return "No solution found" in log and not _INDEX_FAULT.search(log)


def _show(name: str, spec: str) -> str:
    return f"{name} {spec.rstrip(',').removeprefix('==')}".strip()


def _sentence(flat: str) -> str:
    reason = flat.partition("cause: ")[2].partition(" hint:")[0] or flat
    needs = re.findall(rf"({_NAME}){_SPEC} depends? on ({_NAME}|Python){_SPEC}", reason)
    asked = dict(re.findall(rf"(?<!conclude that )you require ({_NAME}){_SPEC}", reason))
    # uv leaves out the version of a package that has only one.
    needs = [(name, version or asked.get(name, ""), needed, spec) for name, version, needed, spec in needs]

    def wanted_by(name: str) -> str:
        return next((f", which {_show(a, b)} needs" for a, b, needed, _ in needs if needed == name), "")

    if found := re.search(rf"({_NAME}) was not found in the", reason):
        return f"no index has {found[1]}{wanted_by(found[1])}"
    if found := re.search(rf"there (?:is|are) no versions? of ({_NAME}){_SPEC}", reason):
        return f"no index has {_show(found[1], found[2])}{wanted_by(found[1])}"
    if found := re.search(
        rf"({_NAME}){_SPEC} ha(?:s|ve) no (?:usable )?wheels( with a matching \w+)?", reason
    ):
        what = {
            " with a matching Python": " for this Python",
            " with a matching platform": " for this platform",
        }
        clause = wanted_by(found[1]) and f"{wanted_by(found[1])},"
        return f"{_show(found[1], found[2])}{clause} has no wheel{what.get(found[3], '')}"
    for name, version, needed, spec in needs:
        if needed == "Python":
            return f"{_show(name, version)} needs Python {spec.rstrip(',')}"
        if asked.get(needed):
            return f"{_show(name, version)} needs {_show(needed, spec)}, not {_show('', asked[needed])}"
    for index, (name, version, needed, spec) in enumerate(needs):
        for other, other_version, same, other_spec in needs[index + 1 :]:
            if same == needed and other != name:
                first = f"{_show(name, version)} needs {_show(needed, spec)}"
                return f"{first}, and {_show(other, other_version)} needs {_show(same, other_spec)}"
    return reason.partition(", we can conclude")[0].removeprefix("Because ")[:300]
