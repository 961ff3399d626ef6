"""The walker's calls: arguments are held against the signature, and the function is read where it pays."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from stackshake.analysis import containers, nodes, parsing
from stackshake.analysis.attributes import Attributes
from stackshake.analysis.files import SitePackages, Unreadable
from stackshake.analysis.imports import Settings
from stackshake.analysis.sources import Sources
from stackshake.analysis.values import (
    MAYBE,
    MISSING,
    UNKNOWN,
    Arguments,
    Bound,
    Class,
    Decorated,
    Either,
    Field,
    Frame,
    Function,
    Instance,
    Model,
    Module,
    Named,
    Property,
    Raised,
    Table,
    escape,
    is_subclass,
    merged,
    truth,
    words,
)

DEEPEST_CALL = 40  # below a module's top level
# Under an undecided condition: how deep calls are entered, and for how many steps. More where it is watched.
UNDECIDED_DEPTH, UNDECIDED_ALLOWANCE = 2, 100
WATCHED_DEPTH, WATCHED_ALLOWANCE = 4, 600


class Misfit(Exception):
    """Why arguments do not fit a signature, as the end of a sentence that names the callee."""

    def __init__(self, reason: str, refused: Sequence[str] = ()) -> None:
        self.reason, self.refused = reason, refused


class Calls(Attributes):
    def __init__(self, site: SitePackages, sources: Sources, settings: Settings) -> None:
        super().__init__(site, sources, settings)
        self.fitting_calls: set[tuple[str | None, str, int, str | None]] = (
            set()
        )  # from package, module, line to
        self.last_entered: Function | None = None
        self._bodies: dict[int, list[nodes.AnyStatement] | None] = {}
        self._kept: list[nodes.FunctionDef] = []  # so that no other node gets their ids
        self._depth = 0

    def call(self, callee: Any, arguments: Arguments) -> Any:
        kind = type(callee)
        if kind is Function:
            return self._call_function(callee, arguments)
        if kind is Bound:
            arguments = arguments.after(*callee.first)
            if callee.keywords:
                arguments.keywords = callee.keywords | arguments.keywords
            return self.call(callee.function, arguments)
        if kind is Model:
            return callee.run(arguments)
        if kind is Class:
            return self._instantiate(callee, arguments)
        if kind is Decorated:
            return self.call(self.decorated(callee), arguments)
        if kind is Named or kind is type:
            return self.call_library(callee, arguments)
        if kind is Either:
            return self._call_either(callee, arguments)
        if kind is Instance and (method := callee.of.find("__call__")) is not MISSING:
            return self.call(method, arguments.after(callee))
        return self.not_entered(arguments)

    @abstractmethod
    def call_library(self, callee: Named | type, arguments: Arguments) -> Any: ...

    def not_entered(self, arguments: Arguments) -> Any:
        """The result of a call that is not read. It may raise, and may change what it is given."""
        for value in (*arguments.positional, *arguments.keywords.values()):
            escape(value)
        self.unseen_errors += 1
        return UNKNOWN

    def _call_either(self, callee: Either, arguments: Arguments) -> Any:
        def branch(chosen: Class) -> None:
            self.call(chosen, arguments)

        one, other = callee.classes
        watched, self.watched = self.watched, set()  # the arguments are meant for only one of them
        try:
            self.undecided(Frame(self.stack[-1].module, {}), lambda: branch(one), lambda: branch(other))
        finally:
            self.watched = watched
        return UNKNOWN

    def _call_function(self, function: Function, arguments: Arguments) -> Any:
        module, node = function.frame.module, function.node
        try:
            names = _bind(node.signature, function.defaults, arguments)
        except Misfit as misfit:
            return self._misfits(misfit, module, function.name, arguments)
        self._fits(module)
        key = None
        if function.results is not None:
            key = containers.cache_key(names.values())
            if key in function.results:
                return function.results[key]
        if isinstance(node, nodes.FunctionDef):
            if module.opaque and not (node.name == "__getattr__" and not function.frame.prefix):
                return self._opaque_result(arguments)
            if (node.is_async and not arguments.awaited) or not self._enters(function):
                self.unseen_import_errors += 1
                return self.not_entered(arguments)
        result = self.run_function(function, names).results[0]
        if key is not None and function.results is not None and self.condition is None:
            function.results[key] = result
        self.last_entered = function
        return result

    def _fits(self, callee: Module) -> None:
        caller = self.stack[-1]
        if caller.module.owner in self.watched and caller.module.owner != callee.owner:
            self.fitting_calls.add((caller.module.owner, caller.module.name, caller.line, callee.owner))

    def _opaque_result(self, arguments: Arguments) -> Any:
        for value in arguments.positional:
            if type(value) is Instance:
                value.escaped = True
            else:
                escape(value)
        self.unseen_errors += 1
        return UNKNOWN

    def _enters(self, function: Function) -> bool:
        if self.steps > self.allowance or self._depth >= DEEPEST_CALL:
            return False
        if sum(frame.function is function for frame in self.stack[-8:]) > 2:
            return False
        if not self.condition:
            return True
        depth = self.condition.depth
        is_watched = self.stack[min(depth, len(self.stack)) - 1].module.owner in self.watched
        return len(self.stack) - depth < (WATCHED_DEPTH if is_watched else UNDECIDED_DEPTH)

    def run_function(self, function: Function, names: dict[str, Any]) -> Frame:
        """Read a function's body. The frame that it ends with has the one result."""
        home, node = function.frame, function.node
        outer = home if home.function else home.outer
        frame = Frame(home.module, names, outer, function, f"{function.name}.<locals>", home.of_class)
        if star := node.signature.double_star:
            names[star].born = self.condition
            frame.forwards = frozenset(names[star].names)
        condition, allowance, caller = self.condition, self.allowance, self.stack[-1]
        if condition:
            share = WATCHED_ALLOWANCE if caller.module.owner in self.watched else UNDECIDED_ALLOWANCE
            self.allowance = min(allowance, self.steps + share)
        allowed_at_first = self.allowance
        self.stack.append(frame)
        self._depth += 1
        try:
            if isinstance(node, nodes.Lambda):
                frame.line = home.line
                frame.results.append(
                    self.value(node.result, frame) if self._depth < DEEPEST_CALL else UNKNOWN
                )
            elif (body := self._body(function, node)) is None:
                frame.results.append(self.not_entered(Arguments(list(names.values()))))
            elif not self.block(body, frame):
                frame.results.append(None)
        except Raised as raised:
            if self.condition is condition:
                raise
            self.pass_over(raised)  # it may have returned before
        finally:
            self.stack.pop()
            self._depth -= 1
            self.condition = condition
            self.allowance = allowance + self.allowance - allowed_at_first
            caller.guessed |= frame.guessed and caller.function is not None
        frame.results = [reduce(merged, frame.results or [UNKNOWN])]
        return frame

    def _body(self, function: Function, node: nodes.FunctionDef) -> list[nodes.AnyStatement] | None:
        if id(node) not in self._bodies:
            file = function.frame.module.file
            assert file
            try:
                body = parsing.function_body(self.sources.lines(file.distribution, file.path), node)
            except Unreadable as error:
                self.cannot_read(file.distribution, file.path, error)
                body = None
            self._bodies[id(node)] = body
            self._kept.append(node)
        return self._bodies[id(node)]

    def _misfits(self, misfit: Misfit, callee: Module, name: str, arguments: Arguments) -> Any:
        """Raises for the line that wrote the arguments, unless that is in the callee's own package."""
        depth = 0
        for frame in reversed(self.stack[1:]):
            signature = frame.function.node.signature if frame.function else None
            if not (signature and frame.call and _hands_on(frame, frame.call, signature, misfit.refused)):
                break
            depth += 1
        caller = self.stack[-1 - depth]
        if caller.module.owner == callee.owner or not caller.call:
            return self.not_entered(arguments)
        if depth and (first_called := self.stack[-depth].function) and not first_called.frame.function:
            name = first_called.name
        head, dot, rest = nodes.dotted(caller.call.callee).partition(".")
        if head in caller.module.origins:
            name = caller.module.origins[head] + dot + rest
        symbol = f"{name.removesuffix('.__init__')}({', '.join(misfit.refused)})"
        raised = self.failure(TypeError, "call", symbol, callee.owner, misfit.reason, depth)
        assert raised.problem
        raised.problem = replace(raised.problem, line=caller.call.line)
        receiver = arguments.get(0)
        if self.condition and type(receiver) is Instance and caller.of_class in receiver.of.lineage[1:]:
            self.record(raised, certain=False)  # an override that no longer fits its base is worth a warning
        raise raised

    def _instantiate(self, of: Class, arguments: Arguments) -> Any:
        if of.foreign:
            if is_subclass(of, BaseException):
                return Raised(of, message=words(arguments.get(0)))
            if property in of.foreign:
                return Property(arguments.get(0), cached="cached" in of.node.name)
        self.settle(of)
        instance = Instance(of, born=self.condition, open=arguments.more_keywords)
        if any(isinstance(base, Named) and base.name == "types.ModuleType" for base in of.foreign):
            instance.open = True
            return instance
        if of.open or of.find("__new__") is not MISSING:
            self.not_entered(arguments)
            return UNKNOWN
        self.initialise(instance, None, arguments)
        return instance

    def initialise(self, instance: Instance, after: Class | None, arguments: Arguments) -> None:
        """Run the first constructor of an instance's lineage, or the first behind `after`."""
        lineage = instance.of.lineage
        for holder in lineage[lineage.index(after) + 1 if after in lineage else 0 :]:
            is_hooked = any("__init_subclass__" in base.names for base in holder.lineage[1:])
            if "__init__" in holder.names and not (holder.open and holder.is_dataclass):
                self.call(holder.names["__init__"], arguments.after(instance))
                return
            if holder.is_dataclass and not holder.open and not is_hooked:
                self._fill_fields(instance, holder, arguments)
                return
            if holder.open or is_hooked:
                break
        if arguments.positional or arguments.keywords or not instance.of.is_plain:
            instance.open = True
            self.not_entered(arguments)

    def _fill_fields(self, instance: Instance, of: Class, arguments: Arguments) -> None:
        """The constructor of a dataclass."""
        signature, defaults, init_only = _fields_signature(of)
        try:
            names = _bind(signature, defaults, arguments)
        except Misfit as misfit:
            instance.open = True
            if not any(base.open for base in of.lineage):
                self._misfits(misfit, of.module, of.name, arguments)
            return
        self._fits(of.module)
        for name, value in names.items():
            if type(value) is Field:
                names[name] = self.call(value.options["default_factory"], Arguments([]))
        instance.names.update({name: value for name, value in names.items() if name not in init_only})
        if (finish := instance.of.find("__post_init__")) is not MISSING:
            self.call(finish, Arguments([instance, *(names[name] for name in init_only if name in names)]))


def _hands_on(frame: Frame, call: nodes.Call, signature: nodes.Signature, refused: Sequence[str]) -> bool:
    """Whether a function only passes on what its own caller gave."""
    if frame.forwards.intersection(refused):
        return all(name not in refused for name, _ in call.keywords)
    starred = [one.value for one in call.arguments if isinstance(one, nodes.Starred)]
    return bool(signature.star) and nodes.Name(signature.star) in starred


def _fields_signature(of: Class) -> tuple[nodes.Signature, dict[str, Any], list[str]]:
    """A dataclass's parameters, their defaults, and the names of those that are no attributes."""
    is_keyword_only: dict[str, bool] = {}
    defaults, init_only = {}, []
    for holder in reversed(of.lineage):
        keyword_only = holder.keyword_only
        if not holder.is_dataclass:
            continue
        for name, marker in holder.node.fields:
            keyword_only |= marker == "KW_ONLY"
            if marker in ("ClassVar", "KW_ONLY"):
                continue
            default = holder.find(name)
            is_keyword_only[name] = keyword_only
            if type(default) is Field:
                options = default.options
                is_keyword_only[name] = truth(options.get("kw_only", keyword_only)) is not False
                if options.get("init") is False:
                    del is_keyword_only[name]
                if "default_factory" not in options:
                    default = options.get("default", MISSING)
            if default is not MISSING:
                defaults[name] = default
            if marker == "InitVar":
                init_only.append(name)
    positional = [name for name, only in is_keyword_only.items() if not only]
    keywords = [name for name, only in is_keyword_only.items() if only]
    return nodes.Signature(positional, keywords, {}), defaults, init_only


def parameters(callee: Any) -> nodes.Signature | None:
    """What `inspect.signature` would show of a function or class, where source tells."""
    if type(callee) is Bound:
        return parameters(callee.function)
    if type(callee) is Function:
        return None if callee.frame.function else callee.node.signature
    if type(callee) is Class and not any(holder.open for holder in callee.lineage):
        for holder in callee.lineage:
            if "__init__" in holder.names:
                return parameters(holder.names["__init__"])
            if holder.is_dataclass:
                return _fields_signature(holder)[0]
    return None


def _bind(signature: nodes.Signature, defaults: dict[str, Any], arguments: Arguments) -> dict[str, Any]:
    """The value of each parameter. Raises Misfit."""
    places, given = signature.positional, arguments.positional
    names = dict(zip(places, given, strict=False))
    if signature.star:
        names[signature.star] = UNKNOWN if arguments.more_positional else tuple(given[len(places) :])
    elif len(given) > len(places):
        raise Misfit(f"takes {len(places)} positional arguments, not {len(given)}")
    rest, refused = {}, []
    for name, value in arguments.keywords.items():
        if name in signature.keyword_only or name in places[signature.positional_only :]:
            if name in names and value is not MAYBE:
                raise Misfit(f"gets the argument {name} twice")
            names.setdefault(name, UNKNOWN if value is MAYBE else value)
        elif signature.double_star:
            rest[name] = value
        elif value is not MAYBE:
            refused.append(name)
    if refused:
        raise Misfit(f"takes no keyword {', '.join(refused)}", refused)
    for name in (*places[len(given) :], *signature.keyword_only):
        if name in names:
            continue
        if arguments.more_keywords or (arguments.more_positional and name in places):
            names[name] = UNKNOWN
        elif name in defaults:
            names[name] = defaults[name]
        else:
            raise Misfit(f"needs the argument {name}")
    if signature.double_star:
        names[signature.double_star] = Table(rest, open=arguments.more_keywords)
    return names
