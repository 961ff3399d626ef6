"""Stand-ins for a stack and for cards. They test the host's side, and are never probed to a `pass`."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from stackshake.probing.prober import Prober
from stackshake.probing.values import InstalledStack, ProbeOptions
from stackshake.results.model import Hardware
from stackshake.runtimes.host import HostEnvironment

TORCH = """
import types
__version__ = "2.6.0+cu124"
version = types.SimpleNamespace(cuda="{cuda}")
cuda = types.SimpleNamespace(set_device=lambda card: None, synchronize=lambda: None)
def empty(*args, **kwargs): pass
"""

# A driver whose cards are those of CUDA_VISIBLE_DEVICES, each with its number for a UUID.
DRIVER = r"""
#include <stdlib.h>
#include <string.h>
int cuInit(int flags) { return getenv("NO_DEVICE") ? 100 : 0; }
int cuDriverGetVersion(int *version) { *version = 12080; return 0; }
int cuDeviceGet(int *device, int ordinal) {
    char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (strlen(visible) <= 2 * ordinal) return 101;
    *device = getenv("ALL_ONE_CARD") ? 0 : visible[2 * ordinal] - '0';
    return 0;
}
int cuDeviceGetUuid(char *uuid, int device) { memset(uuid, device, 16); return 0; }
"""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text))
    return path


def compile_library(path, source, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = ["gcc", "-shared", "-fPIC", "-o", path, "-x", "c", "-", "-x", "none", *flags]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def small_stack(folder, *, cuda="12.4", nccl=None, files=(), dists=(), env=(), **subject):
    """A Python whose `torch` imports at once and can do nothing."""
    load = ""
    if nccl:
        source = f"int ncclGetVersion(int *code) {{ *code = {nccl}; return 0; }}"
        library = compile_library(folder / "nvidia/nccl/lib/libnccl.so.2", source)
        load = f"import ctypes; ctypes.CDLL({str(library)!r})"
    files = {
        "torch/__init__.py": TORCH.format(cuda=cuda) + load,
        "torch/version.py": f"__version__ = '2.6.0+cu124'\ncuda: str = '{cuda}'\n",
        "torch/distributed.py": "",
        **dict(files),
    }
    for name, version in dict(dists).items():
        files[f"{name}-{version}.dist-info/METADATA"] = f"Name: {name}\nVersion: {version}\n"
    for name, text in files.items():
        write(folder / name, text)
    env = dict(env)
    environment = HostEnvironment(sys.executable, {**os.environ, "PYTHONPATH": str(folder), **env})
    return InstalledStack(folder.name, subject.pop("accelerator", "cuda"), environment, env=env, **subject)


def fake_nvidia_smi(folder, monkeypatch, used=(0, 0), processes=(), driver="570.86.15", mode="Default"):
    """One card for each item of `used`, which is its MiB in use."""
    cards = "".join(
        f"{index}, GPU-{index}abc, NVIDIA A800, {driver}, {mib}, 81920, {mode}\n"
        for index, mib in enumerate(used)
    )
    write(folder / "cards", cards)
    write(folder / "apps", "".join(f"GPU-{index}abc, 4242\n" for index in processes))
    script = f'#!/bin/sh\ncase "$1" in --query-gpu*) cat "{folder}/cards";; *) cat "{folder}/apps";; esac\n'
    write(folder / "nvidia-smi", script).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("stackshake.accelerators.pool.LOCK_FOLDER", folder)


def own_prober(folder, source, hardware=None, quiet=None, **options):
    """A prober that runs nothing but the probe `mine`."""
    probe = write(folder / "mine.py", source)
    options = ProbeOptions(probe_files=(probe,), only=("mine",), **options)
    return Prober(hardware or Hardware(), options, quiet)


def by_name(outcome):
    return {probe.name: probe for probe in outcome.probes}


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def eventually(condition, seconds=30):
    due = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < due, "it never happened"
        time.sleep(0.02)
