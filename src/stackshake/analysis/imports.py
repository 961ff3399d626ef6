"""The walker's imports: finding modules, running each once, and loading compiled libraries."""

import builtins
import functools
import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from stackshake.analysis import nodes
from stackshake.analysis.files import DistributionFiles, ModuleFile, SitePackages, Unreadable
from stackshake.analysis.flow import Flow
from stackshake.analysis.native import LoadFault, NativeLibraries
from stackshake.analysis.problems import UnreadSource
from stackshake.analysis.sources import Sources
from stackshake.analysis.values import (
    MISSING,
    TRUTHY,
    UNKNOWN,
    Arguments,
    Frame,
    Instance,
    Items,
    Module,
    Raised,
    Table,
    Text,
    Unknown,
)
from stackshake.catalogue import entry_points

SITE = "/site-packages"  # where `__file__` says that packages are
LONGEST_CHAIN = 150  # of modules that import one another
# The steps in which the calls of one top-level statement are entered.
LIBRARY_ALLOWANCE, USERS_ALLOWANCE = 3000, 150_000


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What a walk assumes."""

    accelerator: str = "cuda"
    # Where only a part of an environment is given: the top-level modules that are known to be absent.
    absent: frozenset[str] | None = None
    versions: dict[str, str] = field(default_factory=dict)  # and those of the distributions that are left out
    shallow: frozenset[str] = frozenset()  # the distributions that are only asked what they offer
    reads_libraries: bool = True
    searches_packages: bool = True  # for the module that defines a name, which reads all their files
    # A project holds scripts for other environments, so its own imports of absent packages are passed over.
    is_project: bool = False
    progress: Callable[[str], None] | None = None


class Imports(Flow):
    def __init__(self, site: SitePackages, sources: Sources, settings: Settings) -> None:
        super().__init__(site, sources)
        self.settings = settings
        self.knowledge = entry_points.knowledge()
        self.modules: dict[str, Any] = {"__main__": UNKNOWN}
        self.sys_modules = Table(self.modules, open=True, owner=Module("sys"))
        self.module_count = 0
        self.users_modules: list[Module] = []
        self.packages: dict[str, None] = {}
        self.patched: set[str] = set()  # the attributes that any module which was read sets anywhere
        self.invented: list[Text] = []  # the names of modules that code provides in place of files
        self.finders: list[tuple[str, Any]] = []  # in sys.meta_path, each with the module that put it there
        self.added_paths: dict[
            tuple[DistributionFiles, str | None], None
        ] = {}  # to sys.path; None if unknown
        self.for_other_stacks: set[str] = set()  # the project's files that import an absent package
        self._failed: dict[str, tuple[Raised, int]] = {}  # with the height of the stack at that import
        self._chain = 0
        self._native = NativeLibraries(site)

    def import_module(self, name: str) -> Any:
        """The module of this absolute name, after its parents. Raises what the import would."""
        if (module := self.modules.get(name, MISSING)) is not MISSING:
            return module if module is not None else self.unsure()
        if name in self._failed:
            raise self._failed_again(name)
        parent_name, _, last = name.rpartition(".")
        top = name.partition(".")[0]
        if top in self.site.standard_library or (top == "packaging" and self.settings.absent is not None):
            return self.library(name)
        parent = self.import_module(parent_name) if parent_name else None
        if name in self.modules:
            return self.import_module(name)
        if parent_name and not (isinstance(parent, Module) and parent.file):
            return self.unsure()
        file = self.locate(name, parent)
        if isinstance(file, Unknown):
            return self.unsure()
        if not file:
            return self._lacks_module(name, parent)
        if self.condition and self.stack[-1].module.owner not in self.watched:
            return self.unsure()
        module = self.run_module(file)
        if parent:
            parent.names[last] = module
        return module

    def locate(self, name: str, parent: Module | None) -> ModuleFile | Unknown | None:
        """A module's file; None if it surely has none."""
        try:
            if parent and parent.file:
                found = self.site.find_in(parent.file.locations, name)
            else:
                found = self.site.find_module(name) or self._beside_script(name)
            if found:
                return found
            return UNKNOWN if self._may_exist(name, parent) else None
        except Unreadable as error:
            self.unread[
                UnreadSource(package=parent.owner if parent else None, file="", reason=str(error))
            ] = None
            return UNKNOWN

    def _beside_script(self, name: str) -> ModuleFile | None:
        """A script's own folder is on sys.path."""
        asker = self.stack[-1].module
        if not (asker.file and asker.is_users):
            return None
        return self.site.find_in([(asker.file.distribution.root, posixpath.dirname(asker.file.path))], name)

    def _may_exist(self, name: str, parent: Module | None) -> bool:
        if any(pattern.fits(name) for pattern in self.invented):
            return True
        if any(self._finds(finder, name) for home, finder in self.finders if name.startswith(f"{home}.")):
            return True
        if parent and parent.file and parent.file.kind != "namespace":
            return self._may_have_submodule(parent, parent.file, name.rpartition(".")[2])
        if self.settings.absent is not None:
            return name not in self.settings.absent
        for package, reason in self.site.unread.items():
            self.unread[UnreadSource(package=package, file="", reason=reason)] = None
        providers = self.knowledge.provided_by.get(name, ())
        if self.site.unread or any(
            one in (self.settings.accelerator, *self.site.distributions) for one in providers
        ):
            return True
        asker = self.stack[-1].module
        if asker.distribution and asker.owner and _has_copy(asker.distribution, name):
            return True
        return any(self._is_vendored(name, *added) for added in self.added_paths)

    def _finds(self, finder: Any, name: str) -> bool:
        method = finder.of.find("find_spec") if type(finder) is Instance else MISSING
        try:
            with self.afresh():
                return method is MISSING or self.call(method, Arguments([finder, name, UNKNOWN])) is not None
        except Raised:
            return True

    def _may_have_submodule(self, parent: Module, file: ModuleFile, last: str) -> bool:
        if file.kind != "source" or not parent.outline or self.is_added_by_plugin(parent, last):
            return True
        if not file.distribution.complete and ("_" in last or last == "version"):
            return True  # compiled and generated modules are named so
        search_path = parent.names.get("__path__")
        if search_path is not None and not (type(search_path) is Items and len(search_path.values) == 1):
            return True
        spelt = self.sources.words(file.distribution, file.path)
        return {"sys", "modules", last} <= spelt and not parent.lazy

    def is_added_by_plugin(self, module: Module, name: str) -> bool:
        for top in self.knowledge.extended_by.get(module.owner or "", ()):
            plugin = self.site.find_module(top)
            if not plugin:
                continue
            if name in self.sources.definitions(plugin.distribution, top) or self.site.find_module(
                f"{top}.{name}"
            ):
                return True
        return False

    def _is_vendored(self, name: str, distribution: DistributionFiles, folder: str | None) -> bool:
        if folder is not None:
            return self.site.find_in([(distribution.root, folder)], name) is not None
        if not distribution.name:
            return any(f"/{name}/" in path or path.endswith(f"/{name}.py") for path in distribution.paths)
        return _has_copy(distribution, name)

    def _lacks_module(self, name: str, parent: Module | None) -> Any:
        asker = self.stack[-1]
        if parent and parent.file and parent.file.kind != "namespace":
            if parent.owner == asker.module.owner and asker.module.file:
                return self.unsure()  # a package is taken to fit itself
            raise self.failure(ModuleNotFoundError, "import", name, parent.owner)
        if parent and parent.is_users:
            return self.unsure()
        raised = self.failure(ModuleNotFoundError, "module", name)
        if self.settings.is_project and asker.module.is_users and not asker.guarded:
            if not asker.function:
                self.for_other_stacks.add(self.file_name(asker.module))
                self.record(raised, certain=False)
            return self.unsure()
        raise raised

    def _failed_again(self, name: str) -> Raised:
        first, height = self._failed[name]
        here = tuple(map(self.place, self.stack))
        copies = []
        for one in first.with_later():
            copies.append(Raised(one.kind, one.problem, one.message))
            copies[-1].places = here + one.places[height:]
        copies[0].later = tuple(copies[1:])
        return copies[0]

    def run_module(self, file: ModuleFile, as_script: bool = False) -> Any:
        """Read a module's top level. Gives what then stands for it in sys.modules."""
        opaque = file.distribution.name in self.knowledge.opaque
        shallow = opaque or file.distribution.name in self.settings.shallow
        module = Module(file.name, file, shallow=shallow, opaque=opaque)
        self._count(file.distribution)
        if module.is_users:
            self.users_modules.append(module)
        if not as_script:
            self.modules[file.name] = module
        try:
            if file.is_package and "." not in file.name and not module.is_users:
                self._load(
                    functools.partial(self._native.import_fault, file.distribution),
                    file.distribution,
                    file.path,
                )
            if file.kind == "source" and not _is_compiled(file):
                self._run_source(module, file, "__main__" if as_script else file.name)
            elif file.kind != "namespace":
                module.open = True
                if file.kind == "extension":
                    self.load_library(file.distribution, file.path)
        except Raised as raised:
            if not as_script:
                self.modules.pop(file.name, None)
                self._failed[file.name] = raised, len(self.stack)
            raise
        return module if as_script else self.modules.get(file.name, module)

    def _count(self, distribution: DistributionFiles) -> None:
        self.module_count += 1
        if distribution.name and distribution.name not in self.packages:
            self.packages[distribution.name] = None
            if self.settings.progress:
                self.settings.progress(distribution.name)

    def _run_source(self, module: Module, file: ModuleFile, name: str) -> None:
        try:
            if self._chain >= LONGEST_CHAIN:
                raise Unreadable(f"it is at the end of a chain of more than {LONGEST_CHAIN} imports")
            outline = module.outline = self.sources.outline(file.distribution, file.path)
        except Unreadable as error:
            module.open = True
            self.cannot_read(file.distribution, file.path, error)
            return
        self.patched |= outline.patches
        path = f"{SITE}/{file.path}"
        module.names.update(
            __name__=name,
            __package__=module.package,
            __file__=TRUTHY if module.is_users else path,
            __spec__=TRUTHY,
            __doc__=UNKNOWN,
        )
        if file.is_package:
            module.names["__path__"] = Items(list, [posixpath.dirname(path)])
        module.loading = True
        self._chain += 1
        try:
            with self.afresh(), self.inside(Frame(module, module.names)) as frame:
                self.run_top_level(outline.body, frame)
                for found in filter(self.site.find_module, self.knowledge.discovered.get(name, ())):
                    self.import_module(found)
        finally:
            self._chain -= 1
            module.loading = False
        if outline.makes_names and "__getattr__" not in module.names and not module.lazy:
            module.open = True

    def run_top_level(self, body: list[nodes.AnyStatement], frame: Frame) -> None:
        """A name that another package lacks does not end the reading, so that one answer names them all."""
        module = frame.module
        allowance = USERS_ALLOWANCE if module.is_users else LIBRARY_ALLOWANCE
        failures: list[Raised] = []
        for statement in body:
            self.allowance = self.steps + allowance
            try:
                self.block((statement,), frame)
            except Raised as raised:
                module.open = True
                if raised.problem or isinstance(statement, nodes.Import | nodes.ImportFrom):
                    failures += raised.with_later()
                elif raised.is_a(ImportError) and not module.shallow:
                    failures.append(raised)
                if (
                    raised.problem
                    and raised.problem.kind in ("module", "guard", "native")
                    and not module.is_users
                ):
                    break
        if failures:
            failures[0].later = tuple(failures[1:50])
            raise failures[0]

    def load_library(self, distribution: DistributionFiles, path: str, error: type = ImportError) -> None:
        """Raises what loading a compiled library would."""
        self._load(functools.partial(self._native.load_fault, distribution, path), distribution, path, error)

    def _load(
        self,
        find_fault: Callable[[], LoadFault | None],
        distribution: DistributionFiles,
        path: str,
        error: type = ImportError,
    ) -> None:
        if not self.settings.reads_libraries:
            return
        try:
            fault = find_fault()
        except Unreadable as reason:
            self.cannot_read(distribution, path, reason)
            self.unsure()
            return
        if not fault:
            return
        if fault.exception != "ImportError":
            error = getattr(builtins, fault.exception, error)
        raised = self.failure(error, "native", fault.library or path, fault.provider, fault.message)
        assert raised.problem
        raised.problem = replace(
            raised.problem,
            package=distribution.name or None,
            file=fault.library or path,
            line=0,
            cause=fault.cause,
        )
        raised.places += (self.place(self.stack[-1]),)
        raise raised

    def absolute_name(self, name: str, level: int, package: str) -> str | None:
        """None for a relative import that leads above the top."""
        if not level:
            return name
        parts = package.split(".") if package else []
        if level > len(parts):
            return None
        return ".".join([*parts[: len(parts) - level + 1], *filter(None, [name])])


def _is_compiled(file: ModuleFile) -> bool:
    """Whether a source file only lies beside what Cython or mypyc made of it, which is what Python loads."""
    folder, name = posixpath.split(file.path)
    return bool(file.distribution.name) and name.removesuffix(".py") in _compiled_in(
        file.distribution, folder
    )


@functools.lru_cache(maxsize=256)
def _compiled_in(distribution: DistributionFiles, folder: str) -> set[str]:
    names = distribution.names_in(folder)
    return {name.partition(".")[0] for name in names if re.search(r"\.(cpython-.*|abi3)\.so$", name)} - {
        "__init__"
    }


def _has_copy(distribution: DistributionFiles, name: str) -> bool:
    """Whether a distribution keeps another's top-level module in a folder that it may put on sys.path."""
    pattern = re.compile(rf"(vendor|third_?party|extern)[^/]*/([^/]+-[^/]+/)?{re.escape(name)}(/|\.py$)")
    return any(pattern.search(path) for path in distribution.paths if name in path)
