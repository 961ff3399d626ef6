"""Reading a whole environment and the user's code: the one way into `analysis`."""

import gc
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from packaging.utils import canonicalize_name

from stackshake.analysis import kept, nodes, starts, user_code
from stackshake.analysis.files import DistributionFiles, SitePackages, Unreadable
from stackshake.analysis.imports import Settings
from stackshake.analysis.offers import Offers
from stackshake.analysis.problems import Analysis, Problem, UnreadSource
from stackshake.analysis.sources import Sources
from stackshake.analysis.user_code import UserFile
from stackshake.analysis.walker import Walker
from stackshake.catalogue.components import distribution as distribution_of
from stackshake.catalogue.entry_points import knowledge
from stackshake.frameworks import FRAMEWORKS
from stackshake.frameworks.base import EntryPoint, Framework
from stackshake.locking import remembered
from stackshake.util.versions import predates

_LARGE_WALK = 500  # modules


@dataclass(frozen=True)
class _KeptAnalysis:
    """An analysis, with the state of the user's files that it read."""

    analysis: Analysis
    states: kept.States


def analyse(
    site: SitePackages,
    roots: Iterable[str],
    code: Sequence[Path] = (),
    accelerator: str = "cuda",
    progress: Callable[[str], None] | None = None,
) -> Analysis:
    """What would fail in a run that starts at the user's code and at the distributions `roots`.

    Code shows how a package is used, and so takes the place of its usual entry points. Files that are named
    one by one are the whole run. Beside a folder, a root that the code does not import is still loaded.
    `progress` is told the name of each distribution that the walk comes to.
    """
    sources = Sources()
    folders, files = user_code.find(code, sources)
    is_project = any(path.is_dir() for path in code)
    settings = Settings(accelerator=accelerator, is_project=is_project, progress=progress)
    names: list[str] = sorted({canonicalize_name(root) for root in roots})
    listed = [(one.file.distribution.root, one.file.path, one.is_named) for one in files]
    where = os.getcwd() if code else ""  # from which the user's files are named
    entry = kept.entry(site, "analysis", names, accelerator, is_project, bool(code), listed, where)
    earlier = remembered.recall(entry, _KeptAnalysis) if entry else None
    if earlier and kept.still_hold(earlier.states):
        return earlier.analysis
    if gc.get_freeze_count():
        gc.unfreeze()
        gc.collect()
    with reading():
        walker = Walker(site.with_folders(folders) if folders else site, sources, settings)
        analysis = _walk(walker, files, names, has_code=bool(code))
        if analysis.modules > _LARGE_WALK:
            gc.freeze()  # its garbage takes long to collect, and is left to the next walk, if there is one
    states = kept.states_of(folders)
    if entry and _is_lasting(analysis) and kept.still_hold(states):
        remembered.remember(entry, _KeptAnalysis(analysis, states))
    return analysis


def _walk(walker: Walker, files: Sequence[UserFile], roots: Sequence[str], has_code: bool) -> Analysis:
    site, is_project = walker.site, walker.settings.is_project
    starts.read_user_code(walker, files)
    used = set(walker.packages)
    for name in roots:
        if name in site.unread:
            walker.unread[UnreadSource(package=name, file="", reason=site.unread[name])] = None
        elif (root := site.distribution(name)) and (is_project or name not in used):
            certain = not has_code or (is_project and name not in used)
            starts.start(walker, partial(_read_root, walker, root, certain))
    for name in list(walker.packages):
        starts.start(walker, partial(_read_plugins, walker, name, name in used or is_project or not has_code))
    return _outcome(walker)


def _is_lasting(analysis: Analysis) -> bool:
    """Whether all was read. A library may be judged by its build tag only because it could not be."""
    by_tag = any(problem.cause == "built-for-other-torch" for problem in analysis.problems)
    return not analysis.unread and not by_tag


@contextmanager
def reading() -> Iterator[None]:
    """Room for a walk, whose stack is deep and whose many objects all live to its end."""
    limit, collects = sys.getrecursionlimit(), gc.isenabled()
    sys.setrecursionlimit(max(limit, 6000))
    gc.disable()
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
        if collects:
            gc.enable()


def _read_root(walker: Walker, root: DistributionFiles, certain: bool) -> None:
    knowledge = walker.knowledge
    places = knowledge.usual.get(root.name) or starts.main_modules(root)
    on_accelerator = knowledge.on_accelerator.get(walker.settings.accelerator, {}).get(root.name, ())
    for place in (*places, *on_accelerator):
        starts.start(walker, partial(starts.load, walker, place), certain)
    for framework in FRAMEWORKS.values():
        if distribution_of(framework.key) == root.name:
            walker.watched.add(root.name)
            for entry in entry_points(framework, root.version, walker.site):
                starts.read_entry_point(walker, entry, certain)
            walker.watched.discard(root.name)


def entry_points(framework: Framework, version: str, site: SitePackages) -> Iterator[EntryPoint]:
    """The parts that this release of a framework has, and that a run in this environment can use."""
    for entry in framework.entry_points:
        if predates(version, entry.since) or (entry.before and not predates(version, entry.before)):
            continue
        if not entry.engine or site.distribution(distribution_of(entry.engine)):
            yield entry
        elif not entry.needs_engine:
            yield replace(entry, runs=tuple(name for module, name in entry.runs_in() if not module))


def _read_plugins(walker: Walker, host: str, certain: bool) -> None:
    groups = walker.knowledge.plugin_groups.get(host, ())
    for group in groups:
        starts.read_plugins(walker, group, certain)
    on_accelerator = walker.knowledge.on_accelerator.get(walker.settings.accelerator, {})
    for name, places in on_accelerator.items():
        plugin = walker.site.distribution(name)
        if plugin and name != host and set(groups) & set(plugin.metadata.entry_points):
            for place in places:
                starts.start(walker, partial(starts.load, walker, place), certain)


def _outcome(walker: Walker) -> Analysis:
    problems: dict[tuple[object, ...], Problem] = {}
    loaded_on = walker.knowledge.on_accelerator
    for_other_hardware = {name for packages in loaded_on.values() for name in packages}
    for_other_hardware -= set(loaded_on.get(walker.settings.accelerator, ()))
    for problem in walker.problems.values():
        if problem.kind == "native" and not problem.certain and problem.package in for_other_hardware:
            continue
        last_users = [problem.file] if problem.package is None else []
        entered_from = [place.rpartition(":")[0] for place in problem.reached_from[:1]]
        is_users_choice = walker.settings.is_project and last_users and problem.kind == "module"
        if is_users_choice or walker.for_other_stacks.intersection(last_users or entered_from):
            problem = replace(problem, certain=False)
        is_absent = problem.kind == "module" and not problem.certain
        key = (problem.symbol,) if is_absent else (problem.file, problem.line, problem.symbol)
        problems.setdefault(key, replace(problem, moved_to=_moved_to(walker, problem)))
    ordered = sorted(problems.values(), key=lambda problem: (not problem.certain, problem.kind == "module"))
    return Analysis(
        problems=tuple(ordered),
        packages=tuple(sorted(walker.packages)),
        modules=walker.module_count,
        unread=tuple(walker.unread),
        only_imports=_only_imports(walker),
    )


def _only_imports(walker: Walker) -> bool:
    outlines = [module.outline for module in walker.users_modules]
    if walker.settings.is_project or not outlines:
        return False
    return all(
        outline and all(isinstance(statement, nodes.Import | nodes.ImportFrom) for statement in outline.body)
        for outline in outlines
    )


def _moved_to(walker: Walker, problem: Problem) -> str | None:
    """The one other place in which the provider has a class, function or module of that name."""
    provider = walker.site.distribution(problem.provider or "")
    if problem.kind not in ("import", "attribute") or not provider:
        return None
    top, name = problem.symbol.partition(".")[0], problem.symbol.rpartition(".")[2]
    homes: Sequence[str] = ()
    with suppress(Unreadable):
        homes = walker.sources.definitions(provider, top).get(name, ())
    moved = f"{homes[0]}.{name}" if len(homes) == 1 else None
    return moved if moved != problem.symbol else None


def default_roots(site: SitePackages) -> list[str]:
    """Where a run of a frozen environment starts: what nothing else requires, and the frameworks."""
    return kept.kept(site, "roots", list[str], partial(_default_roots, site))


def _default_roots(site: SitePackages) -> list[str]:
    markers = {"extra": "", "python_version": ".".join(map(str, site.python_version[:2]))}
    markers |= {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": site.arch}
    required: set[str] = set()
    optional: set[str] = set()
    for distribution in site.distributions.values():
        for requirement in distribution.metadata.requirements:
            name = canonicalize_name(requirement.name)
            if name != distribution.name:
                is_required = not requirement.marker or requirement.marker.evaluate(markers)
                (required if is_required else optional).add(name)
    frameworks = {key: distribution_of(key) for key in FRAMEWORKS if site.distribution(distribution_of(key))}
    beneath = {
        other for key in frameworks for other in FRAMEWORKS[key].builds_on if FRAMEWORKS[other].entry_points
    }
    # What an extra may have brought is a root only if it is a package that people ask for.
    free = set(site.distributions) - required - (optional - set(knowledge().usual))
    return sorted(free | {name for key, name in frameworks.items() if key not in beneath} | set(site.unread))


def offers(distribution: DistributionFiles, symbol: str, python: str = "3.11") -> bool | None:
    """Whether a distribution's files have a dotted name, such as `vllm.LLM` or `vllm.LLM(worker_cls)`.

    None where they do not tell. Whatever else it imports is taken to be installed.
    """
    with reading():
        return Offers(distribution, Sources(), python).has(symbol)
