"""Made-up releases of torch for a local index: small enough to install in a moment."""

import subprocess

MISSING_SYMBOL = "libtorch_cuda.so: undefined symbol: ncclCommWindowRegister"

_TORCH = """
import types
__version__ = "{version}+cu128"
version = types.SimpleNamespace(cuda="12.8")
"""


def add_torch(index, version, nccl="2.27.3", first="", **options):
    """It imports after running `first`, and can do nothing, so its handshakes fail."""
    requires = [f"nvidia-nccl-cu12=={nccl}", "nvidia-cuda-runtime-cu12==12.8.90"]
    files = {"torch/__init__.py": f"{first}\n{_TORCH.format(version=version)}", "torch/distributed.py": ""}
    index.add("nvidia-nccl-cu12", nccl, files={})
    index.add("nvidia-cuda-runtime-cu12", "12.8.90", files={})
    index.add("torch", version, requires=requires, files=files, **options)


def add_real_torch(index, stack_python, megabytes=0):
    """A wheel that stands for the torch of `stack_python`, by pointing at it. Returns its version."""
    code = "import importlib.metadata as m; d = m.distribution('torch'); print(d.version, d.locate_file(''))"
    version, site = subprocess.check_output([stack_python, "-c", code], text=True).strip().split(maxsplit=1)
    version = version.partition("+")[0]
    # Only torch and what it needs are lent, as importing vLLM would take most of the time.
    lend = f"""
import os, pathlib
here = pathlib.Path(__file__).parent
for path in pathlib.Path({site!r}).iterdir():
    if not path.name.startswith(("vllm", "_", "transformers", "trl")) and not (here / path.name).exists():
        if path.suffix not in (".dist-info", ".pth"):
            try:
                os.symlink(path, here / path.name)
            except FileExistsError:
                pass
"""
    files = {"lend.py": lend, "lend.pth": "import lend\n", "ballast": bytes(megabytes * 10**6)}
    index.add("torch", version, files=files)
    return version
