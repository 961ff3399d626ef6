"""What a program can call: each name without an underscore, and each command's options.

Run in a checkout of a release, this prints the file that test_released_names.py holds later code to.
"""

import ast
import dataclasses
import importlib
import inspect
import json
import sys
import textwrap
from pathlib import Path

import typer

_MARKS = {"KEYWORD_ONLY": "*, ", "VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}


def parameters(function):
    """Such as ["a", "b=1", "*, c=..."]. A default is spelt out only where it is a plain value."""

    def default(value):
        if value is inspect.Parameter.empty:
            return ""
        return f"={value!r}" if isinstance(value, str | int | float | tuple | None) else "=..."

    found = inspect.signature(function).parameters.values()
    return [f"{_MARKS.get(each.kind.name, '')}{each.name}{default(each.default)}" for each in found]


def members(kind):
    """A class's methods with their parameters, and its properties, fields and attributes with None."""
    found = {}
    for base in reversed(
        [base for base in kind.__mro__ if base.__module__.startswith(("stackshake", "inside"))]
    ):
        tree = ast.parse(textwrap.dedent(inspect.getsource(base)))
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                found.update({node.attr: None} if ast.unparse(node.value) == "self" else {})
        found.update(dict.fromkeys(vars(base).get("__annotations__", ())))
        for name in vars(base):
            value = getattr(kind, name, None)
            found[name] = parameters(value) if inspect.isfunction(value) or inspect.ismethod(value) else None
    own_start = found.pop("__init__", None) if not kind.__dict__.get("_is_protocol") else None
    called = {"__init__": own_start} if own_start or dataclasses.is_dataclass(kind) else {}
    return called | {name: value for name, value in sorted(found.items()) if not name.startswith("_")}


def defined_in(path):
    for node in ast.parse(path.read_text()).body:
        targets = getattr(node, "targets", None) or [getattr(node, "target", None)]
        names = [
            each.id for target in filter(None, targets) for each in ast.walk(target) if hasattr(each, "id")
        ]
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names = [node.name]
        elif names == ["__all__"]:
            names = ast.literal_eval(node.value)
        yield from (name for name in names if not name.startswith("_"))


def names(root):
    found = {}
    for top, package in ((root / "src", "stackshake"), (root / "probes", "inside")):
        for path in sorted((top / package).rglob("*.py")):
            module = ".".join(path.relative_to(top).with_suffix("").parts).removesuffix(".__init__")
            for name in defined_in(path):
                value = getattr(importlib.import_module(module), name)
                is_class = inspect.isclass(value) and value.__module__.startswith(package)
                is_function = inspect.isfunction(inspect.unwrap(value)) if callable(value) else False
                found[f"{module}:{name}"] = (
                    members(value) if is_class else parameters(value) if is_function else None
                )
    return found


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


if __name__ == "__main__":
    sys.path[:0] = ["src", "probes"]
    from stackshake.cli import COMMANDS

    surface = names(Path()) | {f"stackshake {command}": options(command) for command in COMMANDS}
    print(
        "{\n" + ",\n".join(f"{json.dumps(key)}: {json.dumps(item)}" for key, item in surface.items()) + "\n}"
    )
