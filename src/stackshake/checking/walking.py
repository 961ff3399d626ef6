"""The findings of reading an environment's own source and compiled libraries."""

from collections.abc import Sequence
from dataclasses import dataclass

from stackshake.analysis.files import SitePackages
from stackshake.analysis.native_overlaps import Overlap, find_overlaps
from stackshake.analysis.problems import Problem
from stackshake.analysis.run import analyse, default_roots
from stackshake.checking.model import Finding, NoData
from stackshake.checking.releases import Side
from stackshake.checking.settling import Settled
from stackshake.results.versions import package_key
from stackshake.util.progress import Progress

# The modules of packages that `pip freeze` leaves out, installed or not.
_UNLISTED_BY_PIP = ("setuptools", "pkg_resources", "distutils", "pip", "wheel")
_VERBS = {"module": "imports", "import": "imports", "attribute": "uses", "call": "calls"}


@dataclass(frozen=True, kw_only=True)
class Walked:
    """What one reading found, and how much it read."""

    findings: tuple[Finding, ...]
    no_data: tuple[NoData, ...]
    packages: int
    modules: int
    only_imports: bool  # the run that was read ends with its imports


def walk(settled: Settled, side: Side, progress: Progress) -> Walked:
    site = settled.site
    assert site
    with progress.task("read the source") as task:
        analysis = analyse(site, _roots(settled, site), settled.setup.code, side.accelerator, task.update)
    findings = []
    no_data: list[NoData] = []

    def leave_open(package: str, reason: str) -> None:
        key = package_key(package) if package else ""
        if not key or all(key != missing.package for missing in (*settled.no_data, *no_data)):
            version = settled.versions.get(key, "")
            no_data.append(NoData(side=side.name, package=key, version=version, decides=True, reason=reason))

    for problem in analysis.problems:
        if problem.certain and (reason := _why_absence_proves_nothing(problem, settled)):
            leave_open("", f"{problem.file}:{problem.line} imports {problem.symbol}, {reason}")
        else:
            findings.append(_finding(problem, side, site))
    findings += (_overlap_finding(overlap, side) for overlap in find_overlaps(site))
    for unread in analysis.unread:
        reason = f"{unread.file}: {unread.reason}" if unread.file else unread.reason
        leave_open(unread.package or "", reason)
    return Walked(
        findings=tuple(findings),
        no_data=tuple(no_data),
        packages=len(analysis.packages),
        modules=analysis.modules,
        only_imports=analysis.only_imports and not no_data,
    )


def _roots(settled: Settled, site: SitePackages) -> Sequence[str]:
    """The packages at which a run starts."""
    asked = settled.file.asked_for(settled.python, settled.setup.arch) if settled.file else None
    if asked is None:
        return list(default_roots(site))
    return sorted(asked & site.distributions.keys())


def _why_absence_proves_nothing(problem: Problem, settled: Settled) -> str:
    if problem.kind != "module" or not settled.file:
        return ""
    if settled.setup.is_typed and not settled.setup.is_whole and problem.package is None:
        return "which is not among the given packages"
    if any(not missing.package for missing in settled.no_data):
        return "which may come from what was not read"
    may_be_unlisted = settled.file.format == "listing" and "setuptools" not in settled.lines
    if may_be_unlisted and problem.symbol.partition(".")[0] in _UNLISTED_BY_PIP:
        return "which `pip freeze` does not list; `pip freeze --all` does"
    return ""


def _finding(problem: Problem, side: Side, site: SitePackages) -> Finding:
    names = [package_key(name) for name in (problem.provider, problem.package) if name]
    return Finding(
        failure=problem.failure,
        basis="source",
        kind=problem.kind,
        package=problem.package,
        provider=problem.provider,
        symbol=problem.symbol,
        detail=_sentence(problem, site),
        involves=tuple((side.name, name) for name in dict.fromkeys(names or [problem.symbol])),
        file=problem.file,
        line=problem.line,
        reached_from=problem.reached_from,
        moved_to=problem.moved_to or "",
        probe="abi" if problem.kind == "native" else "imports",
        warning=not problem.certain,
    )


def _overlap_finding(overlap: Overlap, side: Side) -> Finding:
    first, second, *_ = overlap.packages
    keys = [package_key(name) for name in overlap.packages]
    return Finding(
        failure="mixed-install",
        basis="metadata",
        kind="overwrite",
        package=first,
        provider=second,
        symbol=second,
        detail=f"{' and '.join(map(side.title, keys))} each write {overlap.paths[0]}, and the last one wins",
        involves=side.involves(*keys),
        probe="install",
        warning=True,
    )


def _sentence(problem: Problem, site: SitePackages) -> str:
    def title(name: str) -> str:
        files = site.distribution(name)
        return f"{name} {files.version}" if files else name

    who = title(problem.package) if problem.package else f"{problem.file}:{problem.line}"
    provider = title(problem.provider) if problem.provider else ""
    if problem.kind == "guard":
        sentence = f"{who} refuses to run: {problem.message}"
    elif problem.kind == "native":
        sentence = f"{who} does not load: {problem.message}"
    elif problem.kind == "call":
        callee = problem.symbol.partition("(")[0]
        sentence = f"{who} calls {callee}, which {problem.message}"
        if provider:
            sentence += f" in {provider}"
    elif provider:
        sentence = f"{who} {_VERBS[problem.kind]} {problem.symbol}, which {provider} does not have"
    else:
        sentence = f"{who} {_VERBS[problem.kind]} {problem.symbol}, which is not installed"
    if problem.moved_to:
        sentence += f"; it is now {problem.moved_to}"
    if problem.condition:
        sentence += f" (only if the condition at {problem.condition} holds)"
    return sentence
