"""What each release needs of the packages that it meets, and which of their releases do not offer that."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from stackshake.analysis import nodes, starts
from stackshake.analysis.files import ModuleFile, SitePackages
from stackshake.analysis.imports import Settings
from stackshake.analysis.index.releases import (
    ENGINE,
    MODELS,
    Partners,
    ReleaseFiles,
    Releases,
    across,
    of_its_time,
    spans,
    top,
)
from stackshake.analysis.offers import Offers
from stackshake.analysis.problems import Problem
from stackshake.analysis.run import entry_points, reading
from stackshake.analysis.sources import Sources, module_name
from stackshake.analysis.values import Class, Frame, Instance, Module, Unknown
from stackshake.analysis.walker import Walker
from stackshake.catalogue.components import COMPONENTS
from stackshake.frameworks import FRAMEWORKS
from stackshake.results.versions import package_key

# Imports in their order, each a module and perhaps a name, with the names that are patched in by then.
Imports = tuple[tuple[tuple[str, ...], frozenset[str]], ...]
# A reading is of a stack for NVIDIA's cards that serves with vLLM. Of other packages, it does not know.
_ABSENT = ("vllm_ascend", "torch_npu", "sglang")
_OFFERED: dict[tuple[ReleaseFiles, str], bool | None] = {}
shared_sources = functools.cache(Sources)


@dataclass(frozen=True, kw_only=True)
class UnmetNeed:
    """A problem of one reading, without the line and the chain, which differ between releases."""

    kind: str
    symbol: str
    what: str
    where: str
    failure: str
    unless: str
    provider: str | None  # None if only a comparison of readings tells


class ReleaseWalker(Walker):
    """A walk through one release, beside one release of each of its partners."""

    def __init__(self, release: ReleaseFiles, partners: Partners, is_shallow: bool = False) -> None:
        present = [partner.files for partner in partners.values() if partner]
        absent = [top(key) for key, partner in partners.items() if not partner]
        shallow = [*present, release.files] if is_shallow else present
        settings = Settings(
            absent=frozenset([*_ABSENT, *absent]),
            shallow=frozenset(files.name for files in shallow),
            reads_libraries=False,
        )
        super().__init__(SitePackages([release.files, *present], python="3.11"), shared_sources(), settings)
        self.release = release
        self.watched = set()
        # Each import that every run makes of a partner, with the names that are patched in by then.
        self.uses: dict[tuple[str, ...], set[str]] = {}
        self.insists_on: set[str] = set()  # the packages that it asserts to be installed
        self._patched_in: set[str] = set()
        self._asked_for: dict[str, str] = {}  # by module, the last absent package that it asked about

    def _is_own_line(self) -> bool:
        is_guarded = self.condition or self.stack[-1].guarded
        return self.stack[-1].module.owner == self.release.files.name and not is_guarded

    def _note_use(self, *path: str) -> None:
        file = self.site.find_module(path[0].partition(".")[0])
        if file and file.distribution is not self.release.files and self._is_own_line():
            self.uses.setdefault(path, set(self._patched_in))

    def _import(self, node: nodes.Import, frame: Frame) -> None:
        self._note_use(node.module)
        super()._import(node, frame)

    def _import_from(self, node: nodes.ImportFrom, frame: Frame) -> None:
        for name, _, _ in node.names:
            if not node.level and name != "*":
                self._note_use(node.module, name)
        super()._import_from(node, frame)

    def set_member(self, holder: Any, name: Any, value: Any) -> None:
        if type(holder) is Module and isinstance(name, str) and holder.owner != self.stack[-1].module.owner:
            self._patched_in.add(name)
        super().set_member(holder, name, value)

    def locate(self, name: str, parent: Module | None) -> ModuleFile | Unknown | None:
        found = super().locate(name, parent)
        if not found and not parent:
            importing = next(frame for frame in reversed(self.stack) if not frame.function)
            self._asked_for[importing.module.name] = name
        return found

    def _assert(self, node: nodes.Assert, frame: Frame) -> None:
        asked = node.test.operands[0] if type(node.test) is nodes.Operation else None
        if type(asked) is nodes.Call and nodes.dotted(asked.callee).endswith("find_spec") and asked.arguments:
            name = self.value(asked.arguments[0], frame)
            if isinstance(name, str) and self._is_own_line():
                self.insists_on.add(name)
        super()._assert(node, frame)

    def unmet(self) -> frozenset[UnmetNeed]:
        needs = (self._as_need(problem) for problem in self.problems.values() if problem.certain)
        return frozenset(filter(None, needs))

    def _as_need(self, problem: Problem) -> UnmetNeed | None:
        """None for a problem that is not this release's own."""
        own = f"{top(self.release.key)}/"
        files = [problem.file]
        if problem.kind == "guard":  # a partner may refuse what the release asks of it
            files += [place.rpartition(":")[0] for place in reversed(problem.reached_from)]
        where = next((module_name(file) for file in files if file.startswith(own)), None)
        if not where:
            return None
        kind, unless = problem.kind, ""
        if kind == "module":
            kind, what, unless = "import", f"imports {problem.symbol}, which is not installed", problem.symbol
        elif kind == "guard" and where == problem.symbol:
            what, unless = "refuses to be imported", self._asked_for.get(where, "")
        elif kind == "guard":
            what = f"is refused by {problem.symbol} ({problem.message})"
        elif kind == "call":
            what = f"calls {problem.symbol.partition('(')[0]}, which {problem.message}"
        else:
            what = f"{'imports' if kind == 'import' else 'uses'} {problem.symbol}"
        return UnmetNeed(
            kind=kind,
            symbol=problem.symbol,
            what=what,
            where=where,
            failure=problem.failure,
            unless=unless,
            provider=problem.provider,
        )


class Needs:
    """The readings of one release."""

    def __init__(self, release: ReleaseFiles, releases: Releases) -> None:
        self._release, self._releases = release, releases
        self._usual = of_its_time(release, releases)
        self._uses: dict[str, dict[tuple[str, ...], set[str]]] = defaultdict(dict)
        self._insists_on: set[str] = set()

    def of_entry_points(self) -> list[dict[str, Any]]:
        """For each role. "alone" is a trainer without vLLM."""
        found: list[dict[str, Any]] = []
        for role in ("trainer", "server", "alone"):
            found += self._found(role, functools.partial(self._read_entry_points, role))
        return found

    def undeclared(self) -> list[str]:
        """The packages that `of_entry_points` saw the release insist on, and that no install brings."""
        listed = self._release.files.metadata.requirements
        required = {package_key(line.name) for line in listed if "extra" not in str(line.marker)}
        return sorted(set(map(package_key, self._insists_on)) - required - COMPONENTS.keys())

    def imports_of(self, key: str) -> dict[str, Imports]:
        """By role: what `of_entry_points` saw the release import of a framework that it builds on."""
        return {
            role: tuple(
                (path, frozenset(names))
                for path, names in uses.items()
                if path[0].partition(".")[0] == top(key)
            )
            for role, uses in self._uses.items()
        }

    def of_imports(self, role: str, imports: Imports) -> list[dict[str, Any]]:
        """When another framework imports parts of this one."""

        def read(walker: ReleaseWalker) -> None:
            for path, patched in imports:
                walker.patched |= patched
                starts.start(walker, functools.partial(starts.load, walker, ":".join(path)))

        return list(self._found(role, read))

    def of_engine(self) -> list[dict[str, Any]]:
        """vLLM's, of transformers: to read a model's configuration, and to wrap its tokenizer."""

        def configuration(walker: ReleaseWalker) -> None:
            starts.start(walker, functools.partial(starts.load, walker, "vllm.transformers_utils.config"))

        def tokenizer(walker: ReleaseWalker) -> None:
            configuration(walker)
            base = starts.start(walker, lambda: starts.load(walker, f"{MODELS}:PreTrainedTokenizerBase"))
            for module in ("vllm.transformers_utils.tokenizer", "vllm.tokenizers.hf"):
                for function, _ in starts.functions_named(walker, module, "get_cached_tokenizer"):
                    if type(base) is Class:
                        given = {function.node.signature.positional[0]: Instance(base, escaped=True)}
                        starts.start(walker, functools.partial(walker.run_function, function, given))

        return [*self._found("trainer", configuration), *self._found("server", tokenizer)]

    def _read_entry_points(self, role: str, walker: ReleaseWalker) -> None:
        for entry in entry_points(FRAMEWORKS[self._release.key], self._release.version, walker.site):
            if entry.role == role:
                starts.read_entry_point(walker, entry)
            elif (entry.role, role) == ("trainer", "alone"):
                starts.read_entry_point(walker, replace(entry, runs=()))
        if role == "server":
            for group in walker.knowledge.plugin_groups[ENGINE]:
                starts.read_plugins(walker, group, only=self._release.files)
        self._insists_on |= walker.insists_on
        for path, patched in walker.uses.items():
            self._uses[role].setdefault(path, set()).update(patched)

    def _found(self, role: str, read: Callable[[ReleaseWalker], None]) -> Iterator[dict[str, Any]]:
        """One partner varies at a time, and the others are of the release's own time."""
        usual = dict(self._usual)
        if role == "alone":
            usual[ENGINE] = None

        def walk(partners: Partners) -> ReleaseWalker:
            with reading():
                walker = ReleaseWalker(self._release, partners)
                read(walker)
            return walker

        used = [".".join(path) for path in walk(usual).uses]
        for key, partner in usual.items():
            if not partner:
                continue
            releases = self._releases[key]
            names = [name for name in used if name.partition(".")[0] == top(key)]
            suspects = [releases.index(partner), *_changes(releases, names)]
            found = across(releases, lambda one, key=key: walk({**usual, key: one}).unmet(), suspects)  # type: ignore[misc]
            for entry in _entries(key, found):
                yield {"role": role, **entry}


def offered(release: ReleaseFiles, symbols: Iterable[str]) -> list[bool | None]:
    """Whether a release has each of these names."""
    symbols = list(symbols)
    if new := [symbol for symbol in symbols if (release, symbol) not in _OFFERED]:
        with reading():
            offers = Offers(release.files, shared_sources())
            _OFFERED.update({(release, symbol): offers.has(symbol) for symbol in new})
    return [_OFFERED[release, symbol] for symbol in symbols]


def _changes(releases: Sequence[ReleaseFiles], names: list[str]) -> Iterator[int]:
    """The places of the releases on both sides of each point at which one of these names comes or goes."""
    lacking = [[answer is False for answer in offered(release, names)] for release in releases]
    for place in range(1, len(releases)):
        if lacking[place] != lacking[place - 1]:
            yield from (place - 1, place)


def _entries(key: str, found: Mapping[ReleaseFiles, frozenset[UnmetNeed]]) -> Iterator[dict[str, Any]]:
    """The needs that depend on the release of one partner, as the index holds them."""
    releases = list(found)
    said = set()
    for need in sorted({need for needs in found.values() for need in needs}, key=repr):
        unmet = frozenset(release for release in releases if need in found[release])
        # What fails with each release of this partner, and names no other, is not about this partner.
        is_about_it = need.provider == releases[0].files.name if need.provider else len(unmet) < len(releases)
        if not is_about_it or (need.what, unmet) in said:
            continue
        said.add((need.what, unmet))
        met = set(releases) - unmet
        if need.provider:  # a release may lack it where the walk does not get that far
            met = {release for release in met if offered(release, [need.symbol]) != [False]}
        yield {
            "of": key,
            "kind": need.kind,
            "symbol": need.symbol,
            "what": need.what,
            "where": need.where,
            "failure": need.failure,
            "unless": need.unless,
            "unmet": spans(releases, unmet.__contains__),
            "offered": spans(releases, met.__contains__),
        }
