"""The walker's expressions: their values, as far as those can be told."""

import builtins
from collections.abc import Callable
from typing import Any

from stackshake.analysis import containers, nodes
from stackshake.analysis.containers import elements, new_items
from stackshake.analysis.files import SitePackages
from stackshake.analysis.imports import Settings
from stackshake.analysis.library import Library
from stackshake.analysis.sources import Sources
from stackshake.analysis.values import (
    FALSY,
    MAYBE,
    MISSING,
    TRUTHY,
    UNKNOWN,
    Arguments,
    Class,
    Deferred,
    Frame,
    Function,
    Instance,
    Items,
    Module,
    Named,
    Raised,
    Table,
    Text,
    Unimported,
    merged,
    truth,
)

LONGEST_LOOP = 600  # turns that are read one by one
_BUILT_IN = frozenset(vars(builtins))


class Expressions(Library):
    def __init__(self, site: SitePackages, sources: Sources, settings: Settings) -> None:
        super().__init__(site, sources, settings)
        self._evaluators: dict[type, Callable[[Any, Frame], Any]] = {
            nodes.Name: self._name,
            nodes.Attribute: self._attribute,
            nodes.Call: self._call,
            nodes.Operation: self._operation,
            nodes.Logic: self._logic,
            nodes.Conditional: self._conditional,
            nodes.Subscript: self._subscript,
            nodes.Display: self._display,
            nodes.DictDisplay: self._dict_display,
            nodes.Comprehension: self._comprehension,
            nodes.Formatted: self._formatted,
            nodes.Lambda: self.new_function,
            nodes.Walrus: self._walrus,
            nodes.Opaque: self._opaque,
            nodes.Starred: lambda node, frame: UNKNOWN,
        }

    def value(self, node: nodes.Expression, frame: Frame) -> Any:
        if type(node) is nodes.Constant:
            return node.value
        return self._evaluators[type(node)](node, frame)

    def _name(self, node: nodes.Name, frame: Frame) -> Any:
        name = node.name
        value = frame.names.get(name, MISSING)
        scope = frame.outer
        while value is MISSING and scope:
            value, scope = scope.names.get(name, MISSING), scope.outer
        if value is MISSING:
            value = frame.module.names.get(name, MISSING)
            if value is MISSING:
                return self._unbound(name, frame.module)
        if type(value) is Deferred:
            return self.force(value)
        return UNKNOWN if value is MAYBE else value

    def _unbound(self, name: str, module: Module) -> Any:
        """A module may pass over an import, and then fail where it uses the name."""
        if name in _BUILT_IN:
            return self.library(f"builtins.{name}")
        if name in module.lost and not module.open:
            raise module.lost[name].again_as(NameError)
        outline = module.outline
        if outline and name in outline.imported and name not in outline.globals and not module.open:
            is_top_level = module.loading and not self.stack[-1].function
            if is_top_level and not (module.shallow or outline.makes_names or name in self.patched):
                message = f"name {name!r} is not defined, as the import that binds it is passed over here"
                raise self.failure(NameError, "guard", module.name, message=message)
        is_asked_for = self.stack[-1].guarded and not self.stack[-1].function and not module.open
        if is_asked_for and outline and name not in outline.globals:
            raise Raised(NameError)
        self.unseen_errors += 1
        return UNKNOWN

    def _used(self, node: nodes.Expression, frame: Frame) -> Any:
        """The value of something that is called or looked into, for which None will not do."""
        value = self.value(node, frame)
        if value is None and type(node) is nodes.Name and node.name in frame.module.lost:
            outline = frame.module.outline
            is_global = frame.names is frame.module.names or node.name not in frame.names
            if is_global and outline and node.name not in outline.globals:
                raise frame.module.lost[node.name].again_as(TypeError)
        return value

    def _attribute(self, node: nodes.Attribute, frame: Frame) -> Any:
        holder = self._used(node.holder, frame)
        if holder is UNKNOWN:
            self.unseen_errors += 1
            return UNKNOWN
        frame.line = node.line
        return self.attribute(holder, node.name)

    def _call(self, node: nodes.Call, frame: Frame) -> Any:
        callee = self._used(node.callee, frame)
        arguments = self.arguments(node, frame)
        top = self.stack[-1]
        top.call, top.line = node, node.line
        return self.call(callee, arguments)

    def arguments(self, node: nodes.Call, frame: Frame) -> Arguments:
        positional, is_whole = self._unpacked(node.arguments, frame, keeps_order=True)
        arguments = Arguments(positional, {}, not is_whole, False, node.awaited)
        for name, expression in node.keywords:
            value = self.value(expression, frame)
            if name is not None:
                arguments.keywords[name] = value
            elif type(value) is Table and not value.owner:
                arguments.keywords.update(
                    {key: item for key, item in value.names.items() if type(key) is str}
                )
                arguments.more_keywords |= value.open
            else:
                arguments.more_keywords = True
        return arguments

    def _unpacked(
        self, items: list[nodes.Expression], frame: Frame, keeps_order: bool
    ) -> tuple[list[Any], bool]:
        values: list[Any] = []
        is_whole = True
        for item in items:
            if type(item) is nodes.Starred:
                more, is_all = elements(self.value(item.value, frame))
                is_whole = is_whole and is_all and len(values) < containers.LONGEST
            else:
                more = [self.value(item, frame)]
            if is_whole or not keeps_order:
                values += more
        return values, is_whole

    def _operation(self, node: nodes.Operation, frame: Frame) -> Any:
        operands = [self.value(operand, frame) for operand in node.operands]
        if node.operator in ("In", "NotIn"):
            holder = operands[1]
            if type(holder) is Named and holder.name == "os.environ":
                return self.setting(node.operator == "NotIn")
            if type(holder) is Instance and (method := holder.of.find("__contains__")) is not MISSING:
                answer = truth(self.call(method, Arguments([holder, operands[0]])))
                return UNKNOWN if answer is None else answer == (node.operator == "In")
        return containers.operate(self, node.operator, operands)

    def _logic(self, node: nodes.Logic, frame: Frame, start: int = 0) -> Any:
        last = len(node.operands) - 1
        for place in range(start, last):
            value = self.value(node.operands[place], frame)
            is_true = truth(value)
            if is_true == node.is_or:
                return value
            if is_true is None:
                rest = self.maybe(lambda after=place + 1: self._logic(node, frame, after))  # type: ignore[misc]
                if rest is not MISSING and truth(rest) == node.is_or:
                    return TRUTHY if node.is_or else FALSY
                return UNKNOWN
        return self.value(node.operands[last], frame)

    def _conditional(self, node: nodes.Conditional, frame: Frame) -> Any:
        holds = truth(self.value(node.test, frame))
        if holds is not None:
            return self.value(node.yes if holds else node.no, frame)
        yes, no = (
            self.maybe(lambda: self.value(node.yes, frame)),
            self.maybe(lambda: self.value(node.no, frame)),
        )
        return UNKNOWN if yes is MISSING or no is MISSING else merged(yes, no)

    def _subscript(self, node: nodes.Subscript, frame: Frame) -> Any:
        return self.item(self.value(node.holder, frame), self.value(node.key, frame))

    def item(self, holder: Any, key: Any) -> Any:
        if type(holder) is Class:  # generic, unless it is an enumeration
            return UNKNOWN if holder.foreign else holder
        if type(holder) is Named and holder.name in ("typing.Generic", "typing.Protocol"):
            return holder
        is_not_loaded = holder is self.sys_modules and isinstance(key, str) and key not in self.modules
        if is_not_loaded and self.site.find_module(key):
            self.unseen_errors += 1
            return Unimported(key)
        return containers.item(self, holder, key)

    def _display(self, node: nodes.Display, frame: Frame) -> Any:
        kind = tuple if node.kind == "tuple" else list if node.kind == "list" else set
        return new_items(self, kind, *self._unpacked(node.items, frame, keeps_order=False))

    def _dict_display(self, node: nodes.DictDisplay, frame: Frame) -> Any:
        table = Table({}, self.condition)
        for key, item in node.items:
            if key is None:
                containers.update(self, table, self.value(item, frame))
            elif containers.is_key(name := self.value(key, frame)):
                table.names[name] = self.value(item, frame)
            else:
                self.value(item, frame)
                table.open = True
        return table

    def _comprehension(self, node: nodes.Comprehension, frame: Frame) -> Any:
        inner = Frame(frame.module, {}, frame, frame.function, frame.prefix, frame.of_class, frame.line)
        found = Items(list, [], self.condition)
        self._generate(node, 0, inner, found)
        if node.kind != "dict":
            return new_items(self, set if node.kind == "set" else list, found.values, not found.open)
        table = Table({}, self.condition, found.open)
        containers.update(self, table, Items(list, found.values))
        return table

    def _generate(self, node: nodes.Comprehension, level: int, frame: Frame, found: Items) -> None:
        if level == len(node.loops):
            found.values.append(self.value(node.element, frame))
            return
        target, iterable, tests = node.loops[level]
        values, is_whole = elements(self.value(iterable, frame))
        if not is_whole or len(values) > LONGEST_LOOP:
            found.open = True
            self.unseen_errors += 1
            return
        for value in values:
            self.step()
            if self.steps > self.allowance:
                found.open = True
                return
            self.assign(target, value, frame)
            passes: bool | None = True
            for test in tests:
                if not (passes := truth(self.value(test, frame))):
                    break
            if passes:
                self._generate(node, level + 1, frame, found)
            elif passes is None:
                found.open = True

    def _formatted(self, node: nodes.Formatted, frame: Frame) -> Any:
        return containers.joined([self.value(part, frame) for part in node.parts])

    def _walrus(self, node: nodes.Walrus, frame: Frame) -> Any:
        value = frame.names[node.name] = self.value(node.value, frame)
        return value

    def _opaque(self, node: nodes.Opaque, frame: Frame) -> Any:
        for part in node.parts:
            self.value(part, frame)
        return UNKNOWN

    def new_function(self, node: nodes.FunctionDef | nodes.Lambda, frame: Frame) -> Function:
        defaults = node.signature.defaults
        if frame.module.opaque:  # its body is never read
            return Function(node, frame, dict.fromkeys(defaults, UNKNOWN))
        return Function(node, frame, {name: self.value(default, frame) for name, default in defaults.items()})

    def bind(self, name: str, value: Any, frame: Frame) -> None:
        if not frame.declared or name not in frame.declared:
            frame.names[name] = value
        elif frame.declared[name]:
            self.store(frame.module, name, value)
        else:
            scope = frame.outer
            while scope and name not in scope.names:
                scope = scope.outer
            if scope:
                scope.names[name] = merged(scope.names[name], value) if self.condition else value

    def assign(self, target: nodes.Expression, value: Any, frame: Frame) -> None:
        if type(target) is nodes.Name:
            self.bind(target.name, value, frame)
        elif type(target) is nodes.Attribute:
            self.set_member(self.value(target.holder, frame), target.name, value)
        elif type(target) is nodes.Subscript:
            holder, key = self.value(target.holder, frame), self.value(target.key, frame)
            if holder is self.sys_modules:
                self._enter_module(key, value, frame)
            else:
                containers.set_item(self, holder, key, value)
        elif type(target) is nodes.Display:
            self._unpack(target.items, value, frame)

    def _unpack(self, targets: list[nodes.Expression], value: Any, frame: Frame) -> None:
        values, is_whole = elements(value)
        star = next((place for place, target in enumerate(targets) if type(target) is nodes.Starred), None)
        if star is not None and is_whole and len(values) >= len(targets) - 1:
            end = len(values) - (len(targets) - star - 1)
            values[star:end] = [new_items(self, list, values[star:end])]
        if not is_whole or len(values) != len(targets):
            self.unseen_errors += 1
            values = [UNKNOWN] * len(targets)
        for target, item in zip(targets, values, strict=True):
            self.assign(target.value if type(target) is nodes.Starred else target, item, frame)

    def _enter_module(self, name: Any, value: Any, frame: Frame) -> None:
        """`sys.modules[name] = value`."""
        if not isinstance(name, str):
            is_partly_known = type(name) is Text and (name.start or name.end)
            self.invented.append(name if is_partly_known else Text(f"{frame.module.name}.", "", ""))
            return
        if type(value) is Unimported and value.name == name:
            return
        module = self.modules.get(name)
        if type(module) is Module and module.loading and module.outline and type(value) is not Module:
            if type(value) is Instance and module.outline.hinted:
                module.lazy, module.lazy_line = value.of, frame.line
            else:
                module.open = True
        elif module is None or not self.condition:
            self.modules[name] = UNKNOWN if self.condition or value is None else value
