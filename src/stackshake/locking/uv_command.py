"""A request to the resolver, and the uv command and input files that ask it."""

import json
import venv
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from stackshake.locking.indexes import Indexes, without_login
from stackshake.locking.lockfile import Target
from stackshake.matrix.values import package_name
from stackshake.settings import cache_folder

TIME_FORMAT = "%Y-%m-%dT%H:%M:%SZ"
_NOT_RUN = "stackshake runs no build code on the host"
# A .pth file's line runs before anything that Python is given. uv's question about the interpreter may pass.
_REFUSAL = (
    "import os, sys; (sys.flags.isolated and 'get_interpreter_info' in ' '.join(sys.orig_argv))"
    f" or (os.write(2, b'{_NOT_RUN}'), os._exit(1))\n"
)


@dataclass(frozen=True, kw_only=True)
class ResolverRequest:
    """What the resolver is asked to solve."""

    requirements: tuple[str, ...]
    overrides: tuple[str, ...] = ()
    dropped: frozenset[str] = frozenset()
    cutoff: datetime | None = None
    exempt: frozenset[str] = frozenset()  # from the cutoff
    later: Mapping[str, datetime] = field(default_factory=dict)  # a cutoff of their own
    sources: frozenset[str] = frozenset()  # built from source; all else is a wheel
    metadata: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # requirements, by name[==version]
    torch_build: str | None = None
    dependencies: bool = True
    wheels: frozenset[str] | None = None  # if given, only these must be wheels; others may be a newer source
    never_built: frozenset[str] = frozenset()  # wheels even where the package has none, as a file demands
    constraints: tuple[str, ...] = ()
    preferred: Mapping[str, str] = field(default_factory=dict)  # versions to keep where the rest allows it
    hashes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # of the files to take, if offered
    prereleases: bool = False
    only_torch_index: bool = False  # every requirement is sought in the folder of `torch_build` alone


def uv_program() -> str:
    import uv

    return uv.find_uv_bin()


def compile_command(request: ResolverRequest, indexes: Indexes, target: Target, output: Path) -> list[str]:
    """The command that writes the solution to `output`. Its input files are written beside that."""
    scratch = output.parent

    def file(name: str, lines: Iterable[str]) -> str:
        (scratch / name).write_text("".join(f"{line}\n" for line in lines))
        return str(scratch / name)

    pinned = [wanted for wanted in request.requirements if indexes.decides(wanted)]
    others = [wanted for wanted in request.requirements if wanted not in pinned]
    command = [uv_program(), "pip", "compile", file("requirements.in", others)]
    config = list(_metadata_tables(request))
    if pinned:
        command.append(file("pyproject.toml", _project(pinned, indexes)))
        config += _index_tables("index", indexes)
    command += ["--config-file", file("uv.toml", config), "--no-header"]
    command += ["--quiet", "--color", "never", "--no-python-downloads"]
    command += ["--no-build-isolation", "--python", _python_that_cannot_build(scratch / "python")]
    command += ["--cache-dir", str(cache_folder("resolver"))]
    # uv reads a bare 3.11 as 3.11.0, and the bases hold a late patch release.
    command += ["--python-version", f"{target.python}.99", "--python-platform", _platform(target)]
    command += ["--output-file", file(output.name, _earlier_solution(request, output))]
    if request.constraints:
        command += ["--constraints", file("constraints.in", request.constraints)]
    if request.overrides:
        command += ["--overrides", file("overrides.in", request.overrides)]
    if request.dropped:
        command += ["--excludes", file("excludes.in", sorted(request.dropped))]
    return command + _flags(request, indexes)


def _flags(request: ResolverRequest, indexes: Indexes) -> list[str]:
    wheels = [":all:"] if request.wheels is None else sorted(request.wheels - request.sources)
    flags = [f"--only-binary={name}" for name in wheels]
    flags += [f"--no-binary={name}" for name in sorted(request.sources)]
    if request.cutoff:
        flags += ["--exclude-newer", request.cutoff.strftime(TIME_FORMAT)]
        own = {name: time.strftime(TIME_FORMAT) for name, time in request.later.items()}
        own |= dict.fromkeys(request.exempt, "false")
        flags += [f"--exclude-newer-package={name}={until}" for name, until in sorted(own.items())]
    if request.torch_build and request.only_torch_index:
        flags += ["--no-index"] if indexes.torch else ["--torch-backend", request.torch_build]
    elif indexes.no_index:
        flags.append("--no-index")
    if request.prereleases:
        flags.append("--prerelease=allow")
    if not request.dependencies:
        flags.append("--no-deps")
    return flags


def _platform(target: Target) -> str:
    glibc = int(target.glibc.partition(".")[2])
    known_to_uv = max(minor for minor in (17, 28, *range(31, 41)) if minor <= max(glibc, 17))
    return f"{target.arch}-manylinux_2_{known_to_uv}"


def _earlier_solution(request: ResolverRequest, output: Path) -> list[str]:
    """The preferred versions, in the output's format. uv keeps those that it finds in its output file."""
    if output.suffix == ".txt":
        return [f"{name}=={version}" for name, version in request.preferred.items()]
    packages = [
        f'[[packages]]\nname = "{name}"\nversion = "{version}"' for name, version in request.preferred.items()
    ]
    return ['lock-version = "1.0"', 'created-by = "stackshake"', *(packages or ["packages = []"])]


def _metadata_tables(request: ResolverRequest) -> Iterable[str]:
    for release, needs in request.metadata.items():
        name, _, version = release.partition("==")
        yield f'[[dependency-metadata]]\nname = "{name}"\nrequires-dist = {json.dumps(needs)}'
        if version:
            yield f'version = "{version}"'


def _project(requirements: list[str], indexes: Indexes) -> list[str]:
    """A project with these requirements. Only there can uv be told a package's own index."""
    lines = ["[project]", 'name = "stackshake-request"', 'version = "0"']
    lines += [f"dependencies = {json.dumps(requirements)}", "[tool.uv.sources]"]
    for name in sorted(set(map(package_name, requirements))):
        lines.append(f'{name} = {{ index = "{indexes.pinned_names[indexes.pinned[name]]}" }}')
    return lines + _index_tables("tool.uv.index", indexes)


def _index_tables(key: str, indexes: Indexes) -> list[str]:
    """The packages' own indexes. Their logins are in uv's environment."""
    lines = []
    for index, name in indexes.pinned_names.items():
        url = json.dumps(without_login(index.url))
        layout = "flat" if index.is_flat else "simple"
        lines += [f"[[{key}]]", f'name = "{name}"', f"url = {url}", "explicit = true", f'format = "{layout}"']
    return lines


def _python_that_cannot_build(folder: Path) -> str:
    """An environment whose Python exits when uv starts it for a source's build hooks."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/python*/site-packages")
    (site / "refusal.pth").write_text(_REFUSAL)
    return str(folder / "bin/python")
