"""The environment that a Dockerfile builds: its last stage, with the installs that end up in it, in order."""

import os
import posixpath
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from stackshake.errors import InputError
from stackshake.inputs.base_images import add_base_image
from stackshake.inputs.collector import Collector, stack_packages
from stackshake.inputs.dockerfile import Instruction, declare, parse_dockerfile
from stackshake.inputs.image_state import Checkout, ImageState, InstallStep, Written, is_below
from stackshake.inputs.places import Excerpt, SourceFile
from stackshake.inputs.run_scripts import RunScript
from stackshake.inputs.shell import expand, expand_text

MAX_STAGES = 100
MAX_INSTRUCTIONS = 2000
# Where an image's own Python has its packages, and where `pip install --user`  puts them.
_PACKAGE_FOLDER = re.compile(
    r"/|/usr(/local)?(/lib(/python[^/]*)?)?|/opt(/\w*conda\w*)?|.*/(\.local|(site|dist)-packages|\.?venv)"
)


def add_dockerfile(found: Collector, source: SourceFile) -> None:
    found.format = "dockerfile"
    build = _Build(found, source)
    changes = build.stage(len(build.file.stages) - 1).changes
    if len(build.file.stages) > 1:
        found.notes.append(
            f"{build.file.stages[-1].start.place}: the last stage is read, as it is the one built"
        )
    environments: dict[str, Collector] = {}
    for change in changes:
        change.apply(environments.setdefault(change.environment, found.another()))
    stacks = [name for name, environment in environments.items() if _holds_a_stack(environment)]
    main = stacks[-1] if stacks else next(reversed(environments), "")
    for name, environment in environments.items():
        if name in stacks[:-1]:
            place = next(
                line.place for line in environment.requirements if line.likely_name in stack_packages()
            )
            reason = "the image has a second environment, and only the one that is made last is read"
            found.cannot_read("command", place, reason)
        elif name != main:
            found.unread += [unread for unread in environment.unread if unread.kind != "image" or not main]
            found.python_pin = found.python_pin or environment.python_pin
            found.cuda = found.cuda or environment.cuda
            if environment.requirements:
                names = ", ".join(dict.fromkeys(line.likely_name for line in environment.requirements))
                found.notes.append(f"{source.name}: left out, as they go to another environment: {names}")
    if main in environments:
        chosen = environments[main]
        if chosen.python or chosen.python_pin:
            found.python_pin = ""
        found.take(chosen)


def _holds_a_stack(environment: Collector) -> bool:
    return any(line.likely_name in stack_packages() for line in environment.requirements)


class _Build:
    """The stages of one Dockerfile, each followed once."""

    def __init__(self, found: Collector, source: SourceFile) -> None:
        self._found, self._source = found, source
        self.file = parse_dockerfile(source)
        count = sum(len(stage.instructions) for stage in self.file.stages)
        if len(self.file.stages) > MAX_STAGES or count > MAX_INSTRUCTIONS:
            limits = f"{MAX_STAGES} stages or {MAX_INSTRUCTIONS:,} instructions"
            raise InputError(f"{source.name} is over the limit of {limits}")
        self._states: dict[int, ImageState] = {}
        self._contexts = _possible_contexts(source.path) if source.path else []

    def stage(self, number: int) -> ImageState:
        if number not in self._states:
            stage = self.file.stages[number]
            state = self._start(stage.image, number)
            # An ARG ends with its stage.
            state.variables = {name: state.variables[name] for name in state.exported}
            for instruction in stage.instructions:
                self._follow(instruction, state, number)
            self._states[number] = state
        return self._states[number]

    def _start(self, image: Excerpt, number: int) -> ImageState:
        earlier = self.file.stage_named(image.text, number)
        if earlier is not None:
            return self.stage(earlier).copy()
        apply = partial(add_base_image, source=self._source, image=image)
        return ImageState(changes=[InstallStep(environment="", apply=apply)])

    def _follow(self, instruction: Instruction, state: ImageState, number: int) -> None:
        if instruction.name == "ARG":
            kept = {name: state.variables[name] for name in state.exported}  # an ENV outranks it
            declare(instruction, state.variables, self.file.arguments)
            state.variables |= kept
        elif instruction.name == "ENV":
            before = dict(state.variables)
            declare(instruction, state.variables, {})
            state.exported |= {
                name for name, value in state.variables.items() if before.get(name) is not value
            }
            state.exported |= (
                set(re.findall(r"(?:^|\s)(\w+)=", instruction.rest.text)) & state.variables.keys()
            )
        elif instruction.name == "WORKDIR":
            state.folder = state.absolute(expand(instruction.rest, state.variables).text)
        elif instruction.name == "SHELL":
            words = [word.text for word in instruction.words({})]
            if "run" in words and "-n" in words[:-1]:  # conda run -n NAME
                state.activate(f"/envs/{words[words.index('-n') + 1]}")
                state.exported |= {"PATH", "VIRTUAL_ENV"}
        elif instruction.name in ("COPY", "ADD"):
            self._copy(instruction, state, number)
        elif instruction.name == "RUN":
            self._run(instruction, state, number)

    def _copy(self, instruction: Instruction, state: ImageState, number: int) -> None:
        *sources, target = [word.text for word in instruction.words(state.variables)] or [""]
        for document in instruction.documents:
            text = expand_text(document.body, state.variables)
            state.put(Written(source=self._source, text=text), document.opening.strip("<-'\""), target)
        origins = instruction.flag_values("from", {**self.file.arguments, **state.variables})
        for name in sources:
            if origins:
                self._copy_from(origins[0], name, target, state, number, instruction)
            elif repository := re.fullmatch(r"(\w+://.*\.git|git@.*?)(?:#([^:]*).*)?", name):
                state.put(
                    Checkout(url=repository[1], revision=repository[2] or ""), "", target, is_folder=True
                )
            elif "://" not in name and not name.startswith("<<"):
                state.copy_from_host(self._contexts, name, target)

    def _copy_from(
        self, origin: str, name: str, target: str, state: ImageState, number: int, instruction: Instruction
    ) -> None:
        """Take over another stage's files, and the installs into the folder that is copied."""
        other = self._start(Excerpt.at(origin, instruction.rest.start or 0), number)
        path = "/" + posixpath.normpath(name).lstrip("/").removesuffix("/*")
        path = "/" if path == "/." else path
        if content := other.content_of(path):
            state.put(
                content, posixpath.basename(path), target, not isinstance(content, Path) or content.is_dir()
            )
        destination = state.absolute(target)
        for inner, content in other.contents:
            if is_below(inner, path) and inner != path:
                state.contents.append((posixpath.join(destination, posixpath.relpath(inner, path)), content))
        taken = {change.apply for change in state.changes}
        for change in other.changes:
            environment = change.environment
            if environment.startswith("/envs/"):
                is_copied = "conda" in path or path.endswith(environment)
            elif environment:
                is_copied = is_below(environment, path) or (
                    is_below(path, environment) and path.endswith("-packages")
                )
                if is_below(environment, path):
                    environment = posixpath.normpath(
                        posixpath.join(destination, posixpath.relpath(environment, path))
                    )
            else:
                is_usual = bool(_PACKAGE_FOLDER.fullmatch(path)) and not other.environment_at(path)
                is_copied = is_usual or any(
                    is_below(folder, path) or is_below(path, folder) for folder in other.targets
                )
            if is_copied and change.apply not in taken:
                state.changes.append(
                    replace(change, environment=environment and state.add_environment(environment))
                )

    def _run(self, instruction: Instruction, state: ImageState, number: int) -> None:
        for mount in instruction.flag_values("mount", state.variables):
            keys = dict(part.partition("=")[::2] for part in mount.split(","))
            name = keys.get("source") or keys.get("src") or "."
            target = keys.get("target") or keys.get("dst") or keys.get("destination") or "."
            if keys.get("type", "bind") == "bind" and "from" not in keys:
                state.copy_from_host(self._contexts, name, target)
        script = RunScript(self._found, self._source, state)
        if words := instruction.exec_words():
            script.run_words(words)
        elif instruction.documents and instruction.rest.text == instruction.documents[0].opening:
            if not re.match(r"#!.*python", instruction.documents[0].body.text):
                script.run(instruction.documents[0].body)
        else:
            parts = [instruction.rest]
            for document in instruction.documents:
                parts += [Excerpt.foreign("\n"), document.with_closing]
            script.run(Excerpt.join(parts))


def _possible_contexts(dockerfile: Path) -> list[Path]:
    """The Dockerfile's folder, and those above it up to the top of its repository or the working folder."""
    folders = list(dockerfile.parents[:4])
    for count, folder in enumerate(folders, 1):
        if os.path.exists(folder / ".git"):
            return folders[:count]
    if Path.cwd() in folders:
        return folders[: folders.index(Path.cwd()) + 1]
    return folders[:2] if "docker" in dockerfile.parent.name.lower() else folders[:1]
