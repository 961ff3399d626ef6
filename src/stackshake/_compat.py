"""Where each name of an earlier release now lives, and the import hook that serves it from there.

Nothing is imported until an old name is asked for. The old name is then the same object as the new one, so
`isinstance` holds. Where the shape changed too, it is an adapter from _adapters/.
"""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

# By old module and name: "module", or "module:name" if it was renamed. "*" stands for all other names.
MOVED: dict[str, dict[str, str]] = {
    "bisection.session": {"*": "bisection.steps", "Task": "bisection.steps:BisectTask"},
    "building": {},
    "building.attached": {"*": "runtimes.docker.attached"},
    "building.bases": {"*": "runtimes.docker.bases"},
    "building.builder": {"*": "runtimes.install_errors", "run_build": "runtimes.docker.builder"},
    "building.conda": {"*": "runtimes.conda"},
    "building.contents": {"*": "runtimes.docker.contents"},
    "building.debian": {"*": "runtimes.docker.debian"},
    "building.engine": {"*": "runtimes.docker.engine"},
    "building.layers": {"*": "dockerfiles.layers"},
    "building.names": {"*": "dockerfiles.names", "DEFAULT_CHIP": "accelerators.ascend"},
    "building.render": {"*": "dockerfiles.render"},
    "building.turns": {"*": "runtimes.docker.engine"},
    "building.wheel_server": {"*": "runtimes.docker.wheel_server"},
    "catalogue": {
        "Signature": "catalogue.signatures",
        "Failure": "catalogue.signatures",
        "Finding": "catalogue.signatures",
        "failures": "catalogue.signatures",
        "lookup": "catalogue.signatures",
        "fold": "catalogue.signatures",
        "diagnose": "catalogue.signatures",
        "first_cause_first": "catalogue.signatures",
    },
    "downloads": {"*": "locking.wheel_cache"},
    "files": {"*": "util.files"},
    "fleet.coverage": {"is_foreign": "results.facts"},
    "fleet.jobs": {"Job": "fleet.jobs:CiJob"},
    "locking.recipes": {"*": "locking.ascend", "data": "catalogue.recipes", "specifier": "util.versions"},
    "locking.store": {"layer_key": "fleet.shards"},
    "matrix.model": {"VERSION_KEYS": "_adapters.constants"},
    "owners": {"*": "util.owners"},
    "pipeline.order": {
        "*": "pipeline.load_order",
        "Stage": "_adapters.pipeline",
        "Order": "_adapters.pipeline",
    },
    "pipeline.prepare": {
        "*": "pipeline.planning",
        "Prepared": "pipeline.planning:PlannedStack",
        "prepare": "pipeline.planning:plan_stack",
    },
    "pipeline.quiet": {"*": "pipeline.build_pause", "Gate": "pipeline.build_pause:BuildPause"},
    "pipeline.records": {"*": "pipeline.recorder", "Records": "pipeline.recorder:CellRecorder"},
    "pipeline.room": {"*": "runtimes.disk_budget", "Room": "runtimes.disk_budget:DiskBudget"},
    "pipeline.session": {
        "*": "runtimes.docker.standalone",
        "runtimes_for": "pipeline.run",
        "run_matrix": "pipeline.run",
    },
    "pipeline.work": {"*": "pipeline.scheduler", "Work": "_adapters.pipeline"},
    "probing.at_hand": {"*": "cli.local_env"},
    "probing.cards": {
        "*": "accelerators.pool",
        "Hand": "accelerators.pool:DeviceLease",
        "CardPool": "_adapters.probing",
    },
    "probing.climb": {
        "*": "probing.cell",
        "Sabotage": "probing.cell:FaultInjection",
        "Climb": "_adapters.probing",
    },
    "probing.groundwork": {
        "*": "probing.static_checks",
        "examine": "_adapters.probing",
        "install": "_adapters.probing",
    },
    "probing.handshake": {
        "*": "probing.job",
        "Seat": "probing.job:RankPlacement",
        "run": "probing.job:run_job",
    },
    "probing.hardware": {
        "*": "accelerators",
        "GPU_FIELDS": "accelerators.cuda",
        "Card": "accelerators.base",
        "parse_gpus": "accelerators.cuda",
        "parse_npus": "accelerators.ascend",
        "npu_links": "accelerators.ascend",
        "parse_npu_links": "accelerators.ascend",
    },
    "probing.installs": {
        "*": "accelerators.cuda",
        "CANN_OF_TORCH_NPU": "_adapters.constants",
        "mixtures": "probing.static_checks",
        "off_the_lock": "probing.static_checks",
    },
    "probing.ladder": {
        "*": "catalogue.probes",
        "Rung": "catalogue.probes:ProbeSpec",
        "built_in": "frameworks",
        "probe_name": "probing.user_probes",
        "users_own": "probing.user_probes:read_user_probes",
    },
    "probing.link": {
        "*": "probing.connection",
        "Message": "probing.messages",
        "Link": "probing.connection:AgentConnection",
    },
    "probing.names": {
        "*": "catalogue.probes",
        "ON_REQUEST": "_adapters.constants",
        "PROBE_NAMES": "_adapters.constants",
    },
    "probing.predictions": {
        "VERSION_CHECK_SINCE": "catalogue.pair_rules",
        "nccl_versions": "_adapters.probing",
    },
    "probing.resident": {
        "*": "probing.fork_server",
        "Resident": "_adapters.probing",
        "settle": "_adapters.probing",
    },
    "probing.settings": {
        "*": "probing.cell",
        "NCCL_DEADLINE": "accelerators.cuda",
        "EMULATION_FACTOR": "probing.context",
        "CPU_DEFAULTS": "probing.fork_server",
        "ENGINE_ENV": "frameworks.vllm",
        "deadline": "_adapters.probing",
        "card_defaults": "_adapters.probing",
        "card_env": "_adapters.probing",
        "switches": "_adapters.probing",
    },
    "probing.suite": {
        "*": "probing.values",
        "Prober": "probing.prober",
        "Subject": "probing.values:InstalledStack",
        "UnfinishedStack": "probing.prober",
        "verdict_of": "probing.prober",
    },
    "probing.values": {"Subject": "probing.values:InstalledStack"},
    "probing.version_string": {"*": "catalogue.components", "numbers": "util.versions"},
    "probing.workbench": {"*": "probing.context", "Workbench": "_adapters.probing"},
    "progress": {"*": "util.progress"},
    "redact": {"*": "util.redact"},
    "reports.choose": {"agree": "util.versions"},
    "reports.explain": {"*": "cli.explain"},
    "reports.index": {
        "*": "catalogue.release_index",
        "Release": "catalogue.release_index:IndexedRelease",
        "numbers": "util.versions",
    },
    "reports.marks": {"*": "catalogue.line_hashes"},
    "reports.model": {"KEYS": "_adapters.constants", "Conflict": "reports.model:VersionDisagreement"},
    "reports.reading": {
        "Conflict": "reports.model:VersionDisagreement",
        "NamedFailure": "reports.model",
        "Reading": "reports.model",
        "Version": "reports.model",
    },
    "reports.show": {"*": "cli.output.reading", "ASK": "reports.model"},
    "reports.sift": {"*": "reports.large_logs", "sift": "reports.large_logs:excerpt_large_log"},
    "reports.stance": {"*": "reports.failing_or_working"},
    "reports.tuning": {"*": "reports.env_settings"},
    "repro.available": {"*": "repro.index_lookup", "Shelf": "repro.index_lookup:IndexLookup"},
    "repro.outcome": {"Outcome": "repro.outcome:ReproOutcome", "Question": "repro.outcome:ReproCheck"},
    "repro.pins": {
        "*": "catalogue.release_index",
        "CORE": "_adapters.constants",
        "TRAINERS": "_adapters.constants",
        "FOLLOWERS": "_adapters.constants",
        "distribution": "catalogue.components",
    },
    "repro.session": {"*": "cli.repro_run", "Visit": "cli.repro_run:ShellRequest"},
    "repro.settle": {
        "*": "repro.nearest_lock",
        "Settled": "repro.nearest_lock:LockedRequest",
        "settle": "repro.nearest_lock:lock_nearest",
    },
    "repro.wishes": {
        "*": "repro.stack_requests",
        "Wish": "repro.stack_requests:StackRequest",
        "wishes": "repro.stack_requests:requests_from_report",
    },
    "resources": {"*": "util.resources"},
    "results.diff": {"Run": "results.diff:ResultSet", "judge": "results.diff:compare_cells"},
    "results.facts": {"HEADLINE": "_adapters.constants", "broken_rung": "results.facts:failed_probe"},
    "results.inputs": {"*": "cli.result_inputs"},
    "results.table": {"*": "cli.output.cells"},
    "results.text": {"*": "util.text", "printable": "util.text:without_controls"},
    "runtimes.choose": {"RUNTIMES": "_adapters.constants", "Where": "runtimes.choose:RuntimeOptions"},
    "runtimes.docker": {"DockerRuntime": "_adapters.runtimes"},
    "runtimes.interface": {
        "*": "runtimes.base",
        "Plan": "runtimes.base:InstallPlan",
        "Installed": "runtimes.base:Installation",
        "Runtime": "_adapters.runtimes",
    },
    "runtimes.ledger": {"*": "runtimes.layer_usage", "Ledger": "runtimes.layer_usage:LayerUsage"},
    "runtimes.remote": {"*": "runtimes.docker.remote"},
    "runtimes.venv": {"VenvRuntime": "_adapters.runtimes"},
    "runtimes.visit": {"*": "runtimes.docker.shell", "visit_container": "runtimes.docker.shell:open_shell"},
    "sandbox": {},
    "sandbox.container": {
        "*": "runtimes.docker.container",
        "ASCEND": "accelerators.ascend",
        "NPU_CONTROL": "accelerators.ascend",
        "NPU_DRIVER": "accelerators.ascend",
    },
    "sandbox.host": {"*": "runtimes.host"},
    "sandbox.interface": {"*": "runtimes.sandbox", "Device": "accelerators.base"},
    "suggest": {"*": "util.text"},
}


def _home(module: str, name: str) -> tuple[ModuleType, str]:
    names = MOVED[module.removeprefix("stackshake.")]
    target = None if name.startswith("__") else names.get(name) or names.get("*")
    if not target:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    path, _, renamed = target.partition(":")
    return importlib.import_module(f"stackshake.{path}"), renamed or name


class _RemovedModule(ModuleType):
    """A module that is gone. Reading or setting one of its names does so where the name now lives."""

    def __getattr__(self, name: str) -> Any:
        if name != "__all__":
            return getattr(*_home(self.__name__, name))
        names = MOVED[self.__name__.removeprefix("stackshake.")]
        rest = vars(_home(self.__name__, "*")[0]) if "*" in names else ()
        return [each for each in (*names, *rest) if each[0].isalpha()]

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("__") or f"{self.__name__}.{name}" in sys.modules:
            super().__setattr__(name, value)
        else:
            home = _home(self.__name__, name)
            vars(self).setdefault("__replaced__", {}).setdefault(name, []).append(getattr(*home, None))
            setattr(*home, value)

    def __delattr__(self, name: str) -> None:
        """Undo the last assignment, as `mock.patch` expects of a name that a module does not hold."""
        if earlier := vars(self).get("__replaced__", {}).get(name):
            setattr(*_home(self.__name__, name), earlier.pop())
        else:
            super().__delattr__(name)


class _Loader:
    """The loader of a module in MOVED. `real` is the usual one, if the module still exists."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return None if self._real else _RemovedModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        if self._real:
            vars(module)["__getattr__"] = lambda name: getattr(*_home(module.__name__, name))
            self._real.exec_module(module)


class Finder:
    """The import hook, which `stackshake` puts on sys.meta_path."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        if package != "stackshake" or module not in MOVED:
            return None
        spec: Any = PathFinder.find_spec(name, path)
        if not (spec and spec.origin):  # a removed package may have left a folder of bytecode
            spec = ModuleSpec(name, None, is_package=not MOVED[module])
        spec.loader = _Loader(spec.loader)
        return spec  # type: ignore[no-any-return]
