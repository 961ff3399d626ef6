"""One `pip install` or `uv pip install` in a Dockerfile, and the options that installers share."""

import fnmatch
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from stackshake.inputs import pip_files
from stackshake.inputs.arguments import CommandLine
from stackshake.inputs.collector import Collector, Parts
from stackshake.inputs.image_state import Checkout, ImageState, Written
from stackshake.inputs.lock_files import add_pylock
from stackshake.inputs.model import PUBLIC_INDEX, Index, RequirementLine, TorchBuild, build_of_index
from stackshake.inputs.places import Excerpt, Place, SourceFile
from stackshake.inputs.pyproject import add_projects, add_pyproject
from stackshake.inputs.shell import is_unknown
from stackshake.inputs.toml_text import Toml
from stackshake.util.redact import redact
from stackshake.util.text import line as one_line

LONG_NAMES = pip_files.LONG_NAMES | {
    "-U": "--upgrade",
    "-I": "--force-reinstall",
    "-P": "--upgrade-package",
    "-p": "--python",
    "-t": "--target",
    "-b": "--build-constraint",
    "-E": "--extra",
    "--extras": "--extra",
    "--requirements": "--requirement",
    "--constraints": "--constraint",
    "--overrides": "--override",
    "--ignore-installed": "--force-reinstall",
    "--reinstall": "--force-reinstall",
    "--no-dependencies": "--no-deps",
    "--default-index": "--index-url",
    "--index": "--extra-index-url",
}
WITH_VALUE = pip_files.WITH_VALUE | frozenset(
    """
    --abi --allow-insecure-host --build-constraint --build-constraints --cache-dir --cert --client-cert
    --color --config-file --config-setting --config-settings-package --default-timeout --directory
    --env-file --exclude-newer --exclude-newer-package --excludes --exists-action --extra --fork-strategy
    --group --implementation --index-strategy --keyring-provider --link-mode --log --no-binary-package
    --no-build-isolation-package --no-build-package --no-extra --no-group --no-install-package --only
    --only-group --override --package --platform --prefix --prerelease --progress-bar --project --prompt
    --proxy --python --python-platform --python-preference --python-version --refresh-package
    --reinstall-package --report --resolution --resume-retries --retries --root --root-user-action --src
    --target --timeout --torch-backend --upgrade-package --upgrade-strategy --use-deprecated --with
    --without
    """.split()  # noqa: SIM905
)
_PIP_VARIABLES = ("index-url", "extra-index-url", "find-links", "constraint", "only-binary", "no-binary")
_UV_VARIABLES = (*_PIP_VARIABLES, "default-index", "index", "override", "torch-backend", "index-strategy")


class PipInstall:
    """Reads an install at `place`. `state` is the image as the command finds it."""

    def __init__(self, source: SourceFile, place: Place, state: ImageState) -> None:
        self._source, self._place, self._state = source, place, state

    def apply(self, found: Collector, given: CommandLine, tool: str) -> None:
        arguments = CommandLine([*self._settings(tool), *given.options], given.operands)
        later = found.another()
        for option, value in arguments.options:
            into = {
                "--requirement": later.requirements,
                "--constraint": later.constraints,
                "--override": later.overrides,
            }
            if option in into:
                self._add_file(later, value.text, into[option], arguments)
            elif option == "--editable":
                self._add_operand(later, value, is_editable=True)
        for operand in arguments.operands:
            self._add_operand(later, operand)
        if arguments.has("--group") and not arguments.has("--requirement"):
            self._add_file(later, "pyproject.toml", later.requirements, arguments)
        add_projects(later)
        usable = [(name, value) for name, value in arguments.options if _is_usable(name, value.text)]
        with pip_files.reading(self._place, "install"):
            pip_files.add_options(later, CommandLine(usable), later.folder, self._place)
        if arguments.has("--no-index") and not all(line.exact for line in later.requirements):
            later.cannot_read(
                "command", self._place, "the versions are those of a folder that is not at hand"
            )
        self._tie_to_indexes(later, arguments, tool)
        later.prereleases |= arguments.last("--prerelease") == "allow"
        if arguments.has("--no-build"):
            later.only_binary.append(":all:")
        upgraded = set(package_names(arguments.values("--upgrade-package")))
        found.forget(upgraded & {line.name for line in later.requirements})
        found.install_over(later, arguments.has("--upgrade", "--force-reinstall"), arguments.has("--no-deps"))

    def _settings(self, tool: str) -> list[tuple[str, Excerpt]]:
        """The options that the tool's variables, or `pip config`, give to every install."""
        options = []
        for name in _PIP_VARIABLES if tool == "PIP" else _UV_VARIABLES:
            value = self._state.value(f"{tool}_{name.upper().replace('-', '_')}")
            if tool == "PIP":
                value = value or self._state.pip_settings.get(name, "")
            option = LONG_NAMES.get(f"--{name}", f"--{name}")
            options += [(option, Excerpt.foreign(word)) for word in value.split()]
        return options

    def _tie_to_indexes(self, later: Collector, arguments: CommandLine, tool: str) -> None:
        """An index of one command serves that command alone."""
        indexes, build = later.indexes, later.build
        if tool == "UV":
            indexes = replace(indexes, strategy=arguments.last("--index-strategy") or "first-index")
            if build and indexes.strategy == "first-index" and any(map(build_of_index, indexes.extra)):
                build = replace(build, is_binding=True)
        if re.fullmatch(r"cpu|cu\d+|rocm[\d.]+|xpu", backend := arguments.last("--torch-backend")):
            build = TorchBuild(name=backend, place=self._place)
        default = indexes.default or ""
        if (
            default
            and not indexes.extra
            and not PUBLIC_INDEX.fullmatch(default)
            and not build_of_index(default)
        ):
            later.requirements = [
                replace(line, index=line.index or Index(url=default)) for line in later.requirements
            ]
            indexes = indexes.with_explicit(default)
        extra = tuple(url for url in (*indexes.extra, default if indexes.extra else "") if url)
        extra = tuple(url for url in extra if not PUBLIC_INDEX.fullmatch(url))
        later.indexes, later.build = replace(indexes, default=None, extra=extra, no_index=False), None
        if build:
            later.set_build(build)

    def _add_file(
        self, later: Collector, name: str, into: list[RequirementLine], arguments: CommandLine
    ) -> None:
        content = None if is_unknown(name) or "://" in name else self._state.content_of(name)
        if isinstance(content, Written) and content.text:
            pip_files.add_requirements(later, content.source, into, content.text)
        elif not isinstance(content, Path) or not content.is_file():
            why = "is changed during the build" if isinstance(content, Written) else "is not at hand"
            later.cannot_read("include", self._place, f"{shown_path(name)} {why}")
        elif content.name == "pyproject.toml":
            parts = replace(uv_parts(arguments, self._state), default_groups=False)
            add_pyproject(later, Toml(later.open(content)), parts)
        elif content.suffix == ".toml":
            add_pylock(later, Toml(later.open(content), locate=False), Parts())
        else:
            pip_files.add_requirements_file(later, content, into, self._place)

    def _add_operand(self, later: Collector, word: Excerpt, is_editable: bool = False) -> None:
        text = word.text
        written = word if word.start is not None else Excerpt.at(text, self._source.offset(self._place.line))
        place = self._source.place(written.start or 0)
        if is_unknown(text) and "://" not in text:
            variable = re.search(r"\$\{(\w+)\}", text)
            cause = (
                f"the variable {variable[1]}, which has no value" if variable else "the output of a command"
            )
            name = _likely_name(text)
            later.cannot_read("variable", place, f"{name or 'what it installs'} depends on {cause}", name)
            return
        if is_unknown(text.rpartition("/")[2]) and not text.startswith("git+") and " git+" not in text:
            name = _likely_name(text)
            later.cannot_read(
                "variable", place, f"{name or 'a URL'} depends on a variable that has no value", name
            )
            return
        path, _, extras = text.removeprefix("file://").partition("[")
        looks_like_path = "@" not in path and ("/" in path or path.startswith("."))
        is_path = "://" not in path and (is_editable or looks_like_path or pip_files.ARCHIVE.search(path))
        with pip_files.reading(place, text):
            if is_path:
                self._add_path(later, written, path, f"[{extras}" if extras else "")
            else:
                pip_files.add_requirement(later, self._source, written, later.requirements)

    def _add_path(self, later: Collector, word: Excerpt, path: str, extras: str) -> None:
        place, content = self._source.place(word.start or 0), self._state.content_of(path)
        folder, _, filename = path.rpartition("/")
        holder = self._state.content_of(folder or ".")
        if "*" in filename and isinstance(holder, Path) and holder.is_dir():
            matches = fnmatch.filter(sorted(os.listdir(holder)), filename)
            for match in matches:
                pip_files.add_location(
                    later, self._source, place, "", str(holder / match), later.requirements
                )
            if matches:
                return
        if isinstance(content, Checkout):
            url = f"git+{content.url}" + (f"@{content.revision}" if content.revision else "")
            later.add_direct(RequirementLine(name="", url=url, place=place), later.requirements)
        elif isinstance(content, Path):
            pip_files.add_location(later, self._source, place, "", f"{content}{extras}", later.requirements)
        elif filename.endswith(".whl") and "*" not in filename:
            # It was downloaded or built, and its name says which release it is.
            wheel = RequirementLine(name="", path=Path(filename))
            later.requirements.append(
                RequirementLine(
                    name=_likely_name(filename), specifier=f"=={wheel.wheel_version}", place=place
                )
            )
        else:
            name = _likely_name(self._state.absolute(path))
            later.cannot_read(
                "location", place, f"what {shown_path(self._state.absolute(path))} holds is not at hand", name
            )


def _is_usable(option: str, value: str) -> bool:
    """Whether an option means anything outside the image. A folder of wheels in it does not."""
    if is_unknown(value):
        return False
    return "://" in value or option not in ("--find-links", "--index-url", "--extra-index-url")


def uv_parts(arguments: CommandLine, state: ImageState) -> Parts:
    without = arguments.values("--no-group", "--no-extra")
    if arguments.has("--no-dev") or state.value("UV_NO_DEV") in ("1", "true"):
        without.append("dev")
    return Parts(
        extras=package_names(arguments.values("--extra")),
        groups=package_names(arguments.values("--group", "--only-group")),
        all_extras=arguments.has("--all-extras"),
        all_groups=arguments.has("--all-groups"),
        default_groups=not arguments.has("--no-default-groups", "--only-group"),
        without=package_names(without),
        members=("*",) if arguments.has("--all-packages") else package_names(arguments.values("--package")),
    )


def package_names(values: Sequence[str]) -> tuple[str, ...]:
    words = [word for value in values for word in re.split(r"[\s,]+", value) if word]
    return tuple(canonicalize_name(re.split(r"[=<>~\[]", word)[0]) for word in words)


def _likely_name(text: str) -> str:
    """The package that a requirement, or the last part of a path, begins with."""
    last = text.rpartition("/")[2]
    name = re.match(r"[A-Za-z][\w.-]*?(?=-[\d$*]|[\[=<>~!@ *]|$)", last)
    return canonicalize_name(name[0]) if name else ""


def shown_path(name: str) -> str:
    return "a file at a URL" if "://" in name else one_line(redact(name), 100)
