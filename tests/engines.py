"""Docker engines of the tests' own, each in its own network namespace: hosts to stop or fill."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path

import docker

_CONTAINERD = """
version = 2
root = "{folder}/containerd"
state = "{folder}/state"
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
[grpc]
address = "{folder}/c.sock"
"""


def can_start_engines():
    tools = all(shutil.which(tool) for tool in ("dockerd", "containerd", "ip", "nsenter"))
    return tools and os.geteuid() == 0 and subprocess.run(["unshare", "--net", "true"]).returncode == 0


def eventually(condition, seconds=120):
    due = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < due, "it never happened"
        time.sleep(0.05)
    return value


class OwnEngine:
    more_hosts = ()  # options of dockerd

    def __init__(self, disk=None, settings=None, programs=None):
        """`disk` is a size such as "900m" for a disk of its own, and `settings` go into daemon.json.

        `programs` is a folder in which another release's Debian packages are unpacked. That engine gets a
        containerd of its own too, whose folder is not on `disk`.
        """
        self.name = f"shake{uuid.uuid4().hex[:8]}"
        self.folder = Path(tempfile.mkdtemp(prefix=self.name))
        self.url = f"unix://{self.folder}/docker.sock"
        self.data = self.folder / "data"
        self._disk = disk
        self._settings = settings or {}
        self._programs = programs
        self._daemon = self._containerd = None

    def __enter__(self):
        self.data.mkdir()
        (self.folder / "daemon.json").write_text(json.dumps(self._settings))
        if self._disk:
            subprocess.run(
                ["mount", "-t", "tmpfs", "-o", f"size={self._disk}", "tmpfs", self.data], check=True
            )
        subprocess.run(["ip", "netns", "add", self.name], check=True)
        self.ip("link", "set", "lo", "up")
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def ip(self, *arguments):
        subprocess.run(["ip", "-n", self.name, *arguments], check=True)

    def start(self):
        # It ends with the tests, however they end.
        enter = ["setpriv", "--pdeathsig=TERM", "nsenter", f"--net=/run/netns/{self.name}"]
        if self._programs:
            enter += ["env", f"PATH={self._programs}/usr/sbin:{self._programs}/usr/bin:{os.environ['PATH']}"]
        command = [*enter, "dockerd", f"--host={self.url}", *self.more_hosts]
        command += [f"--config-file={self.folder}/daemon.json", f"--data-root={self.data}"]
        command += [f"--exec-root={self.folder}/run", f"--pidfile={self.folder}/pid", "--iptables=false"]
        command += [f"--containerd-namespace={self.name}", f"--containerd-plugins-namespace={self.name}-p"]
        command += ["--shutdown-timeout=1"]
        with (self.folder / "log").open("ab") as log:
            if self._programs:
                (self.folder / "containerd.toml").write_text(_CONTAINERD.format(folder=self.folder))
                own = [*enter, "containerd", f"--config={self.folder}/containerd.toml"]
                self._containerd = subprocess.Popen(own, stdout=log, stderr=log, start_new_session=True)
                eventually((self.folder / "c.sock").exists)
                command += [f"--containerd={self.folder}/c.sock"]
            self._daemon = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        self.client = eventually(self._connect)

    def _connect(self):
        assert self._daemon.poll() is None, (self.folder / "log").read_text()[-2000:]
        with suppress(docker.errors.DockerException):
            return docker.DockerClient(self.url, timeout=600)
        return None

    def stop(self):
        for daemon in (self._daemon, self._containerd):
            if daemon and daemon.poll() is None:
                daemon.send_signal(signal.SIGTERM)
                daemon.wait(120)

    def __exit__(self, *error):
        self.stop()
        subprocess.run(["ip", "netns", "delete", self.name])
        mounts = [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines()]
        for mount in reversed([mount for mount in mounts if mount.startswith(f"{self.folder}/")]):
            subprocess.run(["umount", "--lazy", mount])
        shutil.rmtree(self.folder, ignore_errors=True)

    def copy_image(self, name, source):
        self.client.images.load(source.client.images.get(name).save(named=name))


class UsualEngine:
    """The machine's own engine, where the tests cannot start one."""

    def __init__(self):
        self.client = docker.from_env(timeout=600)
        self.url = None
