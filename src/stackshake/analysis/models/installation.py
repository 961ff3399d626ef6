"""Models of the functions that import, and that ask what is installed."""

import fnmatch
import posixpath
import re
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from packaging.version import Version

from stackshake.analysis import containers
from stackshake.analysis.containers import computed, new_items
from stackshake.analysis.files import ModuleFile
from stackshake.analysis.imports import SITE
from stackshake.analysis.library import MODELS, NOT_FOUND, Library, model
from stackshake.analysis.values import (
    TRUTHY,
    UNKNOWN,
    Arguments,
    Bound,
    Model,
    Module,
    Record,
    Unimported,
    truth,
    words,
)


@model("importlib.import_module")
def _import_module(walker: Library, arguments: Arguments) -> Any:
    name, package = arguments.get(0, "name"), arguments.get(1, "package", "")
    absolute = _absolute(walker, name, package)
    return walker.import_module(absolute) if absolute else walker.unsure()


def _absolute(walker: Library, name: Any, package: Any) -> str | None:
    if not isinstance(name, str) or not re.fullmatch(r"[\w.-]{1,300}", name):
        return None
    rest = name.lstrip(".")
    return walker.absolute_name(rest, len(name) - len(rest), package if isinstance(package, str) else "")


@model("builtins.__import__")
def _dunder_import(walker: Library, arguments: Arguments) -> Any:
    name = _absolute(walker, arguments.get(0, "name"), "")
    if not name or arguments.get(4, "level", 0) != 0:
        return walker.unsure()
    module = walker.import_module(name)
    wants_inner = truth(arguments.get(3, "fromlist", ()))
    if wants_inner is None:
        return UNKNOWN
    return module if wants_inner else walker.import_module(name.partition(".")[0])


@model("importlib.util.find_spec", "pkgutil.find_loader")
def _find_spec(walker: Library, arguments: Arguments) -> Any:
    name = _absolute(walker, arguments.get(0, "name"), arguments.get(1, "package", ""))
    if not name:
        return walker.unsure()
    if name.partition(".")[0] in walker.site.standard_library:
        return UNKNOWN if "." in name else TRUTHY
    parent = None
    if "." in name:
        parent = walker.import_module(name.rpartition(".")[0])
        if not (isinstance(parent, Module) and parent.file):
            return UNKNOWN
    file = walker.locate(name, parent)
    if not isinstance(file, ModuleFile):
        return UNKNOWN if name in walker.modules else file
    return Record({"name": name, "origin": None if file.kind == "namespace" else f"{SITE}/{file.path}"})


@model("importlib.util.module_from_spec")
def _module_from_spec(walker: Library, arguments: Arguments) -> Any:
    name = walker.member(arguments.get(0), "name")
    return Unimported(name) if isinstance(name, str) and walker.site.find_module(name) else UNKNOWN


@model("importlib.machinery.FileFinder")
def _file_finder(walker: Library, arguments: Arguments) -> Any:
    folder, own = walker.installed_file(arguments.get(0)), walker.stack[-1].module.distribution

    def find(asked: Arguments) -> Any:
        name = asked.get(0)
        if not (folder and own and own.complete and isinstance(name, str)):
            return UNKNOWN
        file = walker.site.find_in([(own.root, folder[1])], name)
        return file and Record({"name": name, "origin": f"{SITE}/{file.path}"})

    return Record({"find_spec": Model(find)})


@model("importlib.metadata.version")
def _version(walker: Library, arguments: Arguments) -> Any:
    name = arguments.get(0, "distribution_name")
    if not isinstance(name, str) or not re.fullmatch(r"[\w.-]+", name):
        return walker.unsure()
    if found := walker.site.distribution(name):
        return found.version or TRUTHY
    key = re.sub(r"[-_.]+", "-", name).lower()
    if key in walker.settings.versions:
        return walker.settings.versions[key]
    absent = walker.settings.absent
    is_open = absent is not None and key.replace("-", "_") not in absent
    # A freeze leaves out what made the environment, and a project is installed beside what it requires.
    if is_open or key in (*walker.site.unread, "pip", "wheel") or walker.stack[-1].module.is_users:
        return walker.unsure()
    raise walker.failure(NOT_FOUND, "module", name)


@model("packaging.version.Version", "packaging.version.parse")
def _parse_version(walker: Library, arguments: Arguments) -> Any:
    version = computed(walker, lambda text: Version(str(text)), arguments)
    return walker.unsure() if version is UNKNOWN else version


@model("importlib.metadata.distribution", "importlib.metadata.metadata")
def _distribution(walker: Library, arguments: Arguments) -> Any:
    version = _version(walker, arguments)
    return UNKNOWN if version is UNKNOWN else Record({"version": version})


@model("importlib.metadata.packages_distributions")
def _packages_distributions(walker: Library, arguments: Arguments) -> Any:
    found: dict[str, list[str]] = {}
    for root in {distribution.root for distribution in walker.site.distributions.values()}:
        for entry, holders in walker.site.listing(root, "").items():
            if names := [holder.name for holder in holders if holder.name]:
                found[entry.rstrip("/").removesuffix(".py")] = names
    table = containers.abstract(walker, found)
    table.open = walker.settings.absent is not None
    return table


@model("ctypes.CDLL", "ctypes.cdll.LoadLibrary", "stackshake.load_library")
def _load_library(walker: Library, arguments: Arguments) -> Any:
    found = next(filter(None, map(walker.installed_file, arguments.positional)), None)
    if found and found[0] and walker.settings.reads_libraries:
        walker.load_library(found[0], found[1], OSError)
    else:
        walker.unseen_errors += 1
    return TRUTHY


@model("sys.path.insert", "sys.path.append", "sys.path.extend", "site.addsitedir")
def _add_path(walker: Library, arguments: Arguments) -> Any:
    if own := walker.stack[-1].module.distribution:
        found = next(filter(None, map(walker.installed_file, arguments.positional)), None)
        walker.added_paths[own, found[1] if found else None] = None
    return None


@model("sys.meta_path.insert", "sys.meta_path.append")
def _add_finder(walker: Library, arguments: Arguments) -> Any:
    walker.finders.append((walker.stack[-1].module.name, arguments.get(len(arguments.positional) - 1)))
    return None


@model("types.ModuleType")
def _new_module(walker: Library, arguments: Arguments) -> Any:
    return Module(words(arguments.get(0)), born=walker.condition, open=True)


@model("os.getenv", "os.environ.get")
def _getenv(walker: Library, arguments: Arguments) -> Any:
    return walker.setting(arguments.get(1, "default", None))


@model("os.path.exists", "os.path.isfile", "pathlib.Path.exists", "pathlib.Path.is_file")
def _exists(walker: Library, arguments: Arguments) -> Any:
    found = walker.installed_file(arguments.get(0))
    if found and found[0]:
        return True
    if found and found[1].endswith(".so") and walker.names_in(f"{SITE}/{posixpath.dirname(found[1])}"):
        return False
    return UNKNOWN


@model("pathlib.Path.glob", "glob.glob")
def _glob(walker: Library, arguments: Arguments) -> Any:
    if not all(isinstance(part, str | PurePosixPath) for part in arguments.positional) or arguments.keywords:
        return UNKNOWN
    folder, pattern = posixpath.split(posixpath.join("", *arguments.positional))
    names = walker.names_in(folder)
    if not names or not pattern.endswith(".so") or pattern.count("*") > 3:
        return UNKNOWN
    kind = type(arguments.positional[0])
    return new_items(walker, list, [kind(f"{folder}/{name}") for name in fnmatch.filter(names, pattern)])


def _search(name: str, walker: Library, arguments: Arguments) -> Any:
    """Only a short text is searched, and with no pattern that could take long."""
    pattern, text = arguments.get(0), arguments.get(2 if name == "sub" else 1)
    if not (isinstance(pattern, str) and isinstance(text, str)) or len(text) > 100 or len(pattern) > 200:
        return UNKNOWN
    is_costly = re.search(r"\)[*+{]|\\[1-9]", pattern) or len(re.findall(r"[*+{]", pattern)) > 4
    if is_costly or len(re.findall(r"[?|]", pattern)) > 12:
        return UNKNOWN
    return computed(walker, getattr(re, name), arguments)


MODELS.update(
    {
        f"re.{name}": partial(_search, name)
        for name in ("match", "fullmatch", "search", "findall", "split", "sub")
    }
)


@model("re.compile")
def _compile(walker: Library, arguments: Arguments) -> Any:
    if len(arguments.positional) != 1 or arguments.keywords:
        return TRUTHY
    pattern = (arguments.get(0),)
    return Record(
        {name: Bound(walker.library(f"re.{name}"), pattern) for name in ("match", "fullmatch", "search")}
    )
