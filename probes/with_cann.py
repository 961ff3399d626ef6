"""Start Python with these arguments, in CANN's environment where the container has CANN.

A CANN image sets that up in its entrypoint, which ours replaces. Python starts the shell, as some images have
none.
"""

from __future__ import annotations

import contextlib
import glob
import importlib.util
import os
import shlex
import shutil
import sys
from pathlib import Path

ROOT = "/usr/local/Ascend"
SCRIPTS = (
    "ascend-toolkit/set_env.sh",
    "cann-*/share/info/ascendnpu-ir/bin/set_env.sh",
    "nnal/atb/set_env.sh",
)
# The constructor of c10::Error, as it is spelled with the std::string of before C++11.
OLD_ABI_SYMBOL = b"_ZN3c105ErrorC2ENS_14SourceLocationESs"


def torch_abi() -> int:
    """The C++ ABI of the stack's torch, which is not imported. ATB has a build for each."""
    with contextlib.suppress(OSError, ImportError, ValueError):
        spec = importlib.util.find_spec("torch")
        if (
            spec
            and spec.origin
            and OLD_ABI_SYMBOL in (Path(spec.origin).parent / "lib/libc10.so").read_bytes()
        ):
            return 0
    return 1


def main() -> None:
    command = [sys.executable, *sys.argv[1:]]
    found = [path for script in SCRIPTS for path in sorted(glob.glob(f"{ROOT}/{script}"))]
    bash = shutil.which("bash")
    if found and bash:
        # Without this flag, ATB's script imports torch to learn the ABI, in every container.
        abi = f" --cxx_abi={torch_abi()}"
        # The scripts must touch neither stream: both belong to the agent's wire.
        lines = [f"source {shlex.quote(path)}{abi * ('/atb/' in path)} </dev/null >&2" for path in found]
        driver = f"{ROOT}/driver/lib64/common:{ROOT}/driver/lib64/driver"
        lines.append(f'export LD_LIBRARY_PATH="${{LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}}{driver}"')
        command = [bash, "-c", "; ".join([*lines, f"exec {shlex.join(command)}"])]
    os.execv(command[0], command)


if __name__ == "__main__":
    main()
