"""The values that a reading of wheels has in place of real modules, classes and functions."""

import ast
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from inside.checks.reading.values import Definition, Function

from api_index import offers
from api_index.choices import Choice, answer
from api_index.sources import WheelSource


@dataclass(frozen=True)
class OwnModule:
    """A module of the release that is being read."""

    name: str


@dataclass(frozen=True)
class Defined:
    """One of its classes or functions."""

    module: str
    node: Function | ast.ClassDef


@dataclass(frozen=True)
class Offered(Definition):
    """A module, class or function of an indexed package that it uses."""

    path: offers.Path
    bound: bool = False  # a method of an instance

    @property
    def top(self) -> str:
        return self.path[0].partition(".")[0]


@dataclass(frozen=True)
class Library:
    """Something of the few other packages by which code asks about its installation."""

    name: str


@dataclass(frozen=True)
class Parameters:
    """`inspect.signature` of something offered, or its parameters."""

    choice: Choice
    path: offers.Path

    def __contains__(self, name: str) -> bool:
        found = self.choice.ask(offers.has_parameter, self.path, name)
        if found is None:
            raise LookupError(name)
        return found


@dataclass(frozen=True, kw_only=True)
class Need:
    """What a release needs of another package, and does not get."""

    kind: str  # this and `symbol` are as in the catalogue's Need
    symbol: str
    what: str  # goes on from the release's name, as "imports vllm.LLM"
    where: str  # its module
    of: str | None = None  # the top-level name of that package; None if only a comparison of readings tells
    # The question to which a release that does not offer it gives a true answer.
    question: tuple[Callable[..., object], tuple[Hashable, ...]] | None = None
    failure: str = "api-mismatch"
    unless: str = ""  # a package that mends it when it is installed

    def offered_by(self, wheel: WheelSource) -> bool:
        return self.question is not None and not answer(wheel, *self.question)
