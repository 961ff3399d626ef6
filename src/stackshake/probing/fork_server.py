"""A stack's sandbox for CPU probes: it sees no card, imports once, and forks each rank."""

import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from stackshake.accelerators import DEFAULT, implied_by
from stackshake.catalogue import components
from stackshake.catalogue.components import COMPONENTS, distribution
from stackshake.catalogue.probes import Role
from stackshake.errors import RunnerError
from stackshake.frameworks import FRAMEWORKS
from stackshake.probing.connection import AgentConnection
from stackshake.probing.context import ProbeContext
from stackshake.probing.job import Job, RankPlacement, run_job
from stackshake.probing.messages import Inventory
from stackshake.probing.values import InstalledStack
from stackshake.results.model import ProbeResult
from stackshake.runtimes.sandbox import Placement

# One thread each, as torchrun sets it. torch looks up its peers' names, which must not take long to fail.
CPU_DEFAULTS = {"OMP_NUM_THREADS": "1", "RES_OPTIONS": "timeout:1 attempts:1"}
# A container without cards leaves this unset, and vLLM then switches Triton off for good as it is imported.
_WITHOUT_CARDS = {**CPU_DEFAULTS, "CUDA_VISIBLE_DEVICES": ""}


@dataclass
class EngineImports:
    """A fork of the fork server that has also imported vLLM's engine, for all the probes that start one."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    tried: bool = False
    worker: int | None = None


@dataclass(frozen=True, kw_only=True)
class ForkServer:
    """One side of a cell, with its packages imported and its inventory taken."""

    subject: InstalledStack
    link: AgentConnection
    worker: int
    forks: bool
    broken: Mapping[str, ProbeResult]  # why a component cannot be used, by its key
    loading: ProbeResult
    inventory: Inventory
    engine_imports: EngineImports = field(default_factory=EngineImports)

    @property
    def alive(self) -> bool:
        return self.link.is_running(self.worker)

    @property
    def accelerator(self) -> str:
        return self.subject.accelerator or (implied_by(self.inventory["packages"]) or DEFAULT).name

    @property
    def versions(self) -> dict[str, str]:
        """What is loaded or installed, less another accelerator's libraries, which nothing here uses."""
        unused = set(components.foreign_to(self.accelerator)) - set(components.packages())
        return {key: version for key, version in self.inventory["versions"].items() if key not in unused}

    def has(self, key: str) -> bool:
        """Whether a package is there or, by the lock, should be."""
        return key in self.inventory["packages"] or distribution(key) in (self.subject.packages or ())

    def version(self, key: str) -> str:
        """A component's version, or the lock's where it is missing."""
        return self.versions.get(key) or (self.subject.packages or {}).get(distribution(key), "")

    def place(self, role: Role, packages: Iterable[str] = ()) -> RankPlacement:
        """A rank on CPU that has imported torch, and those of `packages` that are loaded beforehand."""
        keys = (key for key in preloaded(packages) if key not in self.broken)
        parent = self.worker if self.forks else None
        return RankPlacement(
            link=self.link, role=role, parent=parent, imports=modules(keys), defaults=_WITHOUT_CARDS
        )

    def place_beside_engine(self, context: ProbeContext, rank: RankPlacement) -> RankPlacement:
        """The rank as a fork of a process that has imported vLLM's engine.

        Where that import fails the rank stays as it is, and meets the error itself.
        """
        imports = self.engine_imports
        with imports.lock:
            if not imports.tried or (imports.worker and not self.link.is_running(imports.worker)):
                job = Job(
                    probe="resident",
                    seats=[self.place("stack", ["vllm"])],
                    deadline=context.options.import_deadline,
                    import_deadline=context.options.import_deadline,
                    arguments={"engine": True},
                )
                with context.importing:
                    (trace,) = run_job(job).ranks
                imports.tried, imports.worker = True, trace.worker if trace.event == "resident" else None
            return replace(rank, parent=imports.worker or rank.parent)


def preloaded(packages: Iterable[str]) -> tuple[str, ...]:
    """torch, then those of these components that are imported before a probe's clock starts."""
    wanted = set(packages)
    return ("torch", *(key for key, framework in FRAMEWORKS.items() if framework.preloaded and key in wanted))


def modules(keys: Iterable[str]) -> tuple[str, ...]:
    """The names that import these components."""
    return tuple(COMPONENTS[key].module or key for key in keys)


def start_fork_server(
    context: ProbeContext,
    subject: InstalledStack,
    imports: tuple[str, ...],
    link: AgentConnection | None = None,
) -> ForkServer:
    """Open a sandbox and import these components. After a failure it starts anew, so that forks are clean."""
    link = link or context.open(subject, Placement())
    broken: dict[str, ProbeResult] = {}
    keys = components.packages()
    try:
        while True:
            job = Job(
                probe="resident",
                seats=[RankPlacement(link=link, imports=modules(imports), defaults=_WITHOUT_CARDS)],
                deadline=context.options.import_deadline,
                import_deadline=context.options.import_deadline,
                arguments={"packages": dict(zip(keys, modules(keys), strict=True))},
            )
            with context.importing:
                result, seen = context.attempt("imports", job, [subject])
            trace = seen.ranks[0]
            if trace.report and trace.event == "resident":
                break
            if not imports:
                raise RunnerError(f"the probes cannot run on the Python of {subject.id}: {result.detail}")
            last = modules(imports).index(trace.imported[-1]) if trace.imported else 0
            broken[imports[last]], imports = result, imports[:last]
    except BaseException:
        context.shut(link)
        raise
    inventory: Inventory = trace.report["data"]
    for key in components.core():
        if (
            key != "torch"
            and distribution(key) in (subject.packages or ())
            and key not in inventory["packages"]
        ):
            detail = f"{key} is in the lock, but Python does not find it"
            missing = ProbeResult(name="imports", status="fail", failure="import-error", detail=detail)
            broken.setdefault("vllm", missing)  # which works only with its accelerator's plugins
    return ForkServer(
        subject=subject,
        link=link,
        worker=trace.worker,
        forks=not context.options.fresh,
        broken=broken,
        loading=result,
        inventory=inventory,
    )


# A cell's sides by role: "stack", or "server" and "trainer".
Sides = Mapping[Role, ForkServer]
