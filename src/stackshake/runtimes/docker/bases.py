"""Base images: the usual one where a registry answers, else one bootstrapped from package mirrors."""

import io
import json
import ssl
import tarfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from stackshake.dockerfiles import names
from stackshake.errors import RunnerError, Untestable
from stackshake.locking.indexes import user_indexes
from stackshake.matrix import values
from stackshake.runtimes import conda
from stackshake.runtimes.docker import debian, transfers
from stackshake.runtimes.docker.engine import Engine, build_turn
from stackshake.settings import cache_folder, setting
from stackshake.util import owners
from stackshake.util.files import digest, write_atomic
from stackshake.util.progress import Progress

_DEBIAN = f"{names.BASE_REPOSITORY}:debian"
_CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"


@dataclass(frozen=True, kw_only=True)
class BaseImage:
    """An image that is on the engine."""

    name: str
    id: str


class PulledBases:
    """A record of the bases that stackshake pulled, which lack our label, for the disk budget and `clean`."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._folder = cache_folder("ledger", digest(engine.identity, "bases")[:12])

    def record(self, name: str, image_id: str) -> None:
        write_atomic(self._folder / f"{digest(name)[:24]}.json", json.dumps([name, image_id]))

    def sizes(self) -> dict[str, int]:
        """Each base's size by its name, but for those that the user has since pulled or built anew."""
        found = {}
        for path in sorted(self._folder.glob("*.json")):
            with suppress(OSError, ValueError, TypeError):
                name, image_id = json.loads(path.read_text())
                if (image := self._engine.image(name)) and image["Id"] == image_id:
                    found[name] = int(image["Size"])
        return found


class Bases:
    """The base images of one engine."""

    def __init__(self, engine: Engine, progress: Progress) -> None:
        self._engine = engine
        self._progress = progress
        self._refused: dict[tuple[str, str], str] = {}
        self._failed: RunnerError | None = None

    @cached_property
    def plain(self) -> BaseImage:
        """Any base with a Python, for asking things of the engine's host."""
        own = (name for name in self._engine.own_images(names.BASE_REPOSITORY) if name != _DEBIAN)
        here = next(filter(None, map(self.local, own)), None)
        return here or self.first_of([names.python_base("3.11")], "3.11", self._engine.arch)

    def local(self, name: str, arch: str | None = None) -> BaseImage | None:
        image = self._engine.image(name)
        if image is None or (arch and arch_of(image["Architecture"]) != arch):
            return None
        return BaseImage(name=name, id=image["Id"])

    def named(self, name: str, arch: str) -> BaseImage:
        """An image that the user named: here already, or pulled."""
        base = self.local(name) or self._pulled(name, arch)
        if base is None:
            raise RunnerError(
                f"the image {name} is not here and cannot be pulled: {self._refused[name, arch]}"
            )
        return base

    def first_of(self, usual: list[str], python: str, arch: str, *, prefer_pull: bool = False) -> BaseImage:
        """The first of `usual` that can be had, else a bootstrapped one.

        Unless `prefer_pull`, a bootstrapped base that is here spares the wait for a registry out of reach.
        """
        wanted = [name for base in usual for name in names.copies_of(base)]
        if not prefer_pull:
            bootstrapped = self.local(names.bootstrapped_base(python), arch)
            for name in names.copies_of(usual[0]):
                if base := self.local(name, arch):
                    return base
            if bootstrapped and not _worth_asking(bootstrapped, wanted):
                return bootstrapped
        for copies in map(names.copies_of, usual):
            for find in (self.local, self._pulled_usual):
                if base := next(filter(None, (find(name, arch) for name in copies)), None):
                    return base
        refusals = [self._refused[name, arch] for name in wanted]
        if arch != self._engine.arch:
            raise Untestable(
                f"this engine is {self._engine.arch}, and no base for {arch} can be pulled: {refusals[0]}"
            )
        base = self.local(names.bootstrapped_base(python)) or self.bootstrap(python)
        if names.may_pull():
            write_atomic(_last_answer(base, wanted), str(not all(map(transfers.is_unreachable, refusals))))
        return base

    def refusal(self, name: str, arch: str) -> str:
        """Why a usual base could not be pulled, if that was tried."""
        return self._refused.get((names.through_mirror(name), arch), "")

    def _pulled_usual(self, name: str, arch: str) -> BaseImage | None:
        known = (name, arch) in self._refused
        if base := self._pulled(name, arch):
            PulledBases(self._engine).record(name, base.id)
        elif not known and names.may_pull():
            self._progress.say(f"cannot pull {name}: {self._refused[name, arch]}")
        return base

    def _pulled(self, name: str, arch: str) -> BaseImage | None:
        if (name, arch) not in self._refused:
            refusal = self._engine.pull(name, arch, self._progress)
            if refusal is None and (base := self.local(name, arch)):
                return base
            self._refused[name, arch] = refusal or f"it has no build for {arch}"
        return None

    def bootstrap(self, python: str) -> BaseImage:
        name = names.bootstrapped_base(python)
        with build_turn(self._engine, self._progress):
            if not self.local(name):
                if self._failed:
                    raise self._failed
                try:
                    self._bootstrap(name, python)
                except RunnerError as error:
                    self._failed = error
                    raise
        return self.named(name, self._engine.arch)

    def _bootstrap(self, name: str, python: str) -> None:
        from stackshake.runtimes.docker.builder import run_build

        engine = self._engine
        self._progress.say(f"{name} is made from package mirrors: about 0.2 GB to download, 0.7 GB to store")
        with self._progress.task(f"bootstrap {name}") as task, owners.scratch_folder() as scratch:
            if not self.local(_DEBIAN):
                task.step(1, 2, f"install Debian {debian.SUITE}")
                with (
                    debian.bootstrap(engine.arch, scratch).open("rb") as archive,
                    engine.errors("import a base"),
                ):
                    repository, tag = _DEBIAN.split(":")
                    changes = [f"LABEL {names.LABEL}=base", 'CMD ["bash"]']
                    reply = engine.api.import_image_from_data(archive, repository, tag, changes)
                if not self.local(_DEBIAN):
                    raise RunnerError(f"the Docker engine could not import a base: {reply[-300:]}")
            task.step(2, 2, f"add Python {python}")
            if python == debian.PYTHON:
                install = "RUN python3 -m venv /opt/python"
            else:
                conda.install_python(python, engine.arch, scratch / "python", "/opt/python")
                install = "COPY python /opt/python"
            # The host's certificates let a plain `docker build` pass a proxy that signs with its own CA.
            (scratch / "ca.crt").write_bytes(_host_certificates())
            dockerfile = [f"FROM {_DEBIAN}", install, "COPY ca.crt /usr/local/share/ca-certificates/host.crt"]
            dockerfile += [f"RUN cat /usr/local/share/ca-certificates/host.crt >> {_CA_BUNDLE}"]
            dockerfile += [f"ENV PATH=/opt/python/bin:$PATH PIP_CERT={_CA_BUNDLE}"]
            (scratch / "Dockerfile").write_text("\n".join(dockerfile) + "\n")
            context = io.BytesIO()
            with tarfile.open(fileobj=context, mode="w") as tar:
                for item in ("Dockerfile", "ca.crt", "python"):
                    if (scratch / item).exists():
                        tar.add(scratch / item, item)
        with self._progress.task(f"build {name}") as task:
            run_build(engine, context.getvalue(), name, task, network_mode="none")


def _last_answer(bootstrapped: BaseImage, wanted: list[str]) -> Path:
    """The file that says whether any registry answered when `bootstrapped` was taken in place of these."""
    return cache_folder("ledger", "registries") / digest(bootstrapped.id, wanted)[:24]


def _worth_asking(bootstrapped: BaseImage, wanted: list[str]) -> bool:
    """Whether to ask a registry again: one that refused may have relented, and a new mirror is untried."""
    try:
        answered = _last_answer(bootstrapped, wanted).read_text() == "True"
    except OSError:
        answered = bool(setting("REGISTRY"))
    return answered and names.may_pull()


def arch_of(docker_name: str) -> str:
    try:
        return values.arch(docker_name)
    except ValueError:
        return docker_name


def _host_certificates() -> bytes:
    """The certificates of the host's CA bundle, without any private key that it may hold."""
    path = user_indexes().ca_bundle or ssl.get_default_verify_paths().cafile
    text = Path(path).read_text(errors="replace") if path and Path(path).is_file() else ""
    blocks = (block.partition(ssl.PEM_FOOTER)[0] for block in text.split(ssl.PEM_HEADER)[1:])
    return "".join(f"{ssl.PEM_HEADER}{block}{ssl.PEM_FOOTER}\n" for block in blocks).encode()
