"""The `framework` probe's check of calls: starting an engine takes a card, so `analysis` reads them."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

from stackshake.analysis import starts
from stackshake.analysis.files import SitePackages
from stackshake.analysis.imports import Settings
from stackshake.analysis.problems import Problem
from stackshake.analysis.run import reading
from stackshake.analysis.sources import Sources, module_name
from stackshake.analysis.walker import Walker
from stackshake.catalogue.components import COMPONENTS, distribution
from stackshake.frameworks.base import EntryPoint, Framework
from stackshake.probing.context import ProbeContext
from stackshake.probing.fork_server import ForkServer
from stackshake.probing.sandbox_files import sandbox_packages

_ONE_WALK = threading.Lock()  # a walk changes the process's limit of recursion


@dataclass(kw_only=True)
class CallCheck:
    """What the functions that every run goes through need of the engine."""

    failures: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # on those that depend on the user's settings
    untested: list[str] = field(default_factory=list)
    fitting: int = 0  # the calls that were held against a signature


def check_calls(
    context: ProbeContext, side: ForkServer, framework: Framework, entries: Sequence[EntryPoint]
) -> CallCheck:
    engines = {entry.engine for entry in entries if entry.engine and side.has(entry.engine)}
    if not engines:
        return CallCheck()
    # Frameworks ask transformers what is installed.
    keys = [framework.key, *framework.builds_on, *engines, "transformers"]
    modules = {COMPONENTS[key].module or key: distribution(key) for key in keys}
    absent = {
        component.module for key, component in COMPONENTS.items() if component.module and not side.has(key)
    }
    own, providers = distribution(framework.key), set(map(distribution, engines))
    with sandbox_packages(side.link, modules, context.options.import_deadline) as (packages, versions):
        settings = Settings(
            accelerator=side.accelerator,
            absent=frozenset(absent),
            versions=versions,
            shallow=frozenset(modules.values()) - {own},
            reads_libraries=False,
            searches_packages=False,
        )
        site = SitePackages(packages.values(), python=side.versions.get("python", "3.11"))
        check = CallCheck()
        with _ONE_WALK, reading():
            walker = Walker(site, Sources(), settings)
            walker.watched = {own}
            for entry in entries:
                module, functions = starts.read_entry_point(walker, entry)
                if module and entry.runs and entry.engine in engines and not functions:
                    title = _title(own, versions)
                    check.untested.append(f"{module} of {title} has none of {', '.join(entry.runs)}")
    check.untested += [
        f"{unread.file or unread.package} was not read: {unread.reason}" for unread in walker.unread
    ]
    check.fitting = sum(callee in providers for *_, callee in walker.fitting_calls)
    for problem in walker.problems.values():
        if problem.package == own and problem.provider in providers:
            sentence = _sentence(problem, versions)
            if problem.certain:
                check.failures.append(sentence)
            else:
                check.notes.append(f"fails only under the condition at {problem.condition}: {sentence}")
    return check


def _title(name: str | None, versions: dict[str, str]) -> str:
    return f"{name} {versions.get(name or '', '')}".strip()


def _sentence(problem: Problem, versions: dict[str, str]) -> str:
    caller, provider = _title(problem.package, versions), _title(problem.provider, versions)
    place = f"(in {module_name(problem.file)}, line {problem.line})"
    if problem.kind != "call":
        return f"{caller} needs {problem.symbol}, which {provider} does not have {place}"
    *above, name = problem.symbol.partition("(")[0].split(".")
    if above and above[-1][:1].isupper():
        name = f"{above[-1]}.{name}"
    return f"{caller} calls {name}, which in {provider} {problem.message} {place}"
