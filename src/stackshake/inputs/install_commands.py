"""The commands of pip, uv, Poetry and conda in a Dockerfile, as changes to an environment."""

import fnmatch
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from stackshake.errors import InputError
from stackshake.inputs import pip_files
from stackshake.inputs.arguments import CommandLine, split_arguments
from stackshake.inputs.collector import Collector, Parts, names_in, stack_packages
from stackshake.inputs.conda_files import add_conda_environment, add_conda_packages, parse_conda_package
from stackshake.inputs.image_state import Checkout, ImageState, InstallStep, Written
from stackshake.inputs.lock_files import add_poetry_lock, add_pylock
from stackshake.inputs.model import PUBLIC_INDEX, Index, RequirementLine, TorchBuild, build_of_index
from stackshake.inputs.places import Excerpt, SourceFile
from stackshake.inputs.pyproject import add_projects, add_pyproject
from stackshake.inputs.shell import is_unknown
from stackshake.inputs.toml_text import Toml
from stackshake.inputs.uv_lock import add_uv_lock
from stackshake.util.redact import redact
from stackshake.util.text import line as one_line

_LONG_NAMES = pip_files.LONG_NAMES | {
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
_WITH_VALUE = pip_files.WITH_VALUE | frozenset(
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
_CONDA_NAMES = {"-n": "--name", "-p": "--prefix", "-c": "--channel", "-f": "--file", "-r": "--root-prefix"}
_CONDA_WITH_VALUE = (*_CONDA_NAMES.values(), "--solver", "--cwd")
_OTHER_INSTALLERS = ("pdm", "pipenv", "pixi", "rye", "hatch", "xargs")
_ONLY_TEXT = ("echo", "printf", "sed", "grep", "apt", "apt-get")
_PIP_INSTALL = re.compile(r"\bpip3?\W+install\b")
_PIP_VARIABLES = ("index-url", "extra-index-url", "find-links", "constraint", "only-binary", "no-binary")
_UV_VARIABLES = (*_PIP_VARIABLES, "default-index", "index", "override", "torch-backend", "index-strategy")


class InstallCommands:
    """Reads one command of a RUN. `state` is the image as that command finds it."""

    def __init__(self, source: SourceFile, words: Sequence[Excerpt], state: ImageState) -> None:
        self._source, self._words, self._state = source, list(words), state
        self._place = source.place(next((word.start for word in words if word.start is not None), 0))
        self.changes: list[InstallStep] = []
        self.created: list[str] = []  # environments
        self.targets: list[str] = []  # folders that packages are put in, and that are no environment
        self.inner: list[Excerpt] = []  # the command that it runs, as `uv run` and `conda run` do
        self.inner_environment = ""

    def read(self) -> None:
        program, rest = self._words[0].text, self._words[1:]
        name = program.rpartition("/")[2]
        environment = (
            self._state.environment_at(program) if "/" in program else self._state.active_environment()
        )
        # A variable that names the interpreter is followed by -m.
        if re.fullmatch(r"(python|pip)[\d.]*", name) or (is_unknown(name) and rest and rest[0].text == "-m"):
            self._add_python(environment, name)
        if name.startswith("python") or is_unknown(name):
            texts = [word.text for word in rest]
            if "-m" in texts[:3] and len(texts) > texts.index("-m") + 1:
                name, rest = texts[texts.index("-m") + 1], rest[texts.index("-m") + 2 :]
            elif texts[:1] == ["setup.py"] and {"install", "develop"} & set(texts):
                name, rest = "pip", [Excerpt.foreign("install"), Excerpt.at(".", rest[0].start or 0)]
            elif is_unknown(name) and "install" in texts[:2]:
                self.cannot_follow("its installer is named by a variable that has no value")
        with pip_files.reading(self._place, name):
            if re.fullmatch(r"pip[\d.]*", name):
                self._pip(split_arguments(rest, _WITH_VALUE, _LONG_NAMES), environment, "PIP")
            elif name in ("venv", "virtualenv"):
                self._venv(split_arguments(rest, _WITH_VALUE, _LONG_NAMES), program)
            elif name == "uv":
                self._uv(rest)
            elif name == "poetry":
                self._poetry(split_arguments(rest, _WITH_VALUE, _LONG_NAMES), environment)
            elif name in ("conda", "mamba", "micromamba"):
                self._conda(rest)
            elif name == "pip-sync" or (
                name in _OTHER_INSTALLERS and _has_word(rest, "install", "sync", "add")
            ):
                self.cannot_follow(f"what {name} installs is not followed")
            elif name == "pipx":
                self._tool_install(rest)
            elif name not in _ONLY_TEXT and _PIP_INSTALL.search(" ".join(word.text for word in rest)):
                self.cannot_follow(f"pip is run through {one_line(name, 40)}, which is not followed")

    def cannot_follow(self, reason: str) -> None:
        self._change(
            self._state.active_environment(), lambda found: found.cannot_read("command", self._place, reason)
        )

    def _change(self, environment: str, apply: Callable[[Collector], None]) -> None:
        self.changes.append(InstallStep(environment=environment, apply=apply))

    def _add_python(self, environment: str, interpreter: str) -> None:
        """Note the Python of `python3.12`, `3.12` or `/usr/bin/python3.12`."""
        if version := re.search(r"(?:^|python|pip|[@-])(3\.\d+)[\d.]*$", interpreter):
            self._change(environment, lambda found: setattr(found, "python_pin", version[1]))

    def _venv(self, arguments: CommandLine, interpreter: str = "") -> None:
        folder = self._state.absolute(arguments.operands[0].text if arguments.operands else ".venv")
        self.created.append(folder)
        self._add_python(folder, arguments.last("--python") or interpreter or self._state.value("UV_PYTHON"))

    def _uv(self, words: list[Excerpt]) -> None:
        leading = split_arguments(words, _WITH_VALUE, _LONG_NAMES, until_operand=True)
        command = leading.operands[0].text if leading.operands else ""
        arguments = split_arguments(
            leading.operands[1:], _WITH_VALUE, _LONG_NAMES, until_operand=command == "run"
        )
        arguments.options += leading.options
        state = self._state
        if command == "venv":
            self._venv(arguments)
        elif command == "tool":
            self._tool_install(arguments.operands)
        elif command == "pip":
            environment = (
                state.environment_at(state.value("VIRTUAL_ENV") or ".venv") or state.active_environment()
            )
            if arguments.has("--system") or state.value("UV_SYSTEM_PYTHON") in ("1", "true"):
                environment = state.active_environment()
            self._pip(arguments, environment, "UV")
        elif command in ("sync", "run", "add"):
            folder = arguments.last("--project", "--directory") or "."
            has_project = any(state.content_of(f"{folder}/{name}") for name in ("uv.lock", "pyproject.toml"))
            environment = state.absolute(state.value("UV_PROJECT_ENVIRONMENT") or f"{folder}/.venv")
            if arguments.has("--active"):
                environment = state.value("VIRTUAL_ENV")
            elif environment in ("/usr", "/usr/local", "/opt/conda"):
                environment = ""
            if not arguments.has("--no-sync", "--no-project") and (has_project or command != "run"):
                if environment:
                    self.created.append(environment)
                is_exact = command == "sync" and not arguments.has("--inexact")
                self._sync(environment, folder, "uv.lock", _uv_parts(arguments, state), is_exact, arguments)
                self._add_python(environment, arguments.last("--python") or state.value("UV_PYTHON"))
            if command == "add":
                self._change(environment, lambda found: self._install(found, arguments, "UV"))
            elif command == "run":
                self.inner, self.inner_environment = arguments.operands, environment

    def _tool_install(self, words: list[Excerpt]) -> None:
        if names := stack_packages() & names_in(word.text for word in words):
            self.cannot_follow(f"{min(names)} is installed as a tool, into an environment of its own")

    def _poetry(self, arguments: CommandLine, environment: str) -> None:
        command = arguments.operands[0].text if arguments.operands else ""
        if command in ("install", "sync"):
            only = _names(arguments.values("--only"))
            parts = Parts(
                extras=_names(arguments.values("--extra")),
                groups=tuple(name for name in (*_names(arguments.values("--with")), *only) if name != "main"),
                all_extras=arguments.has("--all-extras"),
                all_groups=arguments.has("--all-groups"),
                default_groups=not only,
                without=_names([*arguments.values("--without"), "dev" if arguments.has("--no-dev") else ""]),
            )
            self._sync(environment, ".", "poetry.lock", parts, False, arguments)
        elif command == "add" or (command == "run" and _has_word(self._words, "install")):
            self.cannot_follow(f"`poetry {command}` is not followed")

    def _sync(
        self,
        environment: str,
        folder: str,
        lock_name: str,
        parts: Parts,
        is_exact: bool,
        arguments: CommandLine,
    ) -> None:
        lock, project = (self._state.content_of(f"{folder}/{name}") for name in (lock_name, "pyproject.toml"))
        skipped = _names(arguments.values("--no-install-package"))

        def apply(found: Collector) -> None:
            later = found.another()
            if any(map(is_unknown, (*parts.extras, *parts.groups))):
                found.cannot_read(
                    "variable", self._place, "an extra or group is named by a variable that has no value"
                )
                return
            if isinstance(lock, Path):
                later.folder = lock.parent
                add_lock = add_uv_lock if lock_name == "uv.lock" else add_poetry_lock
                add_lock(later, Toml(later.open(lock), locate=False), parts)
            elif isinstance(project, Path):
                later.folder = project.parent
                add_pyproject(later, Toml(later.open(project)), parts)
                add_projects(later)
            else:
                found.cannot_read("command", self._place, "the project that it installs is not at hand")
                return
            later.forget(skipped)
            if is_exact:
                found.forget_all()
            found.install_over(later)

        self._change(environment, apply)

    def _pip(self, arguments: CommandLine, environment: str, tool: str) -> None:
        command = arguments.operands.pop(0).text if arguments.operands else ""
        if interpreter := arguments.last("--python"):
            environment = self._state.environment_at(interpreter) if "/" in interpreter else environment
            self._add_python(environment, interpreter)
        for folder in arguments.values("--target", "--prefix", "--root"):
            self.targets.append(self._state.absolute(folder))
        if command == "sync":
            arguments.options += [("--requirement", operand) for operand in arguments.operands]
            arguments.operands.clear()
            self._change(environment, Collector.forget_all)
        if command in ("install", "sync") and not arguments.has("--dry-run", "--help"):
            self._change(environment, lambda found: self._install(found, arguments, tool))
        elif command == "uninstall":
            names = _names([operand.text for operand in arguments.operands])
            self._change(environment, lambda found: found.uninstall(names))

    def _install(self, found: Collector, given: CommandLine, tool: str) -> None:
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
                self._add_operand(later, value, arguments)
        for operand in arguments.operands:
            self._add_operand(later, operand, arguments)
        if arguments.has("--group") and not arguments.has("--requirement"):
            self._add_file(later, "pyproject.toml", later.requirements, arguments)
        add_projects(later)
        is_local = [name == "--find-links" and "://" not in value.text for name, value in arguments.options]
        known = [
            (name, value)
            for (name, value), local in zip(arguments.options, is_local, strict=True)
            if not local
            and not is_unknown(value.text)
            and (not name.endswith("index-url") or "://" in value.text)
        ]
        with pip_files.reading(self._place, "install"):
            pip_files.add_options(later, CommandLine(known), later.folder, self._place)
        if (
            any(is_local)
            and arguments.has("--no-index")
            and not all(line.exact for line in later.requirements)
        ):
            later.cannot_read(
                "command", self._place, "the versions are those of a folder that is not at hand"
            )
        self._tie_to_indexes(later, arguments, tool)
        later.prereleases |= arguments.last("--prerelease") == "allow"
        if arguments.has("--no-build"):
            later.only_binary.append(":all:")
        upgraded = set(_names(arguments.values("--upgrade-package")))
        found.forget(upgraded & {line.name for line in later.requirements})
        found.install_over(later, arguments.has("--upgrade", "--force-reinstall"), arguments.has("--no-deps"))

    def _settings(self, tool: str) -> list[tuple[str, Excerpt]]:
        """The options that the tool's variables, or `pip config`, give to every install."""
        options = []
        for name in _PIP_VARIABLES if tool == "PIP" else _UV_VARIABLES:
            value = self._state.value(f"{tool}_{name.upper().replace('-', '_')}")
            if tool == "PIP":
                value = value or self._state.pip_settings.get(name, "")
            option = _LONG_NAMES.get(f"--{name}", f"--{name}")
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
            later.cannot_read("include", self._place, f"{_shown(name)} {why}")
        elif content.name == "pyproject.toml":
            parts = replace(_uv_parts(arguments, self._state), default_groups=False)
            add_pyproject(later, Toml(later.open(content)), parts)
        elif content.suffix == ".toml":
            add_pylock(later, Toml(later.open(content), locate=False), Parts())
        else:
            pip_files.add_requirements_file(later, content, into, self._place)

    def _add_operand(self, later: Collector, word: Excerpt, arguments: CommandLine) -> None:
        text = word.text
        written = word if word.start is not None else Excerpt.at(text, self._words[0].start or 0)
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
        is_path = "://" not in path and "@" not in path and ("/" in path or path.startswith("."))
        is_path |= bool(pip_files.ARCHIVE.search(path)) and "://" not in path
        is_path |= (
            any(value is word for name, value in arguments.options if name == "--editable")
            and "://" not in path
        )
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
                "location", place, f"what {_shown(self._state.absolute(path))} holds is not at hand", name
            )

    def _conda(self, words: list[Excerpt]) -> None:
        is_run = bool(words) and words[0].text == "run"
        arguments = split_arguments(words[1:] if is_run else words, _CONDA_WITH_VALUE, _CONDA_NAMES, is_run)
        operands = [] if is_run else [word for word in arguments.operands if word.text != "env"]
        command = operands.pop(0).text if operands else ""
        name = arguments.last("--name", "--prefix")
        environment = conda_environment(self._state, name) if name else self._state.active_environment()
        if is_run:
            self.inner, self.inner_environment = arguments.operands, environment
        elif command in ("remove", "uninstall"):
            names = _names([operand.text.replace("pytorch", "torch") for operand in operands])
            self._change(environment, lambda found: found.uninstall(names))
        elif command in ("create", "install", "update"):
            files = arguments.values("--file")
            if command == "create" and not name:
                files = files or ["environment.yml"]
                environment = conda_environment(self._state, _declared_name(self._state, files[0]))
            if command == "create" and environment:
                self.created.append(environment)
            self._change(environment, lambda found: self._conda_install(found, operands, files))

    def _conda_install(self, found: Collector, words: list[Excerpt], files: list[str]) -> None:
        later = found.another()
        packages = [parse_conda_package(self._source, word) for word in words if not is_unknown(word.text)]
        if len(packages) < len(words):
            later.cannot_read(
                "variable", self._place, "what it installs depends on a variable that has no value"
            )
        for name in files:
            content = self._state.content_of(name)
            if isinstance(content, Path) and content.suffix in (".yml", ".yaml"):
                add_conda_environment(later, later.open(content))
                add_projects(later)
            else:
                later.cannot_read(
                    "include", self._place, f"{_shown(name)} is not at hand, or no environment file"
                )
        add_conda_packages(later, packages)
        if later.python:
            found.python = found.python_pin = ""
        found.install_over(later)


def conda_environment(state: ImageState, name: str) -> str:
    """The folder of conda's environment of this name. Where conda is installed does not matter."""
    if name == "base":
        return ""
    return state.absolute(name) if "/" in name else f"/envs/{name}"


def _declared_name(state: ImageState, file: str) -> str:
    content = state.content_of(file)
    try:
        text = (
            Collector(folder=Path(), shown_from=None).open(content).text if isinstance(content, Path) else ""
        )
    except InputError:
        return "base"
    declared = re.search(r"(?m)^name: *[\"']?([\w.-]+)", text)
    return declared[1] if declared else "base"


def _uv_parts(arguments: CommandLine, state: ImageState) -> Parts:
    without = arguments.values("--no-group", "--no-extra")
    if arguments.has("--no-dev") or state.value("UV_NO_DEV") in ("1", "true"):
        without.append("dev")
    return Parts(
        extras=_names(arguments.values("--extra")),
        groups=_names(arguments.values("--group", "--only-group")),
        all_extras=arguments.has("--all-extras"),
        all_groups=arguments.has("--all-groups"),
        default_groups=not arguments.has("--no-default-groups", "--only-group"),
        without=_names(without),
        members=("*",) if arguments.has("--all-packages") else _names(arguments.values("--package")),
    )


def _has_word(words: Sequence[Excerpt], *wanted: str) -> bool:
    return any(word.text in wanted for word in words)


def _names(values: Sequence[str]) -> tuple[str, ...]:
    words = [word for value in values for word in re.split(r"[\s,]+", value) if word]
    return tuple(canonicalize_name(re.split(r"[=<>~\[]", word)[0]) for word in words)


def _likely_name(text: str) -> str:
    """The package that a requirement, or the last part of a path, begins with."""
    last = text.rpartition("/")[2]
    name = re.match(r"[A-Za-z][\w.-]*?(?=-[\d$*]|[\[=<>~!@ *]|$)", last)
    return canonicalize_name(name[0]) if name else ""


def _shown(name: str) -> str:
    return "a file at a URL" if "://" in name else one_line(redact(name), 100)
