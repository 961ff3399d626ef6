"""The standard library as the walker sees it. The models of its functions are in models/."""

import builtins
import importlib.metadata
import operator
import posixpath
import re
from collections.abc import Callable
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion

from stackshake.analysis import containers
from stackshake.analysis.calls import Calls
from stackshake.analysis.containers import computed
from stackshake.analysis.files import DistributionFiles, SitePackages
from stackshake.analysis.imports import SITE, Settings
from stackshake.analysis.sources import Sources
from stackshake.analysis.values import (
    MISSING,
    UNKNOWN,
    Arguments,
    Model,
    Named,
    Raised,
    words,
)

ModelFunction = Callable[["Library", Arguments], Any]
MODELS: dict[str, ModelFunction] = {}
NOT_FOUND = importlib.metadata.PackageNotFoundError
# The names that only some versions of Python have: the first with them, and the first without.
_LIFETIMES = {
    (
        (3, 0),
        (3, 10),
    ): "collections.Mapping collections.MutableMapping collections.Iterable collections.Callable"
    " collections.Sequence collections.MutableSet",
    ((3, 0), (3, 11)): "inspect.getargspec asyncio.coroutine",
    ((3, 0), (3, 12)): "pkgutil.ImpImporter configparser.SafeConfigParser",
    ((3, 10), (4, 0)): "typing.TypeAlias typing.ParamSpec typing.TypeGuard typing.Concatenate",
    ((3, 11), (4, 0)): "typing.Self typing.Unpack typing.Required typing.NotRequired typing.Never"
    " typing.assert_never typing.LiteralString enum.StrEnum datetime.UTC",
    ((3, 12), (4, 0)): "typing.override itertools.batched",
}
_PURE: dict[str, Callable[..., Any]] = {
    "packaging.specifiers.SpecifierSet": SpecifierSet,
    "packaging.requirements.Requirement": Requirement,
    "stackshake.VersionText": containers.VersionText,
    "pathlib.Path": PurePosixPath,
    "os.fspath": str,
    "re.escape": re.escape,
    **{f"os.path.{name}": getattr(posixpath, name) for name in ("join", "dirname", "basename", "splitext")},
    **{f"os.path.{name}": posixpath.normpath for name in ("abspath", "realpath", "normpath")},
    **{f"pathlib.Path.{name}": PurePosixPath for name in ("resolve", "absolute")},
    **{f"operator.{name}": getattr(operator, name) for name in ("lt", "le", "eq", "ne", "ge", "gt")},
    **{
        f"builtins.{name}": getattr(builtins, name)
        for name in ("int", "float", "min", "max", "sorted", "range")
    },
}


def model(*names: str) -> Callable[[ModelFunction], ModelFunction]:
    def register(handler: ModelFunction) -> ModelFunction:
        MODELS.update(dict.fromkeys(names, handler))
        return handler

    return register


class Library(Calls):
    def __init__(self, site: SitePackages, sources: Sources, settings: Settings) -> None:
        super().__init__(site, sources, settings)
        major, minor, micro = (*site.python_version, 99)[:3]  # of a series, a late release
        version = containers.VersionInfo(major, minor, micro)
        self._named: dict[str, Any] = {
            "sys.version_info": version,
            "sys.platform": "linux",
            "sys.modules": self.sys_modules,
            "os.name": "posix",
            "os.sep": "/",
            "os.path.sep": "/",
            "typing.TYPE_CHECKING": False,
            "importlib.metadata.PackageNotFoundError": NOT_FOUND,
            "packaging.version.InvalidVersion": InvalidVersion,
        }
        answers = {
            "platform.system": "Linux",
            "platform.machine": site.arch,
            "platform.python_implementation": "CPython",
            "platform.python_version": "{}.{}.{}".format(*version),
            "stackshake.true": True,
            "stackshake.false": False,
        }
        self._named |= {name: Model(partial(_constant, answer)) for name, answer in answers.items()}
        for (first, gone), names in _LIFETIMES.items():
            if not first <= site.python_version < gone:
                self._named |= dict.fromkeys(names.split(), MISSING)

    def library(self, name: str) -> Any:
        if name not in self._named:
            module, _, last = name.partition(".")
            built_in = getattr(builtins, last, None) if module == "builtins" else None
            self._named[name] = built_in if isinstance(built_in, type) else Named(name)
        return self._named[name]

    def call_library(self, callee: Named | type, arguments: Arguments) -> Any:
        if isinstance(callee, type) and issubclass(callee, BaseException):
            return Raised(callee, message=words(arguments.get(0)))
        name = f"builtins.{callee.__name__}" if isinstance(callee, type) else callee.name
        if handler := MODELS.get(name):
            return handler(self, arguments)
        if name in _PURE:
            return computed(self, _PURE[name], arguments)
        if name.partition(".")[0] not in self.site.standard_library:
            return self.not_entered(arguments)
        if not name.startswith(("logging.", "warnings.", "typing.", "builtins.print")):
            self.unseen_errors += 1
            if name.startswith(("importlib.", "pkgutil.")):
                self.unseen_import_errors += 1
        return UNKNOWN

    def setting(self, default: Any) -> Any:
        """An environment variable is the user's to set for their own code, and is unset for packages."""
        self.stack[-1].guessed = True
        return UNKNOWN if self.stack[-1].module.is_users else default

    def installed_file(self, path: Any) -> tuple[DistributionFiles | None, str] | None:
        """The distribution that has a file, and its path below site-packages. None for a path elsewhere."""
        if not isinstance(path, str | PurePosixPath):
            return None
        whole = posixpath.normpath(path)
        if not whole.startswith(f"{SITE}/"):
            return None
        inner = whole.removeprefix(f"{SITE}/")
        return self.site.find_file(inner), inner

    def names_in(self, path: Any) -> list[str] | None:
        """The entries of a folder of the asking module's own distribution. A folder's name ends in /."""
        found, own = self.installed_file(path), self.stack[-1].module.distribution
        if not (found and own and own.complete):
            return None
        return sorted(self.site.listing(own.root, found[1]))


def _constant(value: Any, arguments: Arguments) -> Any:
    return value


def or_unknown(answer: bool | None) -> Any:
    return UNKNOWN if answer is None else answer
