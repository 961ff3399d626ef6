"""How a process was started, without anything that could be a secret."""

import os
import re
from collections.abc import Mapping, Sequence

from stackshake.catalogue.variables import TUNING, is_harmless
from stackshake.hangs.spy import HOST

_NUMBER = r"\d{1,6}"
_COUNTS = (
    *("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "LOCAL_SIZE", "NODE_RANK", "MASTER_PORT"),
    *("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
)
_VARIABLES = {**dict.fromkeys(_COUNTS, _NUMBER), "MASTER_ADDR": HOST}
VISIBLE_DEVICES = ("CUDA_VISIBLE_DEVICES", "ASCEND_RT_VISIBLE_DEVICES")
# Options of launchers and scripts, in torchrun's and accelerate's spelling.
_OPTIONS = {
    "rank": ("--rank", _NUMBER),
    "world-size": ("--world-size", _NUMBER),
    "node-rank": ("--node-rank", _NUMBER),
    "machine-rank": ("--node-rank", _NUMBER),
    "nnodes": ("--nnodes", _NUMBER),
    "num-machines": ("--nnodes", _NUMBER),
    "master-addr": ("--master-addr", HOST),
    "main-process-ip": ("--master-addr", HOST),
    "master-port": ("--master-port", _NUMBER),
    "main-process-port": ("--master-port", _NUMBER),
}
_TITLE = re.compile(r"\w+::[\w.:]+")  # as Ray, vLLM and SGLang name their processes
_SUBCOMMANDS = {"launch", "serve", "vllm-serve", "rollout", "deploy"}
_OPTIONS_WITH_VALUE = {"-X", "-W"}


def harmless_settings(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that bear on collectives, where their values have the usual form."""
    return {
        name: environment[name]
        for name in (*VISIBLE_DEVICES, *TUNING)
        if name in environment and is_harmless(name, environment[name])
    }


def launch_values(environment: Mapping[str, str], arguments: Sequence[str]) -> dict[str, str]:
    """The variables and options that place a process in its job."""
    values = {
        name: environment[name]
        for name, pattern in _VARIABLES.items()
        if name in environment and re.fullmatch(pattern, environment[name])
    }
    for name, value in re.findall(r"(?<!\S)--([\w-]+)[= ](?!-)(\S+)", " ".join(arguments)):
        name = name.replace("_", "-")
        if name == "rdzv-endpoint" and (endpoint := re.fullmatch(rf"({HOST}):({_NUMBER})", value)):
            values |= {"--master-addr": endpoint[1], "--master-port": endpoint[2]}
        elif name in _OPTIONS and re.fullmatch(_OPTIONS[name][1], value):
            values.setdefault(_OPTIONS[name][0], value)
    return values


def command_of(arguments: Sequence[str]) -> str:
    """A Python process's title, or its script or module with a known subcommand."""
    if not arguments:
        return ""
    if title := _TITLE.match(arguments[0]):
        return title[0]
    words = list(arguments)
    if "python" in os.path.basename(words[0]):
        words.pop(0)
    while words and words[0].startswith("-"):
        option = words.pop(0)
        if option == "-m":
            break
        if option.endswith("c") or option == "-":
            return "python -c"
        if option in _OPTIONS_WITH_VALUE:
            del words[:1]
    if not words:
        return "python"
    script = os.path.basename(words[0]).partition(" ")[0]
    return " ".join([script, *(word for word in words[1:2] if word in _SUBCOMMANDS)])
