"""Sending the image of a recorded cell to a registry, with labels that say how it fared."""

import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from stackshake.dockerfiles import names
from stackshake.errors import InputError, RunnerError
from stackshake.results.facts import supported_verdict
from stackshake.results.model import Cell
from stackshake.runtimes.docker import transfers
from stackshake.runtimes.docker.attached import archive_of
from stackshake.runtimes.docker.builder import run_build
from stackshake.runtimes.docker.engine import Engine, build_turn
from stackshake.util.progress import Progress

_ID = r"sha256:[0-9a-f]{64}"
_DEFAULT_PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def tagged(reference: str, stack: str) -> str:
    """The reference with a tag, which by default is the stack's id."""
    if not (found := re.fullmatch(rf"{names.REMOTE_REPOSITORY}(:\w[\w.-]{{0,127}})?", reference, re.A)):
        raise InputError(
            "the reference must be HOST/REPOSITORY[:TAG], as registry.example/team/train:2026-11, with the"
            f" repository in lower case; not {reference!r}"
        )
    return reference if found[1] else tagged(f"{reference}:{stack}", stack)


def labels_of(cell: Cell) -> dict[str, str]:
    """A pushed image's labels. Empty ones are set too, or they would be inherited from a pushed base."""
    side = cell.sides["stack"]
    facts = {
        "stack": cell.id,
        "lock": side.lock or "",
        "verdict": supported_verdict(cell),
        "failed": ",".join(probe.name for probe in cell.probes if probe.status == "fail"),
        "untested": ",".join(probe.name for probe in cell.probes if probe.status == "untested"),
        "hardware": cell.hardware.label,
        "time": cell.time,
        "image": side.image or "",
    }
    return {f"{names.LABEL}.{name}": value for name, value in facts.items()}


def push_probed(engine: Engine, cell: Cell, reference: str, progress: Progress) -> str:
    """Push the image in which a stack was probed. Returns `REPOSITORY@sha256:...`."""
    with ExitStack() as held:
        with build_turn(engine, progress):  # no other run evicts it, or prunes the steps that label it
            probed = _probed_image(engine, cell, progress, held)
            holder = engine.create(probed["Id"], "hold", {"network_mode": "none"}, entrypoint=["true"])
            held.callback(engine.remove, holder)
            image = held.enter_context(_labelled(engine, probed, labels_of(cell), progress))
        return transfers.push(engine, image, reference, progress)


def _probed_image(engine: Engine, cell: Cell, progress: Progress, held: ExitStack) -> dict[str, Any]:
    """The engine's description of a cell's image. One that has to be pulled is removed when `held` ends."""
    side = cell.sides["stack"]
    image, name = side.image or "", side.image_name or ""
    again = f"; `{cell.command}` probes it anew" if cell.command else ""
    by_digest = next((known for known in (image, name) if re.fullmatch(rf"[\w.:/-]+@{_ID}", known)), None)
    if by_digest and not engine.image(by_digest) and not (by_digest != image and engine.image(image)):
        try:
            transfers.pull(engine, by_digest, cell.hardware.arch or engine.arch, progress)
        except transfers.Refused as refusal:
            raise RunnerError(f"cannot pull {by_digest}, in which {cell.id} was probed: {refusal}") from None
        held.callback(_remove, engine, by_digest)
    if by_digest and (found := engine.image(by_digest)):
        return found
    # Anything but an id could be a name, and so any image.
    found = engine.image(image) if re.fullmatch(_ID, image) else None
    named = engine.image(name) if name and not by_digest else None
    if named and named["Id"] != image:
        raise RunnerError(f"{name} is no longer the image in which {cell.id} was probed{again}")
    if not found or found["Id"] != image:
        raise RunnerError(
            f"the engine at {engine.endpoint} does not have {name or image}, in which {cell.id} was probed,"
            f" and a new build would be another image{again}"
        )
    return found


@contextmanager
def _labelled(
    engine: Engine, probed: Mapping[str, Any], labels: Mapping[str, str], progress: Progress
) -> Iterator[str]:
    """The id of an image that differs from `probed` in its labels alone."""
    if probed["Config"].get("OnBuild"):
        raise RunnerError("the image has ONBUILD steps, which labelling would run; use `docker push`")
    tag = f"{names.PUSH_REPOSITORY}:{uuid.uuid4().hex[:12]}"
    context = archive_of({"Dockerfile": f"FROM {probed['Id']}\n"})
    try:
        with progress.task("label the image") as task:
            run_build(engine, context, tag, task, labels=dict(labels), blame=_not_labelled)
        made = engine.image(tag)
        if not made or _contents(made) != _contents(probed):
            raise RunnerError("labelling changed more of the image than its labels, so it is not pushed")
        yield made["Id"]
    finally:
        _remove(engine, tag)


def _remove(engine: Engine, name: str) -> None:
    with suppress(RunnerError), engine.errors(f"remove {name}"):
        engine.api.remove_image(name)


def _contents(image: Mapping[str, Any]) -> Sequence[object]:
    """What a container of an image depends on. A build gives an image without a PATH the default one."""
    config = image["Config"]
    settings = ("Entrypoint", "Cmd", "User", "WorkingDir", "Volumes", "StopSignal")
    env = [variable for variable in config.get("Env") or () if variable != _DEFAULT_PATH]
    return [image["RootFS"]["Layers"], image["Architecture"], env, *(config.get(k) or None for k in settings)]


def _not_labelled(log: str, doing: str) -> Exception:
    return RunnerError(f"the engine could not label the image: {log.strip().splitlines()[-1]}")
