"""The walker's look-ups in modules, classes and instances. Where source does not tell, a name is there."""

import re
from typing import Any

from stackshake.analysis import containers, nodes
from stackshake.analysis.files import ModuleFile, Unreadable
from stackshake.analysis.imports import Imports
from stackshake.analysis.values import (
    MAYBE,
    MISSING,
    UNKNOWN,
    Arguments,
    Bound,
    Class,
    Decorated,
    Field,
    Frame,
    Function,
    Instance,
    Items,
    Module,
    Named,
    Property,
    Raised,
    Record,
    Super,
    Table,
    Unimported,
    Unknown,
)


class Attributes(Imports):
    def attribute(self, holder: Any, name: str) -> Any:
        """`holder.name`. Raises where one package needs what another lacks."""
        if type(holder) is Unimported:
            holder = self.import_module(holder.name)
        value = self.member(holder, name)
        return self._lacks(holder, name, imported=False) if value is MISSING else value

    def imported_name(self, module: Any, name: str) -> Any:
        """What `from module import name` binds."""
        if type(module) is Module:
            value = self._in_module(module, name, imports=True)
        else:
            value = self.member(module, name)
            if value is UNKNOWN:
                self.unsure()
        return self._lacks(module, name, imported=True) if value is MISSING else value

    def _lacks(self, holder: Any, name: str, imported: bool) -> Any:
        error = ImportError if imported else AttributeError
        if type(holder) is Named:
            raise self.failure(
                error, "import" if imported else "attribute", f"{holder.name}.{name}", "python"
            )
        named = holder.of if type(holder) is Instance else holder
        homes = [named] if type(named) is Module else [one.module for one in named.lineage]
        asker = self.stack[-1].module
        # A package is taken to fit itself, but a class of its own may inherit from another's.
        providers = [home.owner for home in homes if home.owner and home.owner != asker.owner]
        if not providers or (homes[0].owner == asker.owner and not asker.is_users and len(homes) == 1):
            return self.unsure()
        spelt = named.name if type(named) is Module else _as_spelt(named, asker)
        raise self.failure(error, "import" if imported else "attribute", f"{spelt}.{name}", providers[0])

    def member(self, holder: Any, name: str) -> Any:
        """`holder.name`; MISSING if it surely has none."""
        kind = type(holder)
        if kind is Module:
            return self._in_module(holder, name, imports=False)
        if kind is Named:
            return self.library(f"{holder.name}.{name}")
        if kind is Instance:
            return self._in_instance(holder, name)
        if kind is Class:
            return self._in_class(holder, name)
        if kind is Super:
            return self._in_super(holder, name)
        if kind is Record:
            return holder.names.get(name, UNKNOWN)
        if kind is Function:
            return getattr(holder.node, "name", UNKNOWN) if name == "__name__" else UNKNOWN
        if kind is Decorated:
            return self.member(self.decorated(holder), name)
        if kind is Property and name in ("setter", "deleter"):
            return Bound(self.library("stackshake.first"), (holder,))
        if kind is Raised and name == "name" and holder.problem and holder.problem.kind == "module":
            return holder.problem.symbol
        return containers.member(self, holder, name)

    def set_member(self, holder: Any, name: Any, value: Any) -> None:
        if type(holder) not in (Module, Class, Instance):
            return
        held = holder.of.find(name) if type(holder) is Instance and isinstance(name, str) else None
        if not isinstance(name, str) or name == "__class__":
            holder.open = True
        elif type(held) is not Property or held.cached:
            self.store(holder, name, value)
        else:  # its setter is not read
            holder.escaped = True
            if f"_{name}" in holder.names:
                holder.names[f"_{name}"] = UNKNOWN

    def decorated(self, function: Decorated) -> Any:
        if function.result is MISSING:
            function.result = UNKNOWN
            inner = self.decorated(function.inner) if type(function.inner) is Decorated else function.inner
            with self.afresh(), self.inside(Frame(function.frame.module, {}, line=function.frame.line)):
                try:
                    function.result = self.call(function.decorator, Arguments([inner]))
                except Raised:
                    function.result = UNKNOWN
        return function.result

    def settle(self, of: Class) -> None:
        """Read the decorators of a class and its bases. One that gives the class back leaves it plain."""
        for holder in of.lineage:
            decorators, holder.decorators = holder.decorators, []
            if not decorators or not all(type(decorator) is Function for decorator in decorators):
                continue
            holder.open = holder.handed_over = False
            with self.afresh(), self.inside(Frame(holder.module, {}, line=holder.node.line)):
                try:
                    is_kept = all(self.call(one, Arguments([holder])) is holder for one in decorators)
                except Raised:
                    is_kept = False
            holder.open |= holder.handed_over or not is_kept

    def _in_module(self, module: Module, name: str, imports: bool) -> Any:
        value = module.names.get(name, MISSING)
        if value is not MISSING and (value := self.force(value)) is not MAYBE:
            return value
        if name == "__dict__":
            return Table(module.names, open=True, owner=module)
        file = module.file
        if file and file.kind in ("extension", "bytecode"):
            return Named(f"{module.name}.{name}")
        if value is MISSING and (value := self._served(module, name)) not in (MISSING, UNKNOWN):
            return value
        if file and file.is_package and (inner := self._submodule(module, name, imports)) is not MISSING:
            return inner
        if value is MISSING and not self._may_have(module, name):
            return MISSING
        return UNKNOWN if module.loading or not imports or value is not MAYBE else self.unsure()

    def _may_have(self, module: Module, name: str) -> bool:
        if not (module.file and module.outline):
            return True
        if module.loading or name in self.patched or name in module.outline.globals:
            return True
        if (name.startswith("__") and name != "__version__") or self.is_added_by_plugin(module, name):
            return True
        stubs = self.knowledge.stubs.get(self.settings.accelerator, {}).get(module.name)
        if not (module.open and stubs):
            return module.open or (module.opaque and self.spells(module.file, "setattr"))
        distribution = module.file.distribution
        if re.fullmatch(stubs.unlisted, name) or not all(map(distribution.has, stubs.files)):
            return True
        return any(self.spells(module.file, name, path) for path in (module.file.path, *stubs.files))

    def spells(self, file: ModuleFile, word: str, path: str = "") -> bool:
        try:
            return word in self.sources.words(file.distribution, path or file.path)
        except Unreadable as error:
            self.cannot_read(file.distribution, path or file.path, error)
            return True

    def _submodule(self, package: Module, name: str, imports: bool) -> Any:
        """A submodule is an attribute once anything has imported it, which the walk may not have seen."""
        full_name = f"{package.name}.{name}"
        if full_name in self.modules:
            return self.import_module(full_name)
        if name.startswith("__") and not imports:
            return MISSING
        assert package.file
        if not self.site.find_in(package.file.locations, full_name):
            return self.unsure() if imports and self.locate(full_name, package) else MISSING
        if imports or package.lazy:
            return self.import_module(full_name)
        if not package.shallow:
            return UNKNOWN
        try:
            with self.afresh():
                return self.import_module(full_name)
        except Raised:
            return UNKNOWN

    def _served(self, module: Module, name: str) -> Any:
        """A name that a module makes when it is asked for."""
        if module.lazy:
            if self.condition and self.stack[-1].module.owner not in self.watched:
                return UNKNOWN
            with self.inside(Frame(module, module.names, line=module.lazy_line)):
                value = self._lazily_imported(module, module.lazy, name)
            if not isinstance(value, Unknown) and value is not MISSING:
                module.names[name] = value
            return value
        hook = module.names.get("__getattr__")
        return MISSING if hook is None else self._ask_hook(self.force(hook), name)

    def _ask_hook(self, hook: Any, name: str) -> Any:
        if any(frame.function is hook for frame in self.stack[-3:]):
            return MISSING
        self.allowance = max(self.allowance, self.steps + 200)
        try:
            return self.call(hook, Arguments([name]))
        except Raised as raised:
            if raised.problem or not raised.is_a(AttributeError):
                raise
            return MISSING

    def _lazily_imported(self, module: Module, loader: Class, name: str) -> Any:
        """A name of a package that has put a loader in its place, by its table or its type hints."""
        assert module.outline and module.file
        for table in [value for value in module.names.values() if type(value) is Table]:
            for inner, names in table.names.items():
                if isinstance(inner, str) and type(names) is Items and name in names.values:
                    return self.imported_name(self.import_module(f"{module.name}.{inner}"), name)
        has_stars = False
        for hint in module.outline.hinted:
            source = self.absolute_name(hint.module, hint.level, module.package)
            for original, bound, _ in hint.names:
                has_stars |= original == "*"
                if bound == name and source and source != module.name:
                    return self._optional_name(source, original)
        if has_stars and not self.settings.searches_packages:
            return UNKNOWN
        if has_stars and (exporter := self._exporter(module.file, name)):
            return self._optional_name(exporter, name)
        if not module.outline.hinted or self.spells(module.file, name):
            return UNKNOWN
        return UNKNOWN if name.endswith(self._made_up_endings(loader)) else MISSING

    def _optional_name(self, source: str, name: str) -> Any:
        """In place of a name whose module needs an absent package, a loader gives a dummy."""
        try:
            return self.imported_name(self.import_module(source), name)
        except Raised as raised:
            if raised.problem and raised.problem.kind in ("import", "attribute", "call", "native"):
                raise
            return self.unsure()

    def _exporter(self, package: ModuleFile, name: str) -> str | None:
        """The module below a package that defines a name and lists it."""
        try:
            homes = self.sources.definitions(package.distribution, package.name.partition(".")[0]).get(
                name, ()
            )
            for home in homes:
                file = self.site.find_module(home) if home.startswith(f"{package.name}.") else None
                if file and f'"{name}"' in self.sources.text(file.distribution, file.path):
                    return home
        except Unreadable as error:
            self.cannot_read(package.distribution, package.path, error)
        return None

    def _made_up_endings(self, loader: Class) -> tuple[str, ...]:
        """The endings of names that a loader serves although no module has them."""
        hook = loader.find("__getattr__")
        if type(hook) is not Function or not isinstance(hook.node, nodes.FunctionDef):
            return ("",)
        file = hook.frame.module.file
        assert file
        lines = self.sources.lines(file.distribution, file.path)[hook.node.line : hook.node.last_line]
        return tuple(re.findall(r"""\.endswith\(["'](\w+)["']\)""", "\n".join(lines)))

    def _in_class(self, holder: Class, name: str) -> Any:
        if name in ("__name__", "__qualname__"):
            return holder.node.name
        if name == "__module__":
            return holder.module.name
        value = holder.find(name)
        if value is MISSING:
            return MISSING if self._surely_lacks(holder, name) else UNKNOWN
        value = self._as_member(value, holder, None)
        return value if holder.is_plain or type(value) in (Function, Bound, Class) else UNKNOWN

    def _in_instance(self, holder: Instance, name: str) -> Any:
        of = holder.of
        if name == "__class__":
            return of
        if name == "__dict__":
            return Table(holder.names, holder.born, open=True, owner=holder)
        if name in holder.names:
            value = holder.names[name]
            return UNKNOWN if value is MAYBE else value
        value = of.find(name)
        if value is MISSING:
            if holder.open or not self._surely_lacks(of, name):
                return UNKNOWN
            hook = of.find("__getattr__")
            return MISSING if hook is MISSING else self._ask_instance(holder, hook, name)
        value = self._as_member(value, of, holder)
        if type(value) is Property:
            result = self.call(value.getter, Arguments([holder]))
            if value.cached:
                self.store(holder, name, result)
            return result
        if type(value) in (Function, Bound):
            return value
        may_be_set = holder.escaped and any(name in outline.fields for outline in _outlines(of))
        return UNKNOWN if holder.open or may_be_set or not of.is_plain else value

    def _ask_instance(self, holder: Instance, hook: Any, name: str) -> Any:
        """A `__getattr__` that looks only in its class's constants has no name that the class lacks."""
        value = self._ask_hook(Bound(hook, (holder,)), name)
        if not isinstance(value, Unknown) or self.stack[-1].module.is_users or type(hook) is not Function:
            return value
        file, node = hook.frame.module.file, hook.node
        if not (file and isinstance(node, nodes.FunctionDef)):
            return value
        text = "\n".join(self.sources.lines(file.distribution, file.path)[node.line : node.last_line])
        asked = node.signature.positional[-1]
        in_data = (
            rf"\[{asked}\b|(?<!__getattr__)[(,] ?{asked}[,)]| in (?!self\.(?:[A-Z]|__dict__:))[\w.]+[:( \n]"
        )
        tests = "\n".join(line for line in text.splitlines() if not re.search(r"\bfor\b|^\s*#|f\"", line))
        return MISSING if "raise AttributeError" in text and not re.search(in_data, tests + "\n") else value

    def _in_super(self, holder: Super, name: str) -> Any:
        instance = holder.of if isinstance(holder.of, Instance) else None
        of = holder.of.of if isinstance(holder.of, Instance) else holder.of
        if name == "__init__" and instance:
            return Bound(self.library("stackshake.initialise"), (instance, holder.after))
        value = of.find(name, holder.after)
        if value is MISSING:
            if name == "__setattr__" and instance:
                return Bound(self.library("builtins.setattr"), (instance,))
            if name == "__getattr__" and not of.foreign:
                raise Raised(AttributeError)
            return UNKNOWN
        value = self._as_member(value, of, instance)
        return (
            self.call(value.getter, Arguments([instance])) if type(value) is Property and instance else value
        )

    def _as_member(self, value: Any, of: Class, instance: Instance | None) -> Any:
        """What a class holds, as a look-up through the class or an instance gives it."""
        if type(value) is Decorated:
            value = self.decorated(value)
            if isinstance(value, Unknown) and instance:
                return Bound(UNKNOWN, (instance,))
        kind = type(value)
        if kind is Function:
            if value.binds == "class":
                return Bound(value, (of,))
            return Bound(value, (instance,)) if instance and value.binds == "instance" else value
        if kind is Property:
            return value if instance else UNKNOWN
        is_descriptor = kind is Instance and (value.of.foreign or value.of.find("__get__") is not MISSING)
        return UNKNOWN if is_descriptor or kind is Field or value is MAYBE else value

    def _surely_lacks(self, of: Class, name: str) -> bool:
        """Whether no module of a class's lineage so much as spells the name."""
        self.settle(of)
        if not of.is_plain or name in self.patched or name.startswith("__"):
            return False
        if any(holder.module.opaque for holder in of.lineage):
            return False  # its constructor is not read
        if of.find("__getattribute__") is not MISSING:
            return False
        return not any(not one.module.file or self.spells(one.module.file, name) for one in of.lineage)


def _as_spelt(of: Class, asker: Module) -> str:
    """A class's name as a module imports it, or else right below its top-level package."""
    imported = (origin for origin in asker.origins.values() if origin.endswith(f".{of.node.name}"))
    return next(imported, f"{of.name.partition('.')[0]}.{of.node.name}")


def _outlines(of: Class) -> list[nodes.Outline]:
    return [one.module.outline for one in of.lineage if one.module.outline]
