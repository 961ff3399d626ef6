"""Whether one release offers a name, or takes a keyword."""

from functools import partial
from typing import Any

from stackshake.analysis import nodes, starts
from stackshake.analysis.files import DistributionFiles, SitePackages
from stackshake.analysis.imports import Settings
from stackshake.analysis.sources import Sources
from stackshake.analysis.values import MISSING, UNKNOWN, Arguments, Class, Module, Raised, Unknown
from stackshake.analysis.walker import Walker


class Offers:
    """One distribution, alone. Whatever else it imports is taken to be installed."""

    def __init__(self, distribution: DistributionFiles, sources: Sources, python: str = "3.11") -> None:
        settings = Settings(absent=frozenset(), shallow=frozenset([distribution.name]), reads_libraries=False)
        self._walker = Walker(SitePackages([distribution], python=python), sources, settings)

    def has(self, symbol: str) -> bool | None:
        """For `a.b.Name`, or `a.b.Name(keyword, ...)`. None where the source does not tell."""
        self._walker.unread.clear()
        answer = starts.start(self._walker, partial(self._look_up, symbol))
        return None if answer is MISSING or self._walker.unread else answer

    def _look_up(self, symbol: str) -> bool | None:
        walker = self._walker
        name, is_call, keywords = symbol.removesuffix(")").partition("(")
        path, *rest = name.split(".")
        if not walker.site.find_module(path):
            return False
        while rest and walker.site.find_module(f"{path}.{rest[0]}"):
            path += f".{rest.pop(0)}"
        if not rest:
            return None if is_call else True
        value = holder = walker.import_module(path)
        for part in rest:
            holder, value = value, walker.member(value, part)
            if value is MISSING:
                return False
        if is_call:
            return self._takes(value, keywords.split(", ")) if keywords else None
        is_bound = isinstance(holder, Module) and rest[-1] in holder.names
        is_defined = isinstance(holder, Class) and holder.find(rest[-1]) is not MISSING
        return True if is_bound or is_defined or not isinstance(value, Unknown) else None

    def _takes(self, callee: Any, keywords: list[str]) -> bool | None:
        walker = self._walker
        if isinstance(callee, Unknown):
            return None
        walker.problems.clear()
        walker.stack[-1].call = nodes.Call(nodes.Opaque([]), [], [], 0)
        try:
            walker.call(callee, Arguments([], dict.fromkeys(keywords, UNKNOWN), more_keywords=True))
        except Raised as raised:
            walker.record(raised, certain=True)
        return not any(problem.kind == "call" for problem in walker.problems.values())
