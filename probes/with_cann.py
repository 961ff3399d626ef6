"""Start Python with these arguments, in CANN's environment where the container has CANN.

A CANN image sets that up in its entrypoint, which ours replaces. Python starts the shell, as some images have
none.
"""

from __future__ import annotations

import glob
import os
import shlex
import shutil
import sys

ROOT = "/usr/local/Ascend"
SCRIPTS = (
    "ascend-toolkit/set_env.sh",
    "cann-*/share/info/ascendnpu-ir/bin/set_env.sh",
    "nnal/atb/set_env.sh",
)


def main() -> None:
    command = [sys.executable, *sys.argv[1:]]
    found = [path for script in SCRIPTS for path in sorted(glob.glob(f"{ROOT}/{script}"))]
    bash = shutil.which("bash")
    if found and bash:
        # Without this flag, ATB's script imports torch to learn the ABI, in every container.
        abi = " --cxx_abi=" + ("0" if os.environ.get("ATB_HOME_PATH", "").endswith("_0") else "1")
        # The scripts must touch neither stream: both belong to the agent's wire.
        lines = [f"source {shlex.quote(path)}{abi * ('/atb/' in path)} </dev/null >&2" for path in found]
        driver = f"{ROOT}/driver/lib64/common:{ROOT}/driver/lib64/driver"
        lines.append(f'export LD_LIBRARY_PATH="${{LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}}{driver}"')
        command = [bash, "-c", "; ".join([*lines, f"exec {shlex.join(command)}"])]
    os.execv(command[0], command)


if __name__ == "__main__":
    main()
