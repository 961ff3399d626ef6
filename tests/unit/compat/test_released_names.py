"""A program written against a release keeps working. surface.json is never edited."""

import importlib
import json
from pathlib import Path
from unittest import mock

import pytest

from stackshake.util.resources import PROBES
from unit.compat import surface

RELEASED = json.loads((Path(__file__).parent / "release-1/surface.json").read_text())


def breaks(old, new):
    """Why a call that fitted the parameters `old` may not fit `new`."""
    by_name = {each.removeprefix("*, ").partition("=")[0]: each for each in new}
    for place, parameter in enumerate(old):
        name, equals, default = parameter.removeprefix("*, ").partition("=")
        now = by_name.pop(name, None)
        if now is None:
            yield f"{name} is gone"
        elif not parameter.startswith("*") and (now.startswith("*") or new.index(now) != place):
            yield f"{name} has moved"
        elif equals and now.partition("=")[2] != default:
            yield f"{name} has another default"
    yield from (f"{name} is required" for name, each in by_name.items() if "=" not in each and name[0] != "*")


@pytest.mark.parametrize(
    ("new", "fault"),
    [
        (["a", "b=1", "c=2"], None),
        (["a"], "b is gone"),
        (["a", "c=2", "b=1"], "b has moved"),
        (["a", "*, b=1"], "b has moved"),
        (["a", "b=2"], "b has another default"),
        (["a", "b=1", "*, c"], "c is required"),
    ],
)
def test_what_counts_as_a_break(new, fault):
    assert next(breaks(["a", "b=1"], new), None) == fault


def test_every_released_name_takes_the_calls_that_it_took(monkeypatch):
    monkeypatch.syspath_prepend(PROBES)
    faults = []
    for place, old in RELEASED.items():
        module, is_name, name = place.partition(":")
        if not is_name:
            continue
        try:
            value = getattr(importlib.import_module(module), name)
        except (ImportError, AttributeError) as error:
            faults.append(f"{place}: {error}")
            continue
        if isinstance(old, list):
            faults += (f"{place}: {fault}" for fault in breaks(old, surface.parameters(value)))
        members = surface.members(value) if isinstance(old, dict) else {}
        for member, parameters in old.items() if isinstance(old, dict) else ():
            if member not in members or (parameters is None) != (members[member] is None):
                faults.append(f"{place}.{member} is gone")
            elif parameters:
                faults += (f"{place}.{member}: {fault}" for fault in breaks(parameters, members[member]))
    assert faults == []


@pytest.mark.parametrize("command", [key.split()[1] for key in RELEASED if key.startswith("stackshake ")])
def test_every_released_option_means_what_it_meant(command):
    old, new = RELEASED[f"stackshake {command}"], surface.options(command)
    assert {name: new.get(name) for name in old} == old
    assert [name for name, traits in new.items() if traits["required"] and name not in old] == []


def test_a_moved_name_can_be_patched_and_restored():
    from stackshake.accelerators import pool

    before = pool.SETTLING
    importlib.import_module("stackshake.probing.cards")
    with mock.patch("stackshake.probing.cards.SETTLING", 0):
        assert pool.SETTLING == 0
    assert pool.SETTLING == before != 0
