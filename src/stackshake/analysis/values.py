"""The values that the walker has in place of a run's objects.

Text, numbers, None, tuples, versions, paths and the built-in types stand for themselves.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from stackshake.analysis import nodes
from stackshake.analysis.files import DistributionFiles, ModuleFile
from stackshake.analysis.problems import Problem


class Unknown:
    """A value that reading cannot tell, though it may know its truth."""

    __slots__ = ("truth",)

    def __init__(self, truth: bool | None = None) -> None:
        self.truth = truth


UNKNOWN, TRUTHY, FALSY = Unknown(), Unknown(True), Unknown(False)
MAYBE = Unknown()  # of a name or key that may not be bound at all
MISSING: Any = object()  # of one that surely is not


class Named(Unknown):
    """Something of the standard library or of a compiled module, known only by its dotted name."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.truth, self.name = None, name


class Unimported(Unknown):
    """An installed module that is imported when it is first looked into."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.truth, self.name = True, name


class Text(Unknown):
    """A string of which only the two ends are known."""

    __slots__ = ("end", "start", "words")

    def __init__(self, start: str, end: str, words: str) -> None:
        self.truth = True if words.strip("…") else None
        self.start, self.end = start, end
        self.words = words  # with an ellipsis for each unknown part

    def fits(self, text: str) -> bool:
        return text.startswith(self.start) and text.endswith(self.end)


class Either(Unknown):
    """One of several classes, chosen by a setting."""

    __slots__ = ("classes",)

    def __init__(self, classes: tuple[Class, ...]) -> None:
        self.truth, self.classes = True, classes


@dataclass(eq=False, repr=False, slots=True)
class Condition:
    """An undecided condition that the walk is under."""

    place: str
    depth: int  # the height of the stack at the outermost such condition


@dataclass(eq=False, repr=False, slots=True)
class Items:
    """A list or set. An open one holds these values and perhaps more, in any order."""

    kind: type
    values: list[Any]
    born: Condition | None = None  # under any other condition, a change may or may not happen
    open: bool = False


@dataclass(eq=False, repr=False, slots=True)
class Table:
    """A dictionary. An open one may have more keys."""

    names: dict[Any, Any]
    born: Condition | None = None
    open: bool = False
    owner: Module | Instance | None = None  # whose attributes these are


@dataclass(eq=False, repr=False, slots=True)
class Module:
    """An imported module. An open one may have names that the walk has not seen bound."""

    name: str
    file: ModuleFile | None = None  # None for one of the standard library, or one that code has made
    outline: nodes.Outline | None = None
    names: dict[str, Any] = field(default_factory=dict)
    born: Condition | None = None
    open: bool = False
    loading: bool = False
    shallow: bool = False  # only what others use of its top level is read
    opaque: bool = False  # and none of its functions
    lazy: Class | None = None  # the class of the object that has taken its place in sys.modules
    lazy_line: int = 0
    origins: dict[str, str] = field(default_factory=dict)  # the dotted name of each imported name
    lost: dict[str, Raised] = field(default_factory=dict)  # why each name of a caught import is not bound

    @property
    def distribution(self) -> DistributionFiles | None:
        return self.file.distribution if self.file else None

    @property
    def owner(self) -> str | None:
        """The name of its distribution. The user's code has none."""
        return (self.file.distribution.name or None) if self.file else None

    @property
    def is_users(self) -> bool:
        return self.file is not None and not self.file.distribution.name

    @property
    def package(self) -> str:
        """What its relative imports start from."""
        return self.name if self.file and self.file.is_package else self.name.rpartition(".")[0]


@dataclass(eq=False, repr=False, slots=True)
class Function:
    node: nodes.FunctionDef | nodes.Lambda
    frame: Frame  # in which it was defined
    defaults: dict[str, Any]
    binds: str = "instance"  # as a method: the instance, the class or nothing
    results: dict[Any, Any] | None = None  # by arguments, if it is cached

    @property
    def name(self) -> str:
        return self.frame.qualified(getattr(self.node, "name", "<lambda>"))


@dataclass(eq=False, repr=False, slots=True)
class Class:
    name: str  # dotted
    module: Module
    node: nodes.ClassDef
    names: dict[str, Any] = field(default_factory=dict)
    lineage: list[Class] = field(default_factory=list)  # itself and its bases, in the order of look-up
    foreign: list[Any] = field(default_factory=list)  # the bases that have no source
    born: Condition | None = None
    open: bool = False  # a decorator or metaclass that was not read may have changed it
    decorators: list[Any] = field(default_factory=list)  # those that are not read yet
    handed_over: bool = False  # code that was not read has had it
    is_dataclass: bool = False  # its fields are the parameters of its constructor
    is_record: bool = False  # and so are those of its subclasses
    keyword_only: bool = False

    def find(self, name: str, after: Class | None = None) -> Any:
        """An attribute as the first class of its lineage holds it, or the first behind `after`."""
        start = self.lineage.index(after) + 1 if after in self.lineage else 0
        for holder in self.lineage[start:]:
            if name in holder.names:
                return holder.names[name]
        return MISSING

    @property
    def is_plain(self) -> bool:
        """Whether its source says all that it holds."""
        return not self.foreign and not any(holder.open for holder in self.lineage)


@dataclass(eq=False, repr=False, slots=True)
class Instance:
    of: Class
    names: dict[str, Any] = field(default_factory=dict)
    born: Condition | None = None
    open: bool = False  # it may have attributes that its class does not spell
    escaped: bool = False  # code that was not read has had it


@dataclass(eq=False, repr=False, slots=True)
class Property:
    getter: Any
    cached: bool = False


@dataclass(eq=False, repr=False, slots=True)
class Super:
    after: Class
    of: Instance | Class


@dataclass(eq=False, repr=False, slots=True)
class Field:
    """The result of `dataclasses.field`."""

    options: Mapping[str, Any]


@dataclass(eq=False, repr=False, slots=True)
class Decorated:
    """A function under a decorator, which is applied only when the function is used."""

    decorator: Any
    inner: Any
    frame: Frame
    result: Any = MISSING


@dataclass(eq=False, repr=False, slots=True)
class Deferred:
    """A binding of a shallow module, which is worked out when it is first read."""

    compute: Callable[[], Any] | None
    result: Any = UNKNOWN


@dataclass(eq=False, repr=False, slots=True)
class Arguments:
    positional: list[Any]
    keywords: dict[str, Any] = field(default_factory=dict)
    more_positional: bool = False  # a `*` hides more
    more_keywords: bool = False
    awaited: bool = False

    def after(self, *first: Any) -> Arguments:
        """These arguments, behind `first`."""
        positional = [*first, *self.positional]
        return Arguments(positional, self.keywords, self.more_positional, self.more_keywords, self.awaited)

    def get(self, place: int, name: str = "", default: Any = UNKNOWN) -> Any:
        if place < len(self.positional):
            return self.positional[place]
        return self.keywords.get(name, UNKNOWN if self.more_positional or self.more_keywords else default)


@dataclass(eq=False, repr=False, slots=True)
class Bound:
    """A method of an object, or the result of `functools.partial`."""

    function: Any
    first: tuple[Any, ...]
    keywords: dict[str, Any] | None = None


@dataclass(eq=False, repr=False, slots=True)
class Model:
    """A function of Python's own that the walker imitates."""

    run: Callable[[Arguments], Any]


@dataclass(eq=False, repr=False, slots=True)
class Record:
    """An object of the standard library of which some attributes are known, such as a module's spec."""

    names: dict[str, Any]


@dataclass(eq=False, repr=False, slots=True)
class Frame:
    """The running code of a module, class or function."""

    module: Module
    names: dict[str, Any]
    outer: Frame | None = None  # the function whose names it sees
    function: Function | None = None
    prefix: str = ""  # the dotted name below which it defines things
    of_class: Class | None = None  # the class whose body it is, or lies in
    line: int = 0
    call: nodes.Call | None = None  # the last that it made
    results: list[Any] = field(default_factory=list)
    may_leave: frozenset[str] = frozenset()  # how an undecided branch has left: return, break or continue
    declared: dict[str, bool] | None = None  # its global (True) and nonlocal names
    forwards: frozenset[str] = frozenset()  # the keywords that its `**` has taken
    guarded: int = 0  # how many `try` blocks it is in
    handling: Raised | None = None
    guessed: bool = False  # it has taken an environment variable to be unset

    def qualified(self, name: str) -> str:
        return f"{self.prefix or self.module.name}.{name}"


class Raised(Exception):
    """An exception of the run that is being read."""

    def __init__(self, kind: Any, problem: Problem | None = None, message: str = "") -> None:
        self.kind = kind  # its class
        self.problem = problem  # None if it says nothing of the environment, or may be a misreading
        self.message = message
        self.places: tuple[str, ...] = ()  # the stack, where it has a problem
        self.later: tuple[Raised, ...] = ()  # what else is wrong in the modules that it ended

    def is_a(self, kind: Any) -> bool | None:
        """Whether `except kind` catches it."""
        if isinstance(self.kind, Unknown) and kind in (Exception, BaseException):
            return True
        return is_subclass(self.kind, kind)

    def again_as(self, kind: Any) -> Raised:
        """Another exception with the same cause."""
        raised = Raised(kind, self.problem, self.message)
        raised.places, raised.later = self.places, self.later
        return raised

    def with_later(self) -> Iterator[Raised]:
        yield self
        yield from self.later


_PLAIN = (str, int, float, bool, bytes, type(None))
_DEFINITIONS = (Module, Class, Function)


def truth(value: Any) -> bool | None:
    kind = type(value)
    if kind in _PLAIN or kind is tuple:
        return bool(value)
    if isinstance(value, Unknown):
        return value.truth
    if kind is Items:
        return True if value.values else (None if value.open else False)
    if kind is Table:
        if any(item is not MAYBE for item in value.names.values()):
            return True
        return None if value.open or value.names else False
    if kind is Instance:
        sized = value.of.find("__len__") is not MISSING or value.of.find("__bool__") is not MISSING
        return None if sized or value.of.foreign else True
    return bool(value) if kind is range else True


def merged(one: Any, other: Any, is_item: bool = False) -> Any:
    """A value that stands for either of two."""
    if one is other:
        return one
    if one is MISSING or other is MISSING or one is MAYBE or other is MAYBE:
        return MAYBE
    kind = type(one)
    if kind is Deferred or type(other) is Deferred:
        return UNKNOWN
    if one is None or other is None:
        module = other if one is None else one
        if type(module) is Unimported:  # None stands in only where it is not installed
            return module
    if kind is type(other):
        if kind in _PLAIN and one == other:
            return one
        if kind in (Named, Unimported) and one.name == other.name:
            return one
        if kind is tuple and len(one) == len(other) and not is_item:
            return tuple(merged(mine, theirs, True) for mine, theirs in zip(one, other, strict=True))
        if kind is Class:
            return Either((one, other))
    is_true = truth(one)
    if is_true is None or is_true != truth(other):
        return UNKNOWN
    return TRUTHY if is_true else FALSY


def is_subclass(kind: Any, base: Any) -> bool | None:
    if isinstance(base, tuple):
        answers = [is_subclass(kind, one) for one in base]
        return True if True in answers else (None if None in answers else False)
    if isinstance(kind, type):
        if isinstance(base, type):
            return issubclass(kind, base)
        return False if isinstance(base, Class) and not base.open else None
    if not isinstance(kind, Class):
        return None
    if base in kind.lineage or base is object:
        return True
    if not isinstance(base, Class | type):
        return None
    answer = is_subclass_of_any(kind.foreign, base)
    return None if answer is False and isinstance(base, Class) and base.open else answer


def is_subclass_of_any(kinds: list[Any], base: Any) -> bool | None:
    answers = [is_subclass(kind, base) for kind in kinds]
    return True if True in answers else (None if None in answers else False)


def escape(value: Any, depth: int = 0) -> None:
    """Forget what code that is not read may change of a value."""
    kind = type(value)
    if kind is Items:
        value.open = True
    elif kind is Table:
        value.open = True
        if value.owner:
            value.owner.open = True
        else:
            value.names.update(dict.fromkeys(value.names, MAYBE))
    elif kind is Instance:
        value.escaped = True
        for name, held in value.names.items():
            if held is not MAYBE and not isinstance(held, (*_DEFINITIONS, Instance)):
                value.names[name] = UNKNOWN
    elif kind is Class:
        value.handed_over = True
    elif kind is Bound and depth < 2:
        for first in value.first:
            escape(first, depth + 1)


def words(value: Any) -> str:
    """A message as far as it is known, on one line."""
    if isinstance(value, Text):
        value = value.words
    return re.sub(r"\s+", " ", value).strip()[:300] if isinstance(value, str) else ""
