"""A stack's sandbox for CPU rungs: it sees no card, imports once, and forks each rank."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from stackshake.errors import RunnerError
from stackshake.probing.connection import AgentConnection
from stackshake.probing.context import ProbeContext
from stackshake.probing.job import Job, RankPlacement
from stackshake.probing.settings import CPU_DEFAULTS
from stackshake.probing.values import InstalledStack
from stackshake.results.model import ProbeResult
from stackshake.runtimes.launcher import Placement


@dataclass(frozen=True, kw_only=True)
class ForkServer:
    subject: InstalledStack
    link: AgentConnection
    worker: int
    forks: bool
    imported: tuple[str, ...]
    broken: Mapping[str, ProbeResult]  # for "torch" and "vllm", why it cannot be used
    loading: ProbeResult
    inventory: Mapping[str, Any]  # see probes/inside/inventory.py

    @property
    def alive(self) -> bool:
        return self.link.is_running(self.worker)

    @property
    def accelerator(self) -> str:
        ascend = {"torch_npu", "vllm_ascend"} & set(self.inventory["packages"])
        return self.subject.accelerator or ("ascend" if ascend else "cuda")

    @property
    def versions(self) -> dict[str, str]:
        versions = dict(self.inventory["versions"])
        if self.accelerator == "ascend":  # a stand-in torch brings these along, and nothing uses them
            versions.pop("nccl", None)
            versions.pop("cuda", None)
        return versions

    @property
    def has_vllm(self) -> bool:
        return "vllm" in self.inventory["packages"] or "vllm" in (self.subject.packages or ())

    def offers(self, feature: str) -> bool:
        """A vLLM that is locked but missing is taken to have the rung, which then shows as not run."""
        missing = self.has_vllm and "vllm" not in self.inventory["packages"]
        return feature in self.inventory["features"] or (missing and feature != "weight-transfer")

    def seat(self, role: str, vllm: bool) -> RankPlacement:
        imports = tuple(name for name in ("torch", "vllm")[: 1 + vllm] if name not in self.broken)
        parent = self.worker if self.forks else None
        return RankPlacement(link=self.link, role=role, parent=parent, imports=imports, defaults=CPU_DEFAULTS)


def start_fork_server(bench: ProbeContext, subject: InstalledStack, imports: tuple[str, ...]) -> ForkServer:
    """Open the sandbox and import. A failed import is left out of a new start, so that forks are clean."""
    link = bench.open(subject, Placement())
    broken: dict[str, ProbeResult] = {}
    try:
        while True:
            seat = RankPlacement(link=link, imports=imports, defaults=CPU_DEFAULTS)
            patience = bench.options.import_deadline
            job = Job(probe="resident", seats=[seat], deadline=patience, import_deadline=patience)
            with bench.importing:
                result, seen = bench.attempt("imports", job, [subject])
            trace = seen.ranks[0]
            if trace.report and trace.event == "resident":
                break
            if not imports:
                raise RunnerError(f"the probes cannot run on the Python of {subject.id}: {result.detail}")
            culprit = "vllm" if "import vllm" in trace.entered else imports[0]
            broken[culprit] = result
            imports = imports[: imports.index(culprit)]
    except BaseException:
        bench.shut(link)
        raise
    inventory = trace.report["data"]
    for package in ("vllm", "vllm_ascend", "torch_npu"):
        if package.replace("_", "-") in (subject.packages or ()) and package not in inventory["packages"]:
            detail = f"{package} is in the lock, but Python does not find it"
            broken.setdefault(
                "vllm", ProbeResult(name="imports", status="fail", failure="import-error", detail=detail)
            )
    return ForkServer(
        subject=subject,
        link=link,
        worker=trace.worker,
        forks=not bench.options.fresh,
        imported=imports,
        broken=broken,
        loading=result,
        inventory=inventory,
    )
