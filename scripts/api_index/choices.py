"""Reading a framework against many releases of another package, at the cost of a few readings.

A reading takes one release, and keeps track of those that would have given the same answers to all that it
asked. Its findings hold for each of them, and the next reading takes one of the rest.
"""

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

from inside.checks.reading.values import UNKNOWN

from api_index.sources import WheelSource

T = TypeVar("T")


@functools.cache
def answer(wheel: WheelSource, question: Callable[..., Any], arguments: tuple[Hashable, ...]) -> Any:
    return question(wheel, *arguments)


class Choice:
    """The release that a reading takes of one package, and those that are alike so far."""

    def __init__(self, wheels: Sequence[WheelSource]) -> None:
        self.alike = list(wheels)
        self.wheel = wheels[0]
        self._asked: set[Hashable] = set()

    def ask(self, question: Callable[..., T], *arguments: Hashable) -> T:
        own: T = answer(self.wheel, question, arguments)
        if (question, arguments) not in self._asked:
            self._asked.add((question, arguments))
            self.alike = [each for each in self.alike if answer(each, question, arguments) == own]
        return own

    @property
    def version(self) -> "Varying | str":
        if len(self.alike) == 1:
            return self.wheel.version
        return Varying(self, {each: each.version for each in self.alike})


class Varying:
    """A value that is made from the chosen release's version. It tells releases apart once it is tested."""

    def __init__(self, choice: Choice, values: dict[WheelSource, Any]) -> None:
        self.choice, self.values = choice, values

    def __bool__(self) -> bool:
        return bool(operate(bool, [self]))


def operate(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """The function's result, where its operands may vary; UNKNOWN if it raises."""

    def result(wheel: WheelSource | None) -> Any:
        values = [each.values[wheel] if wheel and isinstance(each, Varying) else each for each in operands]
        try:
            return UNKNOWN if any(value is UNKNOWN for value in values) else function(*values)
        except Exception:
            return UNKNOWN

    choice = next((each.choice for each in operands if isinstance(each, Varying)), None)
    if not choice:
        return result(None)
    values = {wheel: result(wheel) for wheel in choice.alike}
    own = values[choice.wheel]
    if not (isinstance(own, bool) or own is None or own is UNKNOWN):
        return Varying(choice, values)
    choice.alike = [wheel for wheel in choice.alike if values[wheel] is own]
    return own


def readings(
    wheels: Sequence[WheelSource], read: Callable[[Choice], T]
) -> Iterator[tuple[list[WheelSource], T]]:
    """What `read` gives, each time with the releases for which that holds."""
    left = list(wheels)
    while left:
        choice = Choice(left)
        result = read(choice)
        yield choice.alike, result
        left = [each for each in left if each not in choice.alike]
