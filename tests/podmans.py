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
_STORAGE = '[storage]\ndriver = "overlay"\ngraphroot = "{folder}/data"\nrunroot = "{run}/storage"\n'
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
        self._rootless = os.geteuid() != 0
        self.cdi = self.folder / "cdi"
        # Under its HOME: given CONTAINERS_REGISTRIES_CONF, conda-forge's 5.8 reads the machine's file.
        self._registries = self.folder / ".config/containers/registries.conf"
        self.env = {"PATH": f"{self.folder}/bin:{os.environ['PATH']}"}

    def __enter__(self):
        program = Path(shutil.which(os.environ.get("STACKSHAKE_TEST_PODMAN", "podman")))
        settings = {"CONTAINERS_CONF": _ENGINE, "CONTAINERS_STORAGE_CONF": _STORAGE}
        self._registries.parent.mkdir(parents=True)
        self._registries.touch()
        run = self.folder if self._rootless else "/run"
        for name, text in settings.items():
            (self.folder / name).write_text(
                text.format(folder=self.folder, prefix=program.parents[1], run=run)
            )
        self.cdi.mkdir()
        if self._rootless:  # it makes namespaces of its own, and keeps its state below these folders
            self.namespaces = ()
            own = ("HOME", "XDG_RUNTIME_DIR", "XDG_DATA_HOME", "XDG_CONFIG_HOME")
            command = ["env", *(f"{name}={self.folder}" for name in own)]
        else:
            self._holder = subprocess.Popen(
                ["unshare", "--net", "--mount", "sh", "-c", _HOLD, "sh", self.folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
            assert self._holder.stdout.readline() == b"ready\n"
            self.namespaces = (f"../../proc/{self._holder.pid}/ns/net",)  # as names in /run/netns
            self.enter = ["nsenter", f"--target={self._holder.pid}", "--net", "--mount"]
            command = [*self.enter, "env", f"HOME={self.folder}"]
        command += [f"{name}={self.folder / name}" for name in settings]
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

    def trust(self, registry):
        """Unlike Docker, Podman wants TLS even on loopback."""
        text = f'[[registry]]\nlocation = "{registry}"\ninsecure = true\n'
        self._registries.write_text(text)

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
        if self._rootless:  # its images' files belong to other ids, and one process keeps its namespaces
            subprocess.run([self.program, "system", "reset", "--force"], capture_output=True)
        else:
            self._holder.kill()
            self._holder.communicate()
        shutil.rmtree(self.folder, ignore_errors=True)
