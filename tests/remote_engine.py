"""A second host: an engine that takes TLS and ssh, on a private network with the first."""

import os
import shutil
import subprocess

from engines import OwnEngine, eventually
from sites import lacking

NEAR, FAR = "198.18.1.1", "198.18.1.2"
_SSHD = """
ListenAddress {far}
HostKey {folder}/host_key
AuthorizedKeysFile {folder}/user_key.pub
PidFile none
StrictModes no
PermitRootLogin prohibit-password
PasswordAuthentication no
KbdInteractiveAuthentication no
MaxStartups 100
SetEnv DOCKER_HOST={url} DOCKER_CONFIG={folder}/client PATH={path} HOME={folder}
"""
_SSH = """
Host gpu-b
HostName {far}
IdentityFile {folder}/user_key
IdentitiesOnly yes
UserKnownHostsFile {folder}/known_hosts
KexAlgorithms curve25519-sha256
"""


class RemoteEngine(OwnEngine):
    """Reached from the namespace of `near` alone, as ssh://gpu-b and at `tls_url`, with `env` set."""

    tls_url = f"tcp://{FAR}:2376"

    def __init__(self, near):
        if missing := [each for each in ("sshd", "ssh", "openssl", "docker") if not shutil.which(each)]:
            lacking(f"this needs {', '.join(missing)}")
        super().__init__()
        self.near, self._sshd = near, None
        self.prefix = ["nsenter", f"--net=/run/netns/{near.name}"]  # runs a command on the first host

    def start(self):
        link = ["shake1", "netns", self.near.name, "type", "veth", "peer", "shake1", "netns", self.name]
        subprocess.run(["ip", "link", "add", *link], check=True)
        for host, address in ((self.near, NEAR), (self, FAR)):
            host.ip("address", "add", f"{address}/24", "dev", "shake1")
            host.ip("link", "set", "shake1", "up")
        self._make_certificates()
        files = {"tlscacert": "ca.pem", "tlscert": "server.pem", "tlskey": "key.pem"}
        options = (f"--{option}={self.folder}/{name}" for option, name in files.items())
        self.more_hosts = (f"--host={self.tls_url}", "--tlsverify", *options)
        super().start()
        self._start_sshd()
        self.env = {"PATH": f"{self.folder}/bin:{os.environ['PATH']}", "no_proxy": FAR}
        self.tls_env = {"DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": str(self.folder)}

    def _run(self, *command):
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)

    def _make_certificates(self):
        for key in ("ca.key", "key.pem"):
            self._run("openssl", "ecparam", "-genkey", "-name", "prime256v1", "-out", key)
        make = ["openssl", "req", "-x509", "-days", "2"]
        self._run(
            *make, "-key", "ca.key", "-subj", "/CN=tests", "-addext", "keyUsage=keyCertSign", "-out", "ca.pem"
        )
        make += [
            "-key",
            "key.pem",
            "-CA",
            "ca.pem",
            "-CAkey",
            "ca.key",
            "-addext",
            "basicConstraints=CA:FALSE",
        ]
        self._run(*make, "-subj", "/CN=engine", "-addext", f"subjectAltName=IP:{FAR}", "-out", "server.pem")
        self._run(*make, "-subj", "/CN=client", "-addext", "extendedKeyUsage=clientAuth", "-out", "cert.pem")

    def _start_sshd(self):
        folder = self.folder
        for key in ("host_key", "user_key"):
            self._run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
        places = {"far": FAR, "folder": folder, "url": self.url, "path": os.environ["PATH"]}
        (folder / "sshd_config").write_text(_SSHD.format(**places))
        (folder / "ssh_config").write_text(_SSH.format(**places))
        (folder / "known_hosts").write_text(f"{FAR} {(folder / 'host_key.pub').read_text()}")
        (folder / "bin").mkdir()
        (folder / "bin/ssh").write_text(
            f'#!/bin/sh\nexec {shutil.which("ssh")} -F {folder}/ssh_config "$@"\n'
        )
        (folder / "bin/ssh").chmod(0o755)
        # It needs /run/sshd, and gets a /run of its own for that.
        start = "mount -t tmpfs none /run; mkdir /run/sshd; "
        start += f"exec {shutil.which('sshd')} -De -f {folder}/sshd_config"
        enter = [
            "setpriv",
            "--pdeathsig=TERM",
            "nsenter",
            f"--net=/run/netns/{self.name}",
            "unshare",
            "--mount",
        ]
        with (folder / "sshd.log").open("wb") as log:
            self._sshd = subprocess.Popen([*enter, "sh", "-ec", start], stdout=log, stderr=log)
        eventually(lambda: "listening" in (folder / "sshd.log").read_text() or self._sshd.poll() is not None)
        assert self._sshd.poll() is None, (folder / "sshd.log").read_text()

    def logins(self):
        """How many connections its sshd has accepted."""
        return (self.folder / "sshd.log").read_text().count("Accepted publickey")

    def stop(self):
        if self._sshd:
            self._sshd.terminate()
            self._sshd.wait()
        super().stop()
        subprocess.run(["ip", "-n", self.name, "link", "delete", "shake1"])
