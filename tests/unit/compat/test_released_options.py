"""A command line written against a release keeps working. No options.json is ever edited."""

import importlib
import json
from pathlib import Path

import pytest
import typer

RELEASED = [
    pytest.param(command, old, id=f"{path.parent.name}-{command}")
    for path in sorted(Path(__file__).parent.glob("release-*/options.json"))
    for command, old in json.loads(path.read_text()).items()
]


def options(command):
    """By each spelling of each option, and by each argument's position."""
    app = typer.Typer(add_completion=False)
    app.command()(importlib.import_module(f"stackshake.cli.{command}").command)
    found, position = {}, 0
    for each in typer.main.get_command(app).params:
        position += each.param_type_name == "argument"
        traits = {
            "required": each.required,
            "flag": getattr(each, "is_flag", False),
            "repeats": each.multiple or each.nargs == -1,
            "default": None if each.default is None else str(each.default),
        }
        found.update(
            dict.fromkeys([str(position)] if each.param_type_name == "argument" else each.opts, traits)
        )
    return found


@pytest.mark.parametrize(("command", "old"), RELEASED)
def test_every_released_option_means_what_it_meant(command, old):
    new = options(command)
    assert [name for name, traits in new.items() if traits["required"] and name not in old] == []
    for name, traits in old.items():
        assert (new[name]["flag"], new[name]["default"]) == (traits["flag"], traits["default"]), name
        assert traits["required"] or not new[name]["required"], name
        assert new[name]["repeats"] or not traits["repeats"], name
