import os
from dataclasses import dataclass

import pytest

from local_index import LocalIndex
from stackshake import cli
from stackshake.locking import config_files, wheel_cache
from stackshake.locking.lockfile import read_lock


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    """No setting of this machine's, no engine, and nowhere to go but loopback."""
    for name in list(os.environ):
        if name.upper().startswith(("PIP_", "UV_", "STACKSHAKE_", "DOCKER_")) or "PROXY" in name.upper():
            monkeypatch.delenv(name)
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NETRC"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {
        "HOME": tmp_path,
        "XDG_CONFIG_HOME": tmp_path / ".config",
        "STACKSHAKE_CACHE": tmp_path / "cache",
        "DOCKER_HOST": f"unix://{tmp_path}/no-engine",
        "XDG_CONFIG_DIRS": tmp_path / "etc/xdg",
        "UV_HTTP_RETRIES": 0,
    }.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(wheel_cache, "_PAUSE", 0.01)
    monkeypatch.setattr(config_files, "_ETC", tmp_path / "etc")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def index(bare_machine, monkeypatch):
    with LocalIndex(dates=True) as index:
        for name, value in index.env.items():
            monkeypatch.setenv(name, value)
        yield index


@dataclass
class Done:
    code: int
    output: str
    locks: dict

    @property
    def lock(self):
        assert self.code == 0, self.output
        (lock,) = self.locks.values()
        return lock


@pytest.fixture
def run(tmp_path, capsys):
    """Run a command in this process on a matrix of the given stacks."""

    def run(stacks, *arguments, command="lock"):
        (tmp_path / "matrix.yaml").write_text(f"stacks: [{stacks}]\n")
        code = cli.run([command, "--arch", "x86_64", *arguments])
        locks = {path.stem.rpartition(".")[0]: read_lock(path) for path in tmp_path.glob("locks/*")}
        return Done(code, "".join(capsys.readouterr()), locks)

    return run
