"""The `slurm` runtime's launcher: one `srun` for each sandbox.

From a login node each sandbox is a job, which asks for its own cards. Inside an allocation each is a step
that overlaps the others, and takes idle ones of the allocation's cards.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import MappingProxyType

from stackshake.accelerators import ACCELERATORS
from stackshake.dockerfiles.names import REMOTE_REPOSITORY
from stackshake.errors import InputError, RunnerError
from stackshake.runtimes import apptainer
from stackshake.runtimes.base import InstallPlan
from stackshake.runtimes.command import LOADER, CommandSandbox, Machine, loader_command, run_briefly
from stackshake.runtimes.host import basic_variables, stack_variables
from stackshake.runtimes.image_files import image_file
from stackshake.runtimes.sandbox import Placement
from stackshake.runtimes.scheduled import ClusterSettings, ScheduledLauncher, number_in
from stackshake.runtimes.slurm_allocation import AllocatedCards, allocated_cards
from stackshake.settings import cache_folder
from stackshake.util import owners
from stackshake.util.files import digest
from stackshake.util.progress import Progress
from stackshake.util.text import line

# The settings that become an option of `srun` as they are, where it submits a job.
_OPTIONS = {"account": "--account", "cpus": "--cpus-per-task", "mem": "--mem", "time": "--time"}
_OF_PARTITION = ("qos", "reservation", "constraint")  # and those that the jobs of `cpu-partition` go without
_OF_JOBS = (*_OPTIONS, *_OF_PARTITION, "partition", "cpu-partition", "exclude", "gres", "srun")
KEYS = (*ClusterSettings.KEYS, *_OF_JOBS, "container", "compression", "registry")
# `srun` takes most other variables of Slurm for options. Those of an allocation describe the whole job.
_KEPT = re.compile(r"SLURM_(CONF|CONF_SERVER|CLUSTERS|JWT|ACCOUNT|PARTITION|QOS|RESERVATION)")
_OURS = re.compile(
    r"-[nNxwulioeJI].*|--(nodes|ntasks|exclude|nodelist|unbuffered|pty|label|input|output|error|job-name"
    r"|gres|gpus|gpus-per-\w+|export|jobid)(=.*)?|-G.*"
)
_NOTHING: Mapping[str, str] = MappingProxyType({})
# This Python if the node has it, and else the node's own.
_ANY_PYTHON = ["/bin/sh", "-c", '[ -x "$0" ] && exec "$0" "$@"; exec python3 "$@"', sys.executable]


@dataclass(frozen=True, kw_only=True)
class SlurmSettings:
    """What the user's `--set` says of Slurm."""

    options: tuple[str, ...]  # for each job
    partition_options: tuple[str, ...]  # for each job of `partition`
    partition: str | None
    cpu_partition: str | None  # for the jobs that take no card
    exclude: str | None
    gres: str | None  # the name and type of the cards
    cards: int  # the most that a job asks for
    one_card_will_do: bool  # where no node has two
    container: str | None

    @classmethod
    def of(cls, settings: Mapping[str, str]) -> "SlurmSettings":
        if settings.get("container") not in (None, "apptainer", "pyxis"):
            raise InputError(f"--set container takes apptainer or pyxis, not {settings['container']!r}")
        gres = re.fullmatch(
            r"([a-z][\w.-]*(?::(?!\d+$)[\w.-]+)?)(?::([1-9]\d?))?", settings.get("gres", ""), re.I
        )
        if "gres" in settings and not gres:
            raise InputError(f"--set gres takes GPUs such as gpu or gpu:a100:2, not {settings['gres']!r}")
        number_in(settings, "cpus", 4096)
        try:
            more = shlex.split(settings.get("srun", ""))
        except ValueError as error:
            raise InputError(f"--set srun: {str(error).lower()}") from None
        if taken := next(filter(_OURS.fullmatch, more), None):
            raise InputError(
                f"--set srun: stackshake sets {taken} itself; docs/runtimes.md lists the settings"
            )
        # A job whose login node dies holds its cards until its time is up, so each has a limit.
        given = {"time": "60", **settings}
        return cls(
            options=(*(f"{option}={given[key]}" for key, option in _OPTIONS.items() if key in given), *more),
            partition_options=tuple(f"--{key}={settings[key]}" for key in _OF_PARTITION if key in settings),
            partition=settings.get("partition"),
            cpu_partition=settings.get("cpu-partition") or settings.get("partition"),
            exclude=settings.get("exclude"),
            gres=gres and gres[1],
            cards=int(gres[2] or 2) if gres else 0,
            one_card_will_do=bool(gres and not gres[2]),
            container=settings.get("container"),
        )


class SlurmSandbox(CommandSandbox):
    """A job or a step."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str], name: str) -> None:
        super().__init__(command, env)
        self.job = ""
        self._name = name
        self._env = env

    def node_name(self, machine: Machine) -> str:
        self.job = machine.variables.get("SLURM_JOB_ID", "")
        return machine.variables.get("SLURMD_NODENAME", machine.hostname)

    def why_waiting(self) -> str:
        return self._state() or self.errors()

    def why_ended(self) -> str:
        return "; ".join(filter(None, [self.errors(), self._state()]))

    def _state(self) -> str:
        which = f"--jobs={self.job}" if self.job else f"--name={self._name}"
        with suppress(RunnerError):
            command = ["squeue", "--noheader", "--states=all", which, "--format=job %i is %T (%r)"]
            return run_briefly(command, self._env, 20).stdout.strip().removesuffix(" (None)")
        return ""


class SlurmLauncher(ScheduledLauncher):
    """The sandboxes of a Slurm cluster, whose nodes share this machine's files."""

    def __init__(self, settings: Mapping[str, str], progress: Progress) -> None:
        self.slurm = SlurmSettings.of(settings)
        super().__init__(ClusterSettings.of(settings), "")
        if not shutil.which("srun"):
            raise RunnerError("the runtime slurm needs the program srun on the PATH")
        self._allocation = os.environ.get("SLURM_JOB_ID")
        self._env = {
            name: value
            for name, value in os.environ.items()
            if _KEPT.fullmatch(name) or not name.startswith(("SLURM_", "SRUN_", "SQUEUE_"))
        }
        self.shares_cards, self.queues = bool(self._allocation), not self._allocation
        self._allocated = AllocatedCards("", {})
        if self._allocation:
            self._enter_allocation(self._allocation, settings, progress)
            cards = self._allocated.most()
        else:
            cards = self._cards_of_a_job()
        if not cards:
            hint = "the allocation has no GPUs" if self._allocation else "--set gres=gpu asks for GPUs"
            progress.say(f"slurm: only the probes on CPU run; {hint}")
        with progress.task("ask Slurm for a node, to learn its hardware"):
            first = self._start([*_ANY_PYTHON, "-c", LOADER], self._resources(cards))
            self.hardware = self.survey(first, cards)
        if cards == 1 and not self.nodes:
            self.spreads_cards = self._can_have(1, avoid=first.node)
        places = (self.slurm.partition, self.slurm.cpu_partition, self.slurm.container)
        self.identity += f" {self.surveyed.variables.get('SLURM_CLUSTER_NAME')} {places}"
        progress.say(f"slurm: {first.node} has {self.hardware.label}")

    def _enter_allocation(self, job: str, settings: Mapping[str, str], progress: Progress) -> None:
        if self.nodes == 2 and os.environ.get("SLURM_JOB_NUM_NODES") == "1":
            raise InputError(f"--set nodes=2 needs two nodes, and the allocation {job} has one")
        said = f"slurm: inside job {job}"
        if unused := [key for key in _OF_JOBS if key in settings and key != "gres"]:
            said += f", which overrules {', '.join(unused)}"
        progress.say(said)
        name = self.slurm.gres and self.slurm.gres.partition(":")[0]
        self._allocated = allocated_cards(job, name, self._env)
        if name and not self._allocated.most():
            raise RunnerError(f"--set gres asks for GPUs, and the allocation {job} holds no {name}")

    def _cards_of_a_job(self) -> int:
        if self.slurm.one_card_will_do and not self._can_have(self.slurm.cards) and self._can_have(1):
            return 1
        return self.slurm.cards

    def _can_have(self, cards: int, avoid: str | None = None) -> bool:
        """Whether any node but `avoid` could give a sandbox this many cards, now or later."""
        if self._allocation:
            return self._allocated.most(avoid=avoid) >= cards
        trial = [*self._srun("stackshake-trial", self._resources(cards, avoid=avoid)), "--test-only", "true"]
        return run_briefly(trial, self._env, 60).returncode == 0

    def launch(self, plan: InstallPlan, image: str | None, placement: Placement) -> SlurmSandbox:
        peer = placement.peer
        # Two jobs cannot see each other's cards. So the first asks for both, and the second is a step of it.
        resources = self._resources(
            len(placement.devices) + len(placement.neighbours),
            job=peer.job if isinstance(peer, SlurmSandbox) and placement.beside else None,
            node=self.required_node(placement),
            avoid=self.avoided_node(placement),
        )
        command = loader_command(plan.python)
        if file := image_file(plan, image):
            added = _enroot_variables(placement) if self._by_pyxis(file) else _NOTHING
            return self._start(self._in_image(file, command, placement, plan.host_folders), resources, added)
        # A Python that comes from a module may not even start without its libraries.
        if libraries := stack_variables(plan).get("LD_LIBRARY_PATH"):
            command = ["env", f"LD_LIBRARY_PATH={libraries}", *command]
        return self._start(command, resources)

    def variables(self, plan: InstallPlan, image: str | None, machine: Machine) -> dict[str, str]:
        if image:
            return apptainer.CONTAINER_VARIABLES | dict(plan.stack.env)
        # A node has a temporary folder of its own, and this machine's may not be there.
        inherited = {name: value for name, value in stack_variables(plan).items() if name != "TMPDIR"}
        return inherited | dict(plan.stack.env)

    def run_in_image(self, file: str, command: list[str]) -> "subprocess.CompletedProcess[str]":
        if not self._by_pyxis(file) and apptainer.find_apptainer():
            return apptainer.run_in_image(file, command)
        added = _enroot_variables(Placement()) if self._by_pyxis(file) else _NOTHING
        return self._run(self._in_image(file, command, Placement()), added)

    def pull(self, reference: str, progress: Progress) -> str:
        """What `run_in_image` takes for an image of a registry: mostly a file in the cache."""
        if self.slurm.container != "pyxis":
            return apptainer.pull(reference, progress)
        # Given a registry's image, Pyxis would import it for every step, and by default into memory.
        target, name = cache_folder("images") / f"{digest(reference)[:16]}.sqsh", _enroot_name(reference)
        if target.exists():
            return str(target)
        settings = {key: value for key, value in os.environ.items() if key.startswith("ENROOT_")}
        with progress.task(f"import {reference}"), owners.scratch_folder() as folder:
            file = folder / "image.sqsh"
            done = self._run(["enroot", "import", "--output", str(file), f"docker://{name}"], settings)
            if done.returncode or not file.exists():
                why = line(" ".join(done.stderr.split())[-300:], 300) or "the nodes do not see the cache"
                progress.say(f"slurm: Pyxis pulls {reference} for each step, as one import failed: {why}")
                return name
            shutil.move(file, target)
        return str(target)

    def _by_pyxis(self, file: str) -> bool:
        return self.slurm.container == "pyxis" and not file.lower().endswith(".sif")

    def _in_image(
        self, file: str, command: list[str], placement: Placement, folders: Sequence[str] = ()
    ) -> list[str]:
        devices = placement.devices
        if not self._by_pyxis(file):
            return [*apptainer.exec_prefix(file, devices, folders), *command]
        options = [f"--container-image={file}", "--no-container-mount-home", "--container-workdir=/"]
        if devices:
            folders = [*folders, *ACCELERATORS[devices[0].accelerator].access(devices).folders]
        options.append(f"--container-env={','.join(_enroot_variables(placement))}")
        if folders:
            options.append(f"--container-mounts={','.join(f'{folder}:{folder}:ro' for folder in folders)}")
        return [*options, *command]

    def _resources(
        self, cards: int, job: str | None = None, node: str | None = None, avoid: str | None = None
    ) -> list[str]:
        """The options that make a step of the allocation or of `job`, or else a job of its own."""
        slurm = self.slurm
        given = {"--nodelist": node, "--exclude": avoid}
        if self._allocation:
            options = [f"--jobid={self._allocation}", "--overlap"]
            # Left alone, a step copies the job's request, which may be for all nodes or for one task.
            # It takes all cards of its node, and the idle ones among them are found from inside.
            on_node = max(1, self._allocated.most(node, avoid))
            given["--gres"] = f"{self._allocated.name}:{on_node}" if cards else "none"
        elif job:
            options = [f"--jobid={job}", "--overlap"]
        else:
            options = list(slurm.options)
            given["--partition"] = slurm.partition if cards else slurm.cpu_partition
            given["--exclude"] = ",".join(filter(None, [slurm.exclude, avoid]))
            if given["--partition"] == slurm.partition:
                options += slurm.partition_options
            if cards:
                given["--gres"] = f"{slurm.gres}:{cards}"
        return [*options, *(f"{option}={value}" for option, value in given.items() if value)]

    def _run(self, command: Sequence[str], added: Mapping[str, str]) -> "subprocess.CompletedProcess[str]":
        """Run a command to its end on a node, with no card."""
        srun = self._srun("stackshake-command", self._resources(0), added)
        return run_briefly([*srun, *command], self._env | dict(added), self.settings.queue_timeout)

    def _srun(self, name: str, resources: Sequence[str], added: Mapping[str, str] = _NOTHING) -> list[str]:
        # The user's own NCCL, gloo and Python settings stay out, as they would from a container.
        names = [name for name in basic_variables() if name != "TMPDIR"]
        exported = ",".join([*names, *apptainer.apptainer_variables(), *added]) or "NONE"
        one_task = ["--nodes=1", "--ntasks=1", "--mpi=none", "--chdir=/"]
        return ["srun", f"--job-name={name}", *one_task, f"--export={exported}", *resources]

    def _start(
        self, command: Sequence[str], resources: Sequence[str], added: Mapping[str, str] = _NOTHING
    ) -> SlurmSandbox:
        name = f"stackshake-{uuid.uuid4().hex[:8]}"
        return SlurmSandbox([*self._srun(name, resources, added), *command], self._env | dict(added), name)


def _enroot_name(reference: str) -> str:
    """`[HOST#]REPOSITORY:sha256:...`, which is how both Enroot 3 and Enroot 4 take a digest."""
    name = apptainer.without_tag(reference).replace("@", ":")
    return name.replace("/", "#", 1) if re.match(REMOTE_REPOSITORY, reference) else name


def _enroot_variables(placement: Placement) -> dict[str, str]:
    """The variables that tell Enroot whether to add the driver. The image's own must not win over them."""
    devices = placement.devices
    wanted = devices and ACCELERATORS[devices[0].accelerator].access(devices).capabilities
    return {
        "NVIDIA_VISIBLE_DEVICES": "all" if wanted else "void",
        "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
    }
