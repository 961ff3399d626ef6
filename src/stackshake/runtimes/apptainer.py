"""The `apptainer` runtime's launcher: one `apptainer exec` of an image's file for each sandbox."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from stackshake.accelerators import ACCELERATORS, by_accelerator
from stackshake.accelerators.base import Device
from stackshake.accelerators.pool import LeaseRequest
from stackshake.catalogue.probes import MOST_RANKS
from stackshake.errors import RunnerError
from stackshake.runtimes.base import InstallPlan
from stackshake.runtimes.command import CommandSandbox, loader_command, run_briefly
from stackshake.runtimes.docker.logins import login_for
from stackshake.runtimes.host import LocalLauncher, basic_variables
from stackshake.runtimes.image_files import image_file
from stackshake.runtimes.sandbox import Environment, Placement
from stackshake.settings import cache_folder
from stackshake.util import owners
from stackshake.util.files import digest
from stackshake.util.progress import Progress

_START_DEADLINE = 300  # where nothing can mount an image, Apptainer unpacks it first
_PULL_DEADLINE = 4 * 3600
_ISOLATED = ("--no-privs", "--no-home", "--no-mount", "cwd", "--pwd", "/")
# A site may bind the home folders into every container, and with them the user's own packages.
CONTAINER_VARIABLES = {"PYTHONNOUSERSITE": "1"}


def find_apptainer() -> str | None:
    """Apptainer's program, under its present name or its earlier one."""
    return next(filter(shutil.which, ("apptainer", "singularity")), None)


def apptainer_variables() -> dict[str, str]:
    """The user's settings of Apptainer itself. Those that add variables to containers stay out."""
    return {
        name: value for name, value in os.environ.items() if name.startswith(("APPTAINER_", "SINGULARITY_"))
    }


def exec_prefix(file: str, devices: Sequence[Device] = (), folders: Sequence[str] = ()) -> list[str]:
    """What runs a command in an image, with the driver of `devices`, and none of the user's own folders."""
    command = [find_apptainer() or "apptainer", "exec", *_ISOLATED]
    if devices:
        access = ACCELERATORS[devices[0].accelerator].access(devices)
        if access.capabilities:
            command.append("--nv")
        folders = [*folders, *access.folders, *filter(os.path.exists, access.optional_folders)]
    return [*command, *(f"--bind={folder}:{folder}:ro" for folder in folders), file]


def run_in_image(file: str, command: list[str]) -> "subprocess.CompletedProcess[str]":
    return run_briefly([*exec_prefix(file), *command], _own_variables(), _START_DEADLINE)


def without_tag(reference: str) -> str:
    """`REPOSITORY@sha256:...` for `REPOSITORY:TAG@sha256:...`, which Apptainer and Enroot 3 refuse."""
    return re.sub(r":[\w.-]+@", "@", reference)


def pull(reference: str, progress: Progress) -> str:
    """The file in the cache that holds an image of a registry, named by its digest. It is pulled once."""
    target = cache_folder("images") / f"{digest(reference)[:16]}.sif"
    if target.exists():
        return str(target)
    if not (program := find_apptainer()):
        raise RunnerError(f"pulling {reference} needs a Docker engine, or apptainer on this machine's PATH")
    login, prefix = login_for(reference), program.upper()
    given = {"USERNAME": login.fields.get("username"), "PASSWORD": login.fields.get("password")}
    env = {f"{prefix}_DOCKER_{name}": value for name, value in given.items() if value}
    with progress.task(f"pull {reference}"), owners.scratch_folder() as folder:
        env |= {f"{prefix}_TMPDIR": str(folder), f"{prefix}_CACHEDIR": str(folder)}
        command = [
            program,
            "--quiet",
            "pull",
            str(folder / "image.sif"),
            f"docker://{without_tag(reference)}",
        ]
        done = run_briefly(command, env | dict(os.environ), _PULL_DEADLINE)
        if done.returncode:
            said = " ".join(login.explained(done.stderr).split())[-400:]
            raise RunnerError(f"{program} cannot pull {reference}: {said}")
        shutil.move(folder / "image.sif", target)
    return str(target)


def _own_variables() -> dict[str, str]:
    return basic_variables() | apptainer_variables()


class ApptainerLauncher(LocalLauncher):
    """Containers of this machine. They share its network and devices, so environments can meet them."""

    def __init__(self, named: Sequence[int] | None) -> None:
        """`named` are the cards for a shell."""
        super().__init__()
        self._named = named

    def environment(self, plan: InstallPlan, image: str | None) -> Environment:
        if file := image_file(plan, image):
            return ApptainerEnvironment(plan, file)
        return super().environment(plan, image)

    def shell(self, plan: InstallPlan, image: str | None, command: str | None) -> int:
        if not (file := image_file(plan, image)):
            return super().shell(plan, image, command)
        with self.lease(LeaseRequest(count=MOST_RANKS, named=self._named)) as lease:
            added = _variables(plan, Placement(devices=lease.devices))
            program = (find_apptainer() or "apptainer").upper()
            env = _own_variables() | {f"{program}ENV_{name}": value for name, value in added.items()}
            shell = ["sh", "-c", command] if command else ["sh"]
            prefix = exec_prefix(file, lease.devices, plan.host_folders)
            return subprocess.call([*prefix, *shell], env=env, stdout=sys.stderr)


@dataclass(frozen=True)
class ApptainerEnvironment:
    """An image's file, as something that starts sandboxes."""

    plan: InstallPlan
    file: str

    def start(self, placement: Placement) -> CommandSandbox:
        prefix = exec_prefix(self.file, placement.devices, self.plan.host_folders)
        sandbox = CommandSandbox([*prefix, *loader_command(self.plan.python)], _own_variables())
        with contextlib.ExitStack() as on_error:
            on_error.callback(sandbox.close)
            sandbox.unpack(placement.probe_files, _START_DEADLINE, placement.stopped)
            arguments = ACCELERATORS[self.plan.stack.accelerator].python_arguments()
            sandbox.start_agent(placement.probe_files, _variables(self.plan, placement), arguments)
            on_error.pop_all()
        sandbox.node = ""  # no scheduler chose it
        return sandbox


def _variables(plan: InstallPlan, placement: Placement) -> dict[str, str]:
    variables = CONTAINER_VARIABLES | dict(plan.stack.env) | dict(placement.env)
    for accelerator, devices in by_accelerator(placement.devices):
        variables |= accelerator.process_env(devices)
    return variables


def check_installed() -> None:
    if not find_apptainer():
        raise RunnerError("the runtime apptainer needs the program apptainer on the PATH")
