"""A stack's build folder: a Dockerfile that stands alone, and its lock."""

import re
import traceback
from dataclasses import replace
from functools import cache
from pathlib import Path

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from stackshake.accelerators import ACCELERATORS
from stackshake.catalogue.variables import may_be_secret
from stackshake.dockerfiles import names
from stackshake.dockerfiles.layers import layers_of
from stackshake.errors import InputError
from stackshake.locking.lockfile import Lock
from stackshake.matrix.model import Stack
from stackshake.util import resources
from stackshake.util.files import write_atomic

# The installer inside images. It changes apart from the resolver, as a change here rebuilds every image.
UV_IN_IMAGES = "0.13.15"


def render(stack: Stack, lock: Lock, base: str | None = None, python: str = "python3") -> dict[str, str]:
    """The folder's files by name. `python` is the base's interpreter."""
    if not re.fullmatch(r"[\w/][\w./+@-]*", python, re.ASCII):
        raise InputError(
            f"{stack.id}: the path of the base's Python, {python!r}, cannot stand in a Dockerfile"
        )
    secret_names = [name for name, value in stack.env.items() if may_be_secret(name, value)]
    env = {name: value for name, value in stack.env.items() if name not in secret_names}
    variables = {
        # A user's template may write the stack's variables anywhere.
        "stack": replace(stack, env=env),
        "lock": lock,
        "layers": layers_of(stack, lock),
        "base": base or names.usual_base(stack, lock),
        "usual_base": names.usual_base(stack, lock),
        "bootstrapped_base": names.bootstrapped_base(lock.target.python),
        "label": names.LABEL,
        "python": python,
        "uv": UV_IN_IMAGES,
        "env": env,
        "secret_names": secret_names,
    }
    templates = _templates(stack.template and stack.template.parent)
    name = f"./{stack.template.name}" if stack.template else ACCELERATORS[stack.accelerator].template
    try:
        dockerfile = templates.get_template(name).render(variables)
    except jinja2.TemplateSyntaxError as error:
        raise InputError(f"{error.filename}, line {error.lineno}: {error.message}") from None
    except jinja2.TemplateNotFound as error:
        known = ", ".join(accelerator.template for accelerator in ACCELERATORS.values())
        raise InputError(f"{stack.template}: no template {error.name!r}; extend one of {known}") from None
    except Exception as error:
        if not stack.template:
            raise
        # A template is a program of the user's, and jinja puts its lines into the traceback.
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if Path(frame.filename) == stack.template]
        raise InputError(f"{stack.template}{''.join(lines[-1:])}: {error}") from None
    return {
        "Dockerfile": dockerfile,
        "install-pinned": templates.get_template("install-pinned.j2").render(variables),
        "lock.txt": lock.text(),
    }


def direct_files(lock: Lock, downloads: Path) -> dict[str, bytes]:
    """The rest of a build folder: the packages that no index has, from where they were downloaded to."""
    return {
        f"files/{pin.filename}": (downloads / pin.filename).read_bytes() for pin in lock.pins if pin.origin
    }


def write_folder(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        write_atomic(folder / name, text)


def _quoted(value: str) -> str:
    """As one word of an ENV instruction, with no variable expanded."""
    return '"' + re.sub(r'[\\"$]', r"\\\g<0>", value) + '"'


@cache
def _templates(own_folder: Path | None) -> jinja2.Environment:
    """A name that starts with ./ is the user's own, so theirs may be named like the one that it extends."""
    loaders: list[jinja2.BaseLoader] = [jinja2.FileSystemLoader(resources.IMAGES)]
    if own_folder:
        own = jinja2.FileSystemLoader(own_folder, encoding="utf-8-sig")
        loaders = [jinja2.PrefixLoader({".": own}), *loaders, own]
    environment = SandboxedEnvironment(
        loader=jinja2.ChoiceLoader(loaders),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["quoted"] = _quoted
    return environment
