"""A Debian root file system from the host's package mirror, for machines that reach no container registry."""

import os
import shutil
import signal
import subprocess
import tarfile
from collections import deque
from pathlib import Path
from urllib.parse import urlsplit

from stackshake.errors import RunnerError
from stackshake.settings import setting

SUITE = "bookworm"
PYTHON = "3.11"
_PACKAGES = "ca-certificates,gcc,libc6-dev,python3-dev,python3-venv"
_ARCHES = {"x86_64": "amd64", "aarch64": "arm64"}
# A mirror's URL may hold a password, and the host's own apt settings may too.
_APT_SETTINGS = ("etc/apt/sources.list", "etc/apt/apt.conf.d/99mmdebstrap", "var/log/bootstrap.log")


def bootstrap(arch: str, scratch: Path) -> Path:
    """Make Debian's root file system, as a tar file in `scratch`."""
    archive, mirror = scratch / "debian.tar", setting("APT_MIRROR") or _host_mirror()
    mirrors = [mirror] if mirror else []
    options = ["--variant=minbase", f"--include={_PACKAGES}"]
    has_secret = bool(mirror and urlsplit(mirror).username)
    if shutil.which("debootstrap") and not shutil.which("apt-get"):
        root = scratch / "root"
        _run(["debootstrap", *options, f"--arch={_ARCHES[arch]}", SUITE, str(root), *mirrors], scratch)
        shutil.rmtree(root / "var/lib/apt/lists", ignore_errors=True)
        with tarfile.open(archive, "w") as tar:
            tar.add(
                root, ".", filter=lambda item: None if has_secret and item.name[2:] in _APT_SETTINGS else item
            )
        return archive
    options += [f"--architectures={_ARCHES[arch]}"]
    options += [f'--customize-hook=rm -f "$1/{name}"' for name in _APT_SETTINGS if has_secret]
    keyring = Path("usr/share/keyrings/debian-archive-keyring.gpg")
    if not ("/" / keyring).exists():
        options.append(f"--keyring={_unpack('debian-archive-keyring', scratch) / keyring}")
    program = shutil.which("mmdebstrap") or str(_unpack("mmdebstrap", scratch) / "usr/bin/mmdebstrap")
    _run([program, *options, SUITE, str(archive), *mirrors], scratch)
    return archive


def _host_mirror() -> str | None:
    """Where the host's apt gets Debian from, if it does."""
    if not shutil.which("apt-get"):
        return None
    command = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    sources = subprocess.run(command, capture_output=True, text=True).stdout.split()
    return next((url for url in sources if url.rstrip("/").endswith("/debian")), None)


def _unpack(package: str, scratch: Path) -> Path:
    """Fetch one of the host's packages into `scratch`. Nothing is installed on the host."""
    if not shutil.which("apt-get"):
        raise RunnerError(
            "no container registry answers, and bootstrapping a base needs mmdebstrap or debootstrap;"
            " install one, name a mirror in STACKSHAKE_REGISTRY, or use --runtime venv"
        )
    apt = ["apt-get", "-q", "-o", f"Dir::State::Lists={scratch}/lists", "-o", f"Dir::Cache={scratch}/cache"]
    if not (scratch / "lists").exists():
        (scratch / "lists/partial").mkdir(parents=True)
        (scratch / "cache").mkdir()
        _run([*apt, "update"], scratch, check=False)  # an unrelated source may be out of reach
    _run([*apt, "download", package], scratch)
    _run(["dpkg", "--extract", str(next(scratch.glob(f"{package}_*.deb"))), "tools"], scratch)
    return scratch / "tools"


def _run(command: list[str], folder: Path, check: bool = True) -> None:
    last: deque[str] = deque(maxlen=6)
    with subprocess.Popen(
        command,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            for line in process.stdout or ():
                last.append(line.strip())
        except BaseException:
            os.killpg(process.pid, signal.SIGINT)  # so that it unmounts what it mounted
            process.communicate()
            raise
    if check and process.returncode:
        raise RunnerError(
            f"cannot bootstrap a base image (STACKSHAKE_APT_MIRROR names a mirror): {Path(command[0]).name}"
            f" said: {' '.join(last)[-500:]}"
        )
