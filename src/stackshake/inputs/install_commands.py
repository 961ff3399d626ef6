"""The commands of pip, uv, Poetry and conda in a Dockerfile, as changes to an environment."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from stackshake.errors import InputError
from stackshake.inputs import pip_files
from stackshake.inputs.arguments import CommandLine, split_arguments
from stackshake.inputs.collector import Collector, Parts, names_in, stack_packages
from stackshake.inputs.conda_files import add_conda_environment, add_conda_packages, parse_conda_package
from stackshake.inputs.image_state import ImageState, InstallStep
from stackshake.inputs.lock_files import add_poetry_lock
from stackshake.inputs.pip_install import (
    LONG_NAMES,
    WITH_VALUE,
    PipInstall,
    package_names,
    shown_path,
    uv_parts,
)
from stackshake.inputs.places import Excerpt, SourceFile
from stackshake.inputs.pyproject import add_projects, add_pyproject
from stackshake.inputs.shell import is_unknown
from stackshake.inputs.toml_text import Toml
from stackshake.inputs.uv_lock import add_uv_lock
from stackshake.util.text import line as one_line

_CONDA_NAMES = {"-n": "--name", "-p": "--prefix", "-c": "--channel", "-f": "--file", "-r": "--root-prefix"}
_CONDA_WITH_VALUE = (*_CONDA_NAMES.values(), "--solver", "--cwd")
_OTHER_INSTALLERS = ("pdm", "pipenv", "pixi", "rye", "hatch", "xargs")
_ONLY_TEXT = ("echo", "printf", "sed", "grep", "apt", "apt-get")
_PIP_INSTALL = re.compile(r"\bpip3?\W+install\b")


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
                self._pip(split_arguments(rest, WITH_VALUE, LONG_NAMES), environment, "PIP")
            elif name in ("venv", "virtualenv"):
                self._venv(split_arguments(rest, WITH_VALUE, LONG_NAMES), program)
            elif name == "uv":
                self._uv(rest)
            elif name == "poetry":
                self._poetry(split_arguments(rest, WITH_VALUE, LONG_NAMES), environment)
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
        if arguments.has("--system-site-packages"):  # it adds to the image's own packages
            folder = ""
        else:
            self.created.append(folder)
        self._add_python(folder, arguments.last("--python") or interpreter or self._state.value("UV_PYTHON"))

    def _uv(self, words: list[Excerpt]) -> None:
        leading = split_arguments(words, WITH_VALUE, LONG_NAMES, until_operand=True)
        command = leading.operands[0].text if leading.operands else ""
        arguments = split_arguments(
            leading.operands[1:], WITH_VALUE, LONG_NAMES, until_operand=command == "run"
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
                self._sync(environment, folder, "uv.lock", uv_parts(arguments, state), is_exact, arguments)
                self._add_python(environment, arguments.last("--python") or state.value("UV_PYTHON"))
            if command == "add":
                self._change(
                    environment,
                    lambda found: PipInstall(self._source, self._place, self._state).apply(
                        found, arguments, "UV"
                    ),
                )
            elif command == "run":
                self.inner, self.inner_environment = arguments.operands, environment

    def _tool_install(self, words: list[Excerpt]) -> None:
        if names := stack_packages() & names_in(word.text for word in words):
            self.cannot_follow(f"{min(names)} is installed as a tool, into an environment of its own")

    def _poetry(self, arguments: CommandLine, environment: str) -> None:
        command = arguments.operands[0].text if arguments.operands else ""
        if command in ("install", "sync"):
            only = package_names(arguments.values("--only"))
            parts = Parts(
                extras=package_names(arguments.values("--extra")),
                groups=tuple(
                    name for name in (*package_names(arguments.values("--with")), *only) if name != "main"
                ),
                all_extras=arguments.has("--all-extras"),
                all_groups=arguments.has("--all-groups"),
                default_groups=not only,
                without=package_names(
                    [*arguments.values("--without"), "dev" if arguments.has("--no-dev") else ""]
                ),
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
        skipped = package_names(arguments.values("--no-install-package"))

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
            self._change(
                environment,
                lambda found: PipInstall(self._source, self._place, self._state).apply(
                    found, arguments, tool
                ),
            )
        elif command == "uninstall":
            names = package_names([operand.text for operand in arguments.operands])
            self._change(environment, lambda found: found.uninstall(names))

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
            names = package_names([operand.text.replace("pytorch", "torch") for operand in operands])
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
                    "include", self._place, f"{shown_path(name)} is not at hand, or no environment file"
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


def _has_word(words: Sequence[Excerpt], *wanted: str) -> bool:
    return any(word.text in wanted for word in words)
