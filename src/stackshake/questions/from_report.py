"""The question that a bug report asks: the versions that it states firmly enough to be checked."""

import re
from collections.abc import Mapping
from dataclasses import replace

from stackshake.catalogue import components
from stackshake.catalogue.components import COMPONENTS
from stackshake.checking.question import Question, Setup
from stackshake.checking.releases import parsed, releases, side_of
from stackshake.questions.typed import not_understood, read_typed
from stackshake.reports.model import Reading, Version
from stackshake.results.versions import package_key


def question_of(reading: Reading) -> Question:
    """A report that describes two different sides is a pair by itself."""
    trainer, server = setup_of(reading, "trainer"), setup_of(reading, "server")
    # Of a side that names no package, a report only leaves the versions unsaid.
    if _components(trainer) != _components(server) and _names_a_package(trainer) and _names_a_package(server):
        return Question(setup=trainer, server=server)
    notes = tuple(dict.fromkeys((*trainer.notes, *server.notes)))
    return Question(setup=replace(trainer, stated={**server.stated, **trainer.stated}, notes=notes))


def setup_of(reading: Reading, role: str) -> Setup:
    """One side of a report, which is all of it where the report has no sides."""
    listed = reading.role_packages.get(role) or reading.packages
    stated, notes = _stated_versions(reading.roles.get(role) or reading.versions, reading.accelerator)
    packages = {package_key(name): version for name, version in listed.items() if parsed(version)}
    stated = packages | stated
    loose = read_typed(" ".join(re.split(r"\s*;", wanted)[0] for wanted in reading.loose_packages))
    ranges = {key: allowed for key, allowed in loose.ranges.items() if key not in stated}
    unread = [
        not_understood("", f"{name} is given as a URL, a path or an editable install", package_key(name))
        for name in reading.skipped_packages
        if package_key(name) not in stated
    ]
    unread += [
        not_understood(version, f"it is not clear which package has the version {version}")
        for version in reading.unplaced_versions
    ]
    return Setup(
        stated=stated,
        ranges=ranges,
        is_whole=reading.full_freeze,
        accelerator=reading.accelerator,
        arch=reading.arch or "x86_64",
        not_understood=tuple(unread),
        notes=tuple(notes),
    )


def _components(setup: Setup) -> dict[str, str]:
    return {key: version for key, version in setup.stated.items() if key in COMPONENTS}


def _names_a_package(setup: Setup) -> bool:
    return any(key in setup.stated for key in components.packages())


def _stated_versions(
    versions: Mapping[str, Version], accelerator: str | None
) -> tuple[dict[str, str], list[str]]:
    """The stated versions and those that can only be one, with a note on each guess."""
    stated = {
        key: version.value
        for key, version in versions.items()
        if version.origin == "stated" and key in COMPONENTS
    }
    notes = []
    for key in (*components.core(), *components.add_ons()):
        if not (version := versions.get(key)):
            continue
        if version.ambiguous:
            notes.append(f"{key} is taken to be {version.value}; as likely: {', '.join(version.candidates)}")
        elif key in stated or _follows(key, stated, accelerator):
            continue
        elif version.candidates:
            notes.append(f"{key} is left out: it is not stated, and several releases fit")
        else:
            stated[key] = version.value
            notes.append(f"{key} is taken to be {version.value}: {version.evidence}")
    return stated, notes


def _follows(key: str, stated: Mapping[str, str], accelerator: str | None) -> bool:
    """Whether an indexed release settles this version, which then moves with it in a nearest set."""
    core = components.core()
    above = core[: core.index(key)] if key in core else ()
    indexed = any(stated.get(other) in releases(other) for other in above)
    return indexed or key in side_of("stack", stated, accelerator).versions
