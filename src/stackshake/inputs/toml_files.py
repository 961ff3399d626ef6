"""pyproject.toml and uv.lock."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from stackshake.errors import InputError
from stackshake.inputs.model import PUBLIC_INDEX, RequirementLine
from stackshake.inputs.pip_files import Collector, logical_lines, read_text
from stackshake.inputs.places import Place
from stackshake.util.redact import redact
from stackshake.util.text import did_you_mean

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_BUILD = re.compile(r"/whl/(cpu|cu\d+)/?$")


class _Toml:
    """A TOML file, and the lines of its values for messages."""

    def __init__(self, path: Path, found: Collector) -> None:
        self.path, self.text, self._found = path, read_text(path), found
        try:
            self.data: dict[str, Any] = tomllib.loads(self.text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            problem, _, where = str(error).partition(" (at ")
            number = int(at[1]) if (at := re.match(r"line (\d+)", where)) else len(self.text.splitlines())
            raise InputError(f"{found.place(path, number)}: not valid TOML: {problem}") from None

    def place(self, *texts: str) -> Place:
        """The first line that holds the first of `texts` that is there."""
        start = next((at for text in texts if (at := self.text.find(text)) >= 0), 0)
        return self._found.place(self.path, self.text.count("\n", 0, start) + 1)

    def error(self, near: str, problem: str) -> InputError:
        return InputError(f"{self.place(f'{near} =', near)}: {problem}")

    def get(self, kind: type, *keys: str) -> Any:
        """The value below these keys, or an empty one."""
        value: Any = self.data
        for depth, key in enumerate(keys, 1):
            wanted = kind if depth == len(keys) else dict
            if not isinstance(value := value.get(key, wanted()), wanted):
                what = {"dict": "a table", "list": "a list", "str": "a text"}[wanted.__name__]
                raise self.error(key, f"{'.'.join(keys[:depth])} must be {what}")
        return value

    def python(self, *keys: str) -> str:
        try:
            return str(SpecifierSet(self.get(str, *keys)))
        except InvalidSpecifier:
            raise self.error(keys[-1], f"{keys[-1]} is not a range such as >=3.10") from None


def add_pyproject(found: Collector, path: Path, extras: Sequence[str], included: bool = False) -> str:
    """Add a project's dependencies. Returns its name. One that a file `included` may have none to read."""
    file = _Toml(path, found)
    name = canonicalize_name(file.get(str, "project", "name"))
    optional = file.get(dict, "project", "optional-dependencies")
    lists: dict[str, tuple[str, ...]] = {
        canonicalize_name(key): ("dependency-groups", key) for key in file.get(dict, "dependency-groups")
    }
    lists |= {canonicalize_name(key): ("project", "optional-dependencies", key) for key in optional}
    if "dependencies" in file.get(list, "project", "dynamic"):
        listed = file.get(dict, "tool", "setuptools", "dynamic", "dependencies").get("file", [])
        if not listed and not included:
            raise file.error("dynamic", "its dependencies are dynamic; give a requirements file or uv.lock")
        for each in listed if isinstance(listed, list) else [listed]:
            found.add_file(path.parent / str(each), found.requirements, file.place(str(each)))
    elif (
        "poetry" in file.get(dict, "tool") and not file.get(list, "project", "dependencies") and not included
    ):
        raise file.error(
            "tool.poetry", "Poetry's own tables are not read; give the output of `poetry export`"
        )

    waiting: list[tuple[str, ...]] = [("project", "dependencies")]
    chosen = set[str]()

    def choose(extra: str) -> None:
        if extra not in lists:
            raise file.error("optional-dependencies", _no_such_extra(extra, list(lists)))
        if extra not in chosen:
            chosen.add(extra)
            waiting.append(lists[extra])

    for extra in extras:
        if extra in lists or not included:
            choose(extra)
    for keys in waiting:
        for item in file.get(list, *keys):
            if isinstance(item, dict) and "include-group" in item:
                choose(canonicalize_name(str(item["include-group"])))
                continue
            for listed in _requirements(found, file, keys[-1], item):
                if listed.name == name:
                    for extra in listed.extras:
                        choose(extra)
                else:
                    _add_with_sources(found, file, listed, extras)
    if not included:
        for key, into in (("constraint", found.constraints), ("override", found.overrides)):
            for item in file.get(list, "tool", "uv", f"{key}-dependencies"):
                into += _requirements(found, file, f"{key}-dependencies", item)
        for index in _indexes(file):
            if not index.get("explicit"):
                _add_index(found, file, index)
        found.python = file.python("project", "requires-python")
        if others := sorted(set(lists) - chosen):
            found.notes.append(
                f"{found.place(path)}: not installed, as `extras` does not name them: {', '.join(others)}"
            )
    return name


def _no_such_extra(extra: str, known: list[str]) -> str:
    return f"no extra or dependency group {extra!r}{did_you_mean(extra, known) if known else ''}"


def _requirements(found: Collector, file: _Toml, key: str, item: object) -> list[RequirementLine]:
    if not isinstance(item, str) or item.strip().startswith("-") or not item.strip():
        raise file.error(key, f"{key} must be a list of requirements")
    listed: list[RequirementLine] = []
    place = file.place(f'"{item}"', f"'{item}'", item.partition(";")[0])
    found.add_line(item.strip(), file.path.parent, place, listed)
    return listed


def _indexes(file: _Toml) -> list[dict[str, Any]]:
    tables = file.get(list, "tool", "uv", "index")
    if not all(isinstance(each, dict) and isinstance(each.get("url"), str) for each in tables):
        raise file.error("tool.uv.index", "each index needs a url")
    default = file.get(str, "tool", "uv", "index-url")
    tables = [*tables, *({"url": str(url)} for url in file.get(list, "tool", "uv", "extra-index-url"))]
    tables += [{"url": str(url), "format": "flat"} for url in file.get(list, "tool", "uv", "find-links")]
    return [*tables, *[{"url": default, "default": True}] * bool(default)]


def _add_index(found: Collector, file: _Toml, index: dict[str, Any]) -> None:
    url = index["url"]
    flat = index.get("format") == "flat" or "://" not in url
    option = "--find-links" if flat else "--index-url" if index.get("default") else "--extra-index-url"
    if not PUBLIC_INDEX.fullmatch(url):
        found.add_line(f'{option} "{url}"', file.path.parent, file.place(url), [])


def _add_with_sources(found: Collector, file: _Toml, listed: RequirementLine, extras: Sequence[str]) -> None:
    """Add a requirement as `[tool.uv.sources]` redirects it."""
    tables = {canonicalize_name(key): value for key, value in file.get(dict, "tool", "uv", "sources").items()}
    given = tables.get(canonicalize_name(listed.name), [])
    sources = given if isinstance(given, list) else [given]
    if not all(isinstance(each, dict) for each in sources):
        raise file.error("tool.uv.sources", f"the source of {listed.name} must be a table")
    sources = [each for each in sources if each.get("extra", each.get("group")) in (None, *extras)]
    redirected: list[RequirementLine] = []
    for source in sources:
        markers = [f"({each})" for each in (listed.marker, source.get("marker")) if each]
        target = _target(found, file, listed, source)
        if target is not None:
            marker = f" ; {' and '.join(markers)}" if markers else ""
            found.add_line(listed.with_extras + target + marker, file.path.parent, listed.place, redirected)
    found.requirements += redirected
    if all(each.get("marker") for each in sources):  # elsewhere, it comes from the index
        found.requirements.append(listed)


def _target(found: Collector, file: _Toml, listed: RequirementLine, source: dict[str, Any]) -> str | None:
    """What follows the name in a requirement for this source."""
    if "git" in source:
        revision = next((f"@{source[key]}" for key in ("rev", "tag", "branch") if key in source), "")
        folder = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
        return f" @ git+{str(source['git']).removeprefix('git+')}{revision}{folder}"
    if "url" in source or "path" in source:
        return f" @ {source.get('url', source.get('path'))}"
    if index := next((each for each in _indexes(file) if each.get("name") == source.get("index", "")), None):
        build = _BUILD.search(index["url"])
        if build and listed.name == "torch" and listed.exact and "+" not in listed.exact:
            return f"=={listed.exact}+{build[1]}"
        if PUBLIC_INDEX.fullmatch(index["url"]) and listed.name == "torch" and not listed.exact:
            found.notes.append(
                f"{listed.place}: torch is not pinned, so its usual build is taken; `cuda` picks another"
            )
        _add_index(found, file, index)
        return listed.specifier
    found.leave_out(listed, "it is a member of the workspace; give its uv.lock instead")
    return None


def add_uv_lock(found: Collector, path: Path, extras: Sequence[str]) -> None:
    """Add what `uv sync --no-dev` installs with these extras, but for the project itself."""
    file = _Toml(path, found)
    _export(file, ["--only-dev"])  # uv checks the file's form, so that the rest may rely on it
    packages = file.get(list, "package")
    own = [each for each in packages if each["source"].keys() & {"editable", "virtual", "directory"}]
    groups = {key for each in own for key in each.get("dev-dependencies", ())}
    groups |= set(file.get(dict, "manifest", "dependency-groups"))
    optional = {key for each in own for key in each.get("optional-dependencies", ())}
    for extra in set(extras) - groups - optional:
        raise file.error("optional-dependencies", _no_such_extra(extra, [*groups, *optional]))
    flags = [f"--{'extra' if extra in optional else 'group'}={extra}" for extra in extras]
    listed: list[RequirementLine] = []
    for _, text in logical_lines(_export(file, ["--no-default-groups", "--no-emit-workspace", *flags])):
        place = file.place(f'[[package]]\nname = "{re.split(r"[^a-z0-9-]", text)[0]}"')
        found.add_line(text, path.parent, place, listed)
    found.requirements += listed
    found.is_lock, found.python = True, file.python("requires-python")
    for url in dict.fromkeys(each["source"].get("registry") for each in packages):
        if url:
            _add_index(found, file, {"url": url})
    overridden = {each["name"] for each in file.get(list, "manifest", "overrides")}
    found.overrides += [replace(each, hashes=()) for each in listed if each.name in overridden and each.exact]
    if others := list(_unselected(packages, {each.name for each in listed} | {each["name"] for each in own})):
        why = f"`extras` names none of {', '.join(sorted((groups | optional) - set(extras)))}"
        found.notes.append(f"{found.place(path)}: not installed, as {why}: {', '.join(others)}")


def _unselected(packages: list[dict[str, Any]], taken: set[str]) -> Iterator[str]:
    return (f"{each['name']}=={each.get('version')}" for each in packages if each["name"] not in taken)


def _export(file: _Toml, flags: list[str]) -> str:
    """As a requirements file. A copy is read, so that no setting of the project or the user has a say."""
    import uv

    with tempfile.TemporaryDirectory(prefix="stackshake-") as scratch:
        Path(scratch, "uv.lock").write_text(file.text, encoding="utf-8")
        command = [
            uv.find_uv_bin(),
            "export",
            "--frozen",
            "--offline",
            "--no-config",
            "--no-cache",
            "--quiet",
        ]
        command += ["--all-packages", "--preview-features=frozen-lockfile", "--color=never", *flags]
        done = subprocess.run(command, cwd=scratch, env={}, capture_output=True, encoding="utf-8")
    if done.returncode:
        number = re.search(r"at line (\d+)", done.stderr)
        lines = [each.strip() for each in done.stderr.splitlines() if each.strip() and "|" not in each]
        place = str(file.place()).removesuffix("1") + (number[1] if number else "1")
        raise InputError(f"{place}: uv cannot read this lock: {redact(lines[-1] if lines else '')}")
    return done.stdout
