"""A Podman of the tests' own: its storage, its settings, and its network and mount namespaces."""

import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

_ENGINE = """
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
image_copy_tmp_dir = "{folder}"
helper_binaries_dir = ["{prefix}/lib/podman", "{prefix}/libexec/podman", "{prefix}/bin", "/usr/lib/podman",
    "/usr/libexec/podman"]
[network]
network_backend = "netavark"
network_config_dir = "{folder}/networks"
"""
_STORAGE = '[storage]\ndriver = "overlay"\ngraphroot = "{folder}/data"\nrunroot = "/run/storage"\n'
# Podman keeps state under /run and /var/lib, whatever its settings say.
_HOLD = """
set -e; ip link set lo up
mount -t tmpfs tmpfs /run; mount -t tmpfs tmpfs /var/lib; mount --make-rshared /
mkdir /run/cdi; mount --bind "$1/cdi" /run/cdi
echo ready; exec cat
"""


class OwnPodman:
    """With `env`, the command `podman` is this one. STACKSHAKE_TEST_PODMAN names the program to use."""

    url = None

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="podman"))
        self.cdi = self.folder / "cdi"
        self.env = {"PATH": f"{self.folder}/bin:{os.environ['PATH']}"}

    def __enter__(self):
        program = Path(shutil.which(os.environ.get("STACKSHAKE_TEST_PODMAN", "podman")))
        settings = {
            "CONTAINERS_CONF": _ENGINE,
            "CONTAINERS_STORAGE_CONF": _STORAGE,
            "CONTAINERS_REGISTRIES_CONF": "",
        }
        for name, text in settings.items():
            (self.folder / name).write_text(text.format(folder=self.folder, prefix=program.parents[1]))
        self.cdi.mkdir()
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "sh", "-c", _HOLD, "sh", self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline() == b"ready\n"
        self.enter = ["nsenter", f"--target={self._holder.pid}", "--net", "--mount"]
        command = [*self.enter, "env", *(f"{name}={self.folder / name}" for name in settings)]
        command += [f"PATH={program.parent}:{os.environ['PATH']}", str(program)]
        self.program = self.folder / "bin/podman"
        self.program.parent.mkdir()
        self.program.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        self.program.chmod(0o755)
        return self

    def run(self, *arguments, **options):
        """The lines that `podman` prints."""
        done = subprocess.run([self.program, *arguments], capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    def copy_image(self, name, client):
        """From a Docker engine, under the name that `podman build` would give it."""
        image = client.images.get(name)
        with tempfile.NamedTemporaryFile(dir=self.folder) as archive:
            archive.writelines(image.save())
            archive.flush()
            self.run("pull", "--quiet", f"docker-archive:{archive.name}")
        self.run("tag", image.id, f"localhost/{name}")

    def __exit__(self, *error):
        subprocess.run([self.program, "rm", "--all", "--force", "--time=0"], capture_output=True)
        self._holder.kill()
        self._holder.communicate()
        shutil.rmtree(self.folder, ignore_errors=True)
