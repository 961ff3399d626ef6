"""The versions of a reading that are firm enough to be checked."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

from stackshake.accelerators import implied_by
from stackshake.catalogue import components
from stackshake.catalogue.api_index import BUILT_FOR_TORCH
from stackshake.catalogue.components import COMPONENTS
from stackshake.checking.model import SideName
from stackshake.checking.releases import releases, side_of
from stackshake.reports.model import Reading, Version
from stackshake.results.versions import package_key


@dataclass(frozen=True, kw_only=True)
class Given:
    """What `check` is asked about. With a `server`, `versions` are the trainer's."""

    versions: Mapping[str, str]
    server: Mapping[str, str] | None
    accelerator: str | None
    others: Mapping[SideName, Mapping[str, str]]  # the listed packages that no check is about
    notes: tuple[str, ...]  # on what was left out, or taken for granted


def read_given(stack: str, server: str | None) -> Given:
    """From the command's arguments. A plain list does without the reader of reports, for speed."""
    first, second = _plain_list(stack), None if server is None else _plain_list(server)
    if first and (second or server is None):
        others: dict[SideName, dict[str, str]] = {"trainer": {}, "server": {}} if second else {"stack": {}}
        return Given(versions=first, server=second, accelerator=None, others=others, notes=())
    from stackshake.reports.reading import read_report

    return given_versions(read_report(stack), None if server is None else read_report(server))


def _plain_list(argument: str) -> dict[str, str] | None:
    """The versions of `trl 0.26.0, vllm==0.11.0`, if each is indexed and nothing is left to infer."""
    items = [re.split("==?| ", item) for item in re.split(r"(?<=\d),? ", argument)]
    if any(len(item) != 2 for item in items) or os.path.exists(argument):
        return None
    stated = {name.lower().replace("-", "_"): version for name, version in items}
    indexed = {key: stated[key] for key in COMPONENTS if key in stated and stated[key] in releases(key)}
    return indexed if len(indexed) == len(items) and not implied_by(indexed) else None


def given_versions(reading: Reading, server: Reading | None = None) -> Given:
    """A report that describes two different sides is a pair by itself."""
    notes: list[str] = []
    other = server or reading
    sides, others = [], []
    for each, role in ((reading, "trainer"), (other, "server")):
        listed = each.role_packages.get(role) or each.packages
        built = {name: version for name, version in listed.items() if name in BUILT_FOR_TORCH}
        sides.append(_firm(each.roles.get(role) or each.versions, each, notes) | built)
        others.append(
            {name: version for name, version in listed.items() if package_key(name) not in sides[-1]}
        )
    # Of a side that names no package, such a report only leaves the versions unsaid.
    paired = server or (sides[0] != sides[1] and all(map(_names_a_package, sides)))
    return Given(
        versions=sides[0] if paired else sides[1] | sides[0],
        server=sides[1] if paired else None,
        others={"trainer": others[0], "server": others[1]} if paired else {"stack": others[1] | others[0]},
        accelerator=reading.accelerator or other.accelerator,
        notes=tuple(dict.fromkeys(notes)),
    )


def _names_a_package(versions: Mapping[str, str]) -> bool:
    return any(key in versions for key in components.packages())


def _follows(key: str, firm: Mapping[str, str], accelerator: str | None) -> bool:
    """What an indexed release settles is left to it, so that it moves with that release in a nearest set."""
    core = components.core()
    above = core[: core.index(key)] if key in core else ()
    indexed = any(firm.get(each) in releases(each) for each in above)
    return indexed or key in side_of("stack", firm, accelerator).versions


def _firm(versions: Mapping[str, Version], reading: Reading, notes: list[str]) -> dict[str, str]:
    firm = {
        key: each.value for key, each in versions.items() if each.origin == "stated" and key in COMPONENTS
    }
    for key in (key for key in (*components.core(), *components.add_ons()) if key in versions):
        version = versions[key]
        if version.ambiguous:
            notes.append(f"{key} is taken to be {version.value}; as likely: {', '.join(version.candidates)}")
        elif key not in firm and not _follows(key, firm, reading.accelerator):
            if version.candidates:
                notes.append(f"{key} is left out: it is not stated, and several releases fit")
            else:
                firm[key] = version.value
                notes.append(f"{key} is taken to be {version.value}: {version.evidence}")
    for wanted in reading.loose_packages:
        name = re.match(r"[\w.-]*", wanted)
        if name and (key := package_key(name[0])) in COMPONENTS and key not in firm:
            notes.append(f"{wanted} is left out: it names no one release")
    return firm
