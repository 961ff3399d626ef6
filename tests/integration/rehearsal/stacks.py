"""Stacks of real torch and vLLM code over the stand-ins of device_layer/. No verdict on them is recorded."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from integration.probing.test_signatures import source
from stackshake.probing.prober import Prober
from stackshake.probing.values import InstalledStack, ProbeOptions
from stackshake.runtimes.host import HostEnvironment, basic_variables
from stackshake.util.resources import PROBES
from stand_ins import DRIVER, compile_library, write

DEVICE_LAYER = Path(__file__).with_name("device_layer")
OLD_LAYOUT, NEW_LAYOUT, VLLM_ASCEND = "0.24.0", "0.35.0", "0.23.0"
# Later releases need a later torch as a whole, and their code for sending weights does not. These files would
# import the rest, and are replaced by the little that this code needs of them.
TRIMMED = {
    "vllm": {
        "__init__.py": "",
        "distributed/__init__.py": "",
        "distributed/parallel_state.py": "is_local_first_rank = is_global_first_rank = lambda: True",
        "distributed/weight_transfer/__init__.py": "",
        "distributed/weight_transfer/base.py": "class WeightTransferInitInfo: ...",
        "utils/torch_utils.py": "from torch.cuda import current_stream",
        "../pybase64.py": "from base64 import *",
    },
    "vllm-ascend": {
        "__init__.py": "",
        "ascend_config.py": "WeightPrefetchConfig = get_ascend_config = None",
        "distributed/weight_transfer/__init__.py": "",
    },
}
SITECUSTOMIZE = f"""
    import sys

    if " ".join(sys.orig_argv[1:3]).startswith(("-m vllm.", "-m trl.", "-m inside.")):
        import torch, stand_in_card

        stand_in_card.install_engine({str(PROBES)!r})
"""


class Stacks:
    """The parts of which the stacks are made, in one folder."""

    def __init__(self, folder, python):
        self._folder = folder
        self._with_vllm, self._without_vllm = python, _without_vllm(folder / "venv", python)
        self._library = _collectives_library(folder / "ascend/lib/libhccl.so")
        compile_library(folder / "ascend/lib/libascendcl.so", "")
        compile_library(folder / "cuda/lib/libcuda.so.1", DRIVER)
        for kind in ("cuda", "ascend"):
            shutil.copy(DEVICE_LAYER / "stand_in_card.py", folder / kind)
            write(folder / kind / "sitecustomize.py", SITECUSTOMIZE)
        gpu = "[torch.backends]\ngpu = stand_in_card:install_gpu\n"
        write(_declare(folder / "cuda", "stand_in_card", "1") / "entry_points.txt", gpu)
        shutil.copytree(DEVICE_LAYER / "torch_npu", folder / "ascend/torch_npu")
        _declare(folder / "ascend", "torch_npu", "2.6.0")
        write(folder / "ascend/ascend_toolkit_install.info", "version=8.2.RC1\n")

    def cuda(self, vllm, **env):
        """`vllm` is "installed" for the whole vLLM of `stack_python`, a later release, or None."""
        return self._stack("cuda", vllm, [], {"VLLM_NCCL_SO_PATH": str(self._library), **env})

    def cuda_with(self, python):
        """A stack of this Python, which has more packages over those of `stack_python`."""
        variables = basic_variables() | self.variables("cuda") | {"VLLM_NCCL_SO_PATH": str(self._library)}
        return InstalledStack("cuda-with-more", "cuda", HostEnvironment(python, variables))

    def ascend(self, vllm, uuid, **env):
        plugin = [self._release("vllm-ascend", VLLM_ASCEND)] if vllm else []
        env = {"ASCEND_HOME_PATH": str(self._folder / "ascend"), "STAND_IN_UUID": uuid, **env}
        return self._stack("ascend", vllm, plugin, env, toolkit="8.2.RC1")

    def variables(self, kind, *paths):
        """The variables under which a Python has the device layer of an accelerator."""
        path = os.pathsep.join(map(str, [self._folder / kind, *paths]))
        return {"PYTHONPATH": path, "LD_LIBRARY_PATH": str(self._folder / kind / "lib")}

    def python(self, vllm):
        return self._with_vllm if vllm == "installed" else self._without_vllm

    def _stack(self, kind, vllm, paths, env, **subject):
        paths += [self._release("vllm", vllm)] if vllm not in ("installed", None) else []
        variables = basic_variables() | self.variables(kind, *paths) | env
        return InstalledStack(
            f"{kind}-{vllm}", kind, HostEnvironment(self.python(vllm), variables), **subject
        )

    def _release(self, name, version):
        """A folder from which a release's own Python files import, but for those of TRIMMED."""
        folder, real = self._folder / f"{name}-{version}", source(name, version)
        if not folder.exists():
            shutil.copytree(real, folder / real.name, copy_function=os.symlink)
            for file, text in TRIMMED[name].items():
                (folder / real.name / file).unlink(missing_ok=True)
                write(folder / real.name / file, text)
            _declare(folder, real.name, version)
        return folder


def prober_of(hardware, only=(), **options):
    """With `only`, the fork server imports nothing, as no probe on CPU will be forked from it."""
    return Prober(hardware, ProbeOptions(only=only, fresh=bool(only), **options))


def passed(outcome):
    """The probes that ran on cards, in a cell that has to be a `pass`."""
    assert outcome.verdict == "pass", _account(outcome)
    return [probe.name for probe in outcome.probes if "devices" in probe.data]


def failures(outcome):
    """Each probe's failure, in a cell that has to be a `fail`."""
    assert outcome.verdict == "fail", _account(outcome)
    return {probe.name: probe.failure or probe.log for probe in outcome.probes}


def _account(outcome):
    return "\n".join([outcome.detail, *(probe.log for probe in outcome.probes if probe.status != "pass")])


def _declare(folder, name, version):
    return write(
        folder / f"{name}-{version}.dist-info/METADATA", f"Name: {name}\nVersion: {version}\n"
    ).parent


def _without_vllm(folder, python):
    """A Python with torch and the other packages of `python`, less vLLM and those that build on it."""
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    ask = "import importlib.metadata as m; print(m.distribution('torch').locate_file(''))"
    (site,) = folder.glob("lib/*/site-packages")
    for path in Path(subprocess.check_output([python, "-c", ask], text=True).strip()).iterdir():
        if not path.name.startswith(("vllm", "trl")):
            (site / path.name).symlink_to(path)
    return str(folder / "bin/python")


def _collectives_library(path):
    """collectives.c, and an error for every other function that vLLM's or vllm-ascend's wrapper binds."""
    code = (DEVICE_LAYER / "collectives.c").read_text()
    wrappers = [
        source("vllm", NEW_LAYOUT) / "distributed/device_communicators/pynccl_wrapper.py",
        source("vllm-ascend", VLLM_ASCEND) / "distributed/device_communicators/pyhccl_wrapper.py",
    ]
    bound = {name for each in wrappers for name in re.findall(r'Function\(\s*"(\w+)"', each.read_text())}
    aliases = (
        f'int {name}(void) __attribute__((alias("unsupported")));' for name in bound if name not in code
    )
    return compile_library(path, "\n".join([code, *aliases]))
