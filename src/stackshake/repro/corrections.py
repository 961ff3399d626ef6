"""`--set KEY=VALUE`: the caller's corrections to a reading."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from packaging.version import Version as Parsed

from stackshake.catalogue.components import COMPONENTS
from stackshake.catalogue.release_index import pinned
from stackshake.errors import InputError
from stackshake.matrix import values
from stackshake.reports.model import SIDES, Reading, Version
from stackshake.util.redact import redact_env
from stackshake.util.text import did_you_mean
from stackshake.util.versions import numbers

BY_HAND = "given with --set"
_MACHINE = {"accelerator": values.accelerator, "arch": values.arch, "chip": values.chip}
_VARIABLE = re.compile(r"[A-Z][A-Z0-9]*(_[A-Z0-9]+)+")


def is_correction(setting: str) -> bool:
    """Whether this KEY=VALUE is about the report, and so no setting of a runtime."""
    name = setting.partition("=")[0].strip()
    return (
        "." in name
        or name.lower().replace("-", "_") in (*COMPONENTS, *_MACHINE)
        or bool(_VARIABLE.fullmatch(name))
    )


def corrected(reading: Reading, corrections: Sequence[str]) -> Reading:
    for correction in corrections:
        name, equals, value = (part.strip() for part in correction.partition("="))
        try:
            if not equals:
                raise ValueError("write KEY=VALUE, as in torch=2.8.0; KEY= takes a reading back")
            reading = _apply(reading, name, value.removeprefix("="))
        except ValueError as error:
            raise InputError(f"--set {name[:80]!r}: {error}") from None
    return reading


def _apply(reading: Reading, name: str, value: str) -> Reading:
    scope, _, rest = name.partition(".")
    if scope not in (*SIDES, "worked", "packages"):
        scope, rest = "", name
    key = rest.lower().replace("-", "_")
    if scope in SIDES and not reading.roles:
        reading = _two_sided(reading)
    sides = [side for side in reading.roles if scope in ("", side)]

    if scope == "packages" and key not in COMPONENTS:
        package = values.package_name(values.requirement(rest))
        value = value and str(Parsed(value))
        return replace(
            reading,
            packages=_put(reading.packages, package, value),
            role_packages={side: _put(own, package, value) for side, own in reading.role_packages.items()},
        )
    if key in _MACHINE and not scope:
        return replace(reading, **{key: _MACHINE[key](value) if value else None})  # type: ignore[arg-type]
    if key in COMPONENTS:
        value = value and values.version(key, value)
        if scope == "worked":
            return replace(reading, worked=_put(reading.worked, key, value))
        sides = list(reading.roles) if scope == "packages" else sides
        roles = {side: _with_version(reading.roles[side] or reading.versions, key, value) for side in sides}
        versions = reading.versions if scope in SIDES else _with_version(reading.versions, key, value)
        return replace(reading, versions=versions, roles={**reading.roles, **roles})
    if scope != "worked" and _VARIABLE.fullmatch(rest):
        if redact_env({rest: values.env_value(value)})[rest] != value:
            raise ValueError("that looks like a credential, and the folder is meant to be shared")
        role_env = {side: _put(reading.role_env.get(side, {}), rest, value) for side in sides}
        env = reading.env if scope else _put(reading.env, rest, value)
        return replace(reading, env=env, role_env={**reading.role_env, **role_env})
    raise ValueError(f"no such key{did_you_mean(key, (*COMPONENTS, *_MACHINE))}")


def _two_sided(reading: Reading) -> Reading:
    return replace(
        reading,
        roles=dict.fromkeys(SIDES, reading.versions),
        role_env=dict.fromkeys(SIDES, reading.env),
        role_packages=dict.fromkeys(SIDES, reading.packages),
    )


def _put(mapping: Mapping[str, str], key: str, value: str) -> dict[str, str]:
    return {**mapping, key: value} if value else {name: old for name, old in mapping.items() if name != key}


def _with_version(versions: Mapping[str, Version], key: str, value: str) -> dict[str, Version]:
    """The versions with one changed, less the guesses that rested on its old value."""

    def holds(name: str, version: Version) -> bool:
        if version.origin == "stated" or not value:
            return True
        pin = numbers(pinned(name, version.value, key) or "")
        return name not in COMPONENTS[key].brings and pin[: len(numbers(value))] in ((), numbers(value))

    kept = {name: version for name, version in versions.items() if name != key and holds(name, version)}
    if COMPONENTS[key].replaceable:  # it is forced over torch's pin, so it says nothing of torch
        kept = {name: version for name, version in versions.items() if name != key}
    return kept | ({key: Version(value=value, origin="stated", evidence=BY_HAND)} if value else {})
