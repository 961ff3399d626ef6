"""The walker's models of the standard library: what code calls to ask about its installation."""

import builtins
import fnmatch
import importlib.metadata
import operator
import posixpath
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from stackshake.analysis import containers
from stackshake.analysis.calls import Calls, parameters
from stackshake.analysis.containers import computed, elements, new_items
from stackshake.analysis.files import DistributionFiles, ModuleFile, SitePackages
from stackshake.analysis.imports import SITE, Settings
from stackshake.analysis.sources import Sources
from stackshake.analysis.values import (
    MISSING,
    TRUTHY,
    UNKNOWN,
    Arguments,
    Bound,
    Class,
    Decorated,
    Field,
    Function,
    Instance,
    Items,
    Model,
    Module,
    Named,
    Property,
    Raised,
    Record,
    Super,
    Table,
    Text,
    Unimported,
    Unknown,
    is_subclass,
    truth,
    words,
)

Handler = Callable[["Library", Arguments], Any]
MODELS: dict[str, Handler] = {}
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


def model(*names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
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


def _known(answer: bool | None) -> Any:
    return UNKNOWN if answer is None else answer


# Importing, and asking what is installed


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


# Looking at objects


@model("builtins.hasattr")
def _hasattr(walker: Library, arguments: Arguments) -> Any:
    holder, name = arguments.get(0), arguments.get(1)
    if not isinstance(name, str):
        return UNKNOWN
    if isinstance(holder, (*containers.SCALARS, tuple)) and not isinstance(holder, PurePosixPath):
        return hasattr(holder, name)
    value = _member_if_any(walker, holder, name)
    if value is MISSING:
        return False
    if type(holder) is Module and name in holder.names and value is not UNKNOWN:
        return True
    return UNKNOWN if isinstance(value, Unknown) or type(holder) in (Items, Table) else True


def _member_if_any(walker: Library, holder: Any, name: str) -> Any:
    try:
        return walker.member(holder, name)
    except Raised as raised:
        if raised.is_a(AttributeError) is False:
            raise
        return UNKNOWN


@model("builtins.getattr")
def _getattr(walker: Library, arguments: Arguments) -> Any:
    holder, name, default = arguments.get(0), arguments.get(1), arguments.get(2, default=MISSING)
    if not isinstance(name, str):
        walker.unseen_errors += 1
        return UNKNOWN
    if default is MISSING:
        return walker.attribute(holder, name)
    value = MISSING if holder is None and not name.startswith("__") else _member_if_any(walker, holder, name)
    if type(value) is Named:  # it may not be there
        return UNKNOWN
    return default if value is MISSING else value


@model("builtins.setattr", "builtins.object.__setattr__")
def _setattr(walker: Library, arguments: Arguments) -> Any:
    walker.set_member(arguments.get(0), arguments.get(1), arguments.get(2))
    return None


@model("builtins.delattr")
def _delattr(walker: Library, arguments: Arguments) -> Any:
    walker.set_member(arguments.get(0), arguments.get(1), UNKNOWN)
    return None


def _type_of(value: Any) -> Any:
    kind = type(value)
    if kind is Instance:
        return value.of
    if kind is Items:
        return value.kind
    if kind is Raised:
        return value.kind
    if isinstance(value, str | Text):
        return str
    if isinstance(value, tuple):
        return tuple
    return dict if kind is Table else kind if isinstance(value, containers.SCALARS) else UNKNOWN


@model("builtins.type")
def _type(walker: Library, arguments: Arguments) -> Any:
    return _type_of(arguments.get(0)) if len(arguments.positional) == 1 else UNKNOWN


@model("builtins.isinstance")
def _isinstance(walker: Library, arguments: Arguments) -> Any:
    value, kinds = arguments.get(0), arguments.get(1)
    answers = []
    if not isinstance(kinds, tuple):
        kinds = (kinds,)
    for kind in kinds:
        if type(kind) is Named and isinstance(value, (*containers.SCALARS, tuple)):
            host = {"packaging.version.Version": Version, "pathlib.Path": PurePosixPath}.get(kind.name)
            answers.append(isinstance(value, host) if host else False if value is None else None)
        elif type(kind) is Class and isinstance(value, containers.SCALARS) and not kind.foreign:
            answers.append(False)
        elif type(value) in (Items, Table) and kind not in (str, int, float, bool, tuple, _type_of(value)):
            answers.append(None)  # it may stand for a frozenset, a view or an OrderedDict
        else:
            answers.append(is_subclass(_type_of(value), kind))
    return True if True in answers else UNKNOWN if None in answers else False


@model("builtins.issubclass")
def _issubclass(walker: Library, arguments: Arguments) -> Any:
    return _known(is_subclass(arguments.get(0), arguments.get(1)))


@model("builtins.callable")
def _callable(walker: Library, arguments: Arguments) -> Any:
    value = arguments.get(0)
    if isinstance(value, containers.SCALARS):
        return False
    return True if type(value) in (Function, Class, Bound) else UNKNOWN


@model("inspect.signature")
def _signature(walker: Library, arguments: Arguments) -> Any:
    signature = parameters(arguments.get(0))
    if not signature:
        return UNKNOWN
    names = filter(
        None, [*signature.positional, signature.star, *signature.keyword_only, signature.double_star]
    )
    table = Table(dict.fromkeys(names, TRUTHY), walker.condition)
    if type(arguments.get(0)) is not Function:
        table.names.pop("self", None)
    return Record({"parameters": table})


@model("builtins.globals")
def _globals(walker: Library, arguments: Arguments) -> Any:
    module = walker.stack[-1].module
    return Table(module.names, open=True, owner=module)


@model("builtins.vars", "builtins.locals")
def _vars(walker: Library, arguments: Arguments) -> Any:
    if arguments.positional:
        return walker.member(arguments.get(0), "__dict__")
    frame = walker.stack[-1]
    return _globals(walker, arguments) if frame.names is frame.module.names else UNKNOWN


@model("builtins.exec")
def _exec(walker: Library, arguments: Arguments) -> Any:
    walker.stack[-1].module.open = True
    walker.unsure()
    return walker.not_entered(arguments)


@model("builtins.super")
def _super(walker: Library, arguments: Arguments) -> Any:
    frame = walker.stack[-1]
    first = frame.function.node.signature.positional[:1] if frame.function else []
    after = arguments.get(0, default=frame.of_class)
    of = arguments.get(1, default=frame.names.get(first[0]) if first else None)
    return Super(after, of) if type(after) is Class and type(of) in (Instance, Class) else UNKNOWN


@model("stackshake.initialise")
def _initialise(walker: Library, arguments: Arguments) -> Any:
    instance, after, *rest = arguments.positional
    walker.initialise(instance, after, replace(arguments, positional=rest))
    return None


@model("logging.getLogger")
def _logger(walker: Library, arguments: Arguments) -> Any:
    return walker.library("logging.Logger")


@model("sys.exit", "builtins.exit", "builtins.quit", "os._exit")
def _exit(walker: Library, arguments: Arguments) -> Any:
    raise Raised(SystemExit)


# Decorators


@model("stackshake.first", "abc.abstractmethod", "typing.final", "typing.override", "typing.no_type_check")
@model("typing.overload", "typing.runtime_checkable", "functools.total_ordering", "functools.update_wrapper")
def _first(walker: Library, arguments: Arguments) -> Any:
    return arguments.get(0)


@model("typing.cast")
def _second(walker: Library, arguments: Arguments) -> Any:
    return arguments.get(1)


@model("functools.wraps", "stackshake.marks")
def _marks(walker: Library, arguments: Arguments) -> Any:
    """A maker of decorators that change nothing of a call."""
    return walker.library("stackshake.first")


@model("functools.lru_cache", "functools.cache")
def _cache(walker: Library, arguments: Arguments) -> Any:
    function = arguments.get(0, default=None)
    if function is None or isinstance(function, int):
        return walker.library("functools.cache")
    return replace(function, results={}) if type(function) is Function else function


def _method(binds: str, walker: Library, arguments: Arguments) -> Any:
    function = arguments.get(0)
    if type(function) is Decorated:
        function = walker.decorated(function)
    return replace(function, binds=binds) if type(function) is Function else UNKNOWN


MODELS["builtins.staticmethod"] = partial(_method, "nothing")
MODELS["builtins.classmethod"] = partial(_method, "class")


@model("builtins.property")
def _property(walker: Library, arguments: Arguments) -> Any:
    return Property(arguments.get(0, "fget"))


@model("functools.cached_property")
def _cached_property(walker: Library, arguments: Arguments) -> Any:
    return Property(arguments.get(0), cached=True)


@model("functools.partial")
def _partial(walker: Library, arguments: Arguments) -> Any:
    if not arguments.positional or arguments.more_positional or arguments.more_keywords:
        return TRUTHY
    return Bound(arguments.positional[0], tuple(arguments.positional[1:]), dict(arguments.keywords))


@model("dataclasses.dataclass")
def _dataclass(walker: Library, arguments: Arguments) -> Any:
    if not arguments.positional:
        return Bound(walker.library("dataclasses.dataclass"), (), arguments.keywords)
    of = arguments.get(0)
    if type(of) is Class:
        of.is_dataclass = True
        of.keyword_only = truth(arguments.keywords.get("kw_only")) is True
        of.open |= bool(arguments.keywords.get("init") is False and "__init__" not in of.names)
    return of


@model("dataclasses.field")
def _field(walker: Library, arguments: Arguments) -> Any:
    return UNKNOWN if arguments.more_keywords else Field(arguments.keywords)


# Making values


@model("builtins.bool")
def _bool(walker: Library, arguments: Arguments) -> Any:
    return _known(truth(arguments.get(0, default=False)))


@model("builtins.str")
def _str(walker: Library, arguments: Arguments) -> Any:
    return containers.joined([arguments.get(0, default="")])


@model("builtins.len")
def _len(walker: Library, arguments: Arguments) -> Any:
    values, is_whole = elements(arguments.get(0))
    return len(values) if is_whole else TRUTHY if values else UNKNOWN


def _collect(kind: type, walker: Library, arguments: Arguments) -> Any:
    return new_items(walker, kind, *elements(arguments.get(0, default=())))


MODELS.update({f"builtins.{kind.__name__}": partial(_collect, kind) for kind in (list, set, tuple)})
MODELS["builtins.frozenset"] = MODELS["builtins.set"]


@model("builtins.dict", "collections.OrderedDict")
def _dict(walker: Library, arguments: Arguments) -> Any:
    table = Table({}, walker.condition)
    for other in (*arguments.positional, Table(arguments.keywords, open=arguments.more_keywords)):
        containers.update(walker, table, other)
    return table


@model("builtins.dict.fromkeys")
def _fromkeys(walker: Library, arguments: Arguments) -> Any:
    keys, is_whole = elements(arguments.get(0))
    names = dict.fromkeys(filter(containers.is_key, keys), arguments.get(1, default=None))
    return Table(names, walker.condition, not is_whole or not all(map(containers.is_key, keys)))


@model("copy.copy", "copy.deepcopy")
def _copy(walker: Library, arguments: Arguments) -> Any:
    value = arguments.get(0)
    return value if isinstance(value, containers.SCALARS) else UNKNOWN


def _quantifier(settles: bool, walker: Library, arguments: Arguments) -> Any:
    values, is_whole = elements(arguments.get(0))
    answers = set(map(truth, values))
    if settles in answers:
        return settles
    return UNKNOWN if None in answers or not is_whole else not settles


MODELS["builtins.any"] = partial(_quantifier, True)
MODELS["builtins.all"] = partial(_quantifier, False)


@model("builtins.map")
def _map(walker: Library, arguments: Arguments) -> Any:
    values, is_whole = elements(arguments.get(1))
    if not is_whole or len(arguments.positional) != 2 or len(values) > 50:
        return UNKNOWN
    return new_items(walker, list, [walker.call(arguments.get(0), Arguments([value])) for value in values])


@model("builtins.zip")
def _zip(walker: Library, arguments: Arguments) -> Any:
    columns = [elements(value) for value in arguments.positional]
    if arguments.more_positional or not all(is_whole for _, is_whole in columns):
        return UNKNOWN
    return new_items(walker, list, list(zip(*(values for values, _ in columns), strict=False)))


@model("builtins.enumerate")
def _enumerate(walker: Library, arguments: Arguments) -> Any:
    values, is_whole = elements(arguments.get(0))
    start = arguments.get(1, "start", 0)
    return (
        new_items(walker, list, list(enumerate(values, start)))
        if is_whole and type(start) is int
        else UNKNOWN
    )


@model("contextlib.suppress")
def _suppress(walker: Library, arguments: Arguments) -> Any:
    return Record({"suppresses": UNKNOWN if arguments.more_positional else tuple(arguments.positional)})
