"""Pulling and pushing through an engine, and asking a registry what it has."""

import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from docker.errors import APIError
from docker.utils import parse_repository_tag

from stackshake.errors import RunnerError
from stackshake.runtimes.docker.engine import PLATFORMS, Engine, error_in, reason_of
from stackshake.runtimes.docker.logins import Login, login_for, registry_of
from stackshake.util.progress import Progress, Task

_NEEDS_LOGIN = re.compile("unauthorized|denied|no basic auth|authentication required|401|403", re.I)
_PAUSES = (2, 8)  # seconds before each further try
_PASSING = re.compile(
    r"toomanyrequests|too many requests|(status|error)[ :]+(code )?(429|50[0234])\b"
    r"|\b50[234] (bad|service|gateway)|connection reset|unexpected EOF|TLS handshake timeout",
    re.I,
)
_UNREACHABLE = re.compile(
    r"no such host|dial (tcp|udp)|network is unreachable|no route to host|connection refused|proxyconnect"
    r"|waiting for connection|deadline exceeded|failure in name resolution|server misbehaving",
    re.I,
)
_ABSENT = re.compile(r"(manifest|name) unknown|not found|does not exist|no such manifest", re.I)
_BAD_LOGIN = re.compile(r"expired|(incorrect|invalid) username|no basic auth", re.I)
_DIGEST = re.compile(r"\bdigest: (sha256:[0-9a-f]{64})")


class Refused(RunnerError):
    """A registry did not give or take an image."""


def is_unreachable(refusal: str) -> bool:
    """Whether no registry answered at all."""
    return bool(_UNREACHABLE.search(refusal))


def pull(engine: Engine, name: str, arch: str, progress: Progress) -> None:
    """Pull an image, or raise Refused."""

    def start(login: Login) -> Any:
        fields = dict(login.fields)
        return engine.api.pull(name, stream=True, decode=True, platform=PLATFORMS[arch], auth_config=fields)

    with progress.task(f"pull {name}") as task, engine.errors(f"pull {name}"):
        login = login_for(name)
        try:
            _transfer(start, login, task)
        except Refused as refusal:
            if not (login.fields and _NEEDS_LOGIN.search(str(refusal))):
                raise
            try:  # a login that has expired is refused even for a public image
                _transfer(start, Login(), task)
            except Refused:
                raise refusal from None


def push(engine: Engine, image: str, reference: str, progress: Progress) -> str:
    """Push an image under a name that the engine does not keep. Returns `REPOSITORY@sha256:...`."""
    repository, tag = parse_repository_tag(reference)

    def start(login: Login) -> Any:
        return engine.api.push(repository, tag, stream=True, decode=True, auth_config=dict(login.fields))

    with progress.task(f"push {reference}") as task, engine.errors(f"push {reference}"):
        before = engine.image(reference)
        engine.api.tag(image, repository, tag)
        try:
            said = _transfer(start, login_for(reference), task)
        except Refused as refusal:
            raise Refused(f"cannot push {reference}: {refusal}{_advice(reference, str(refusal))}") from None
        finally:
            with suppress(APIError):
                if before:
                    engine.api.tag(before["Id"], repository, tag)
                else:
                    engine.api.remove_image(reference, noprune=True)
    if not (found := _DIGEST.search(said)):
        raise RunnerError(f"{engine.title} at {engine.endpoint} went away while pushing {reference}")
    return f"{repository}@{found[1]}"


def look_up(engine: Engine, reference: str) -> str | None:
    """`REPOSITORY@sha256:...` of a tag that the registry has. Raises Refused where it does not say."""
    login, pauses = login_for(reference), list(_PAUSES)
    with engine.errors(f"look up {reference}"):
        while True:
            try:
                found = engine.api.inspect_distribution(reference, auth_config=dict(login.fields))
                return f"{parse_repository_tag(reference)[0]}@{found['Descriptor']['digest']}"
            except APIError as error:
                if _means_absent(error):
                    return None
                refusal = login.explained(reason_of(error))
            if not (pauses and _PASSING.search(refusal)):
                break
            time.sleep(pauses.pop(0))
    if is_unreachable(refusal):
        raise Refused(f"the registry {registry_of(reference)} does not answer: {refusal}")
    raise Refused(f"cannot look up {reference}: {refusal}{_advice(reference, refusal)}")


def _means_absent(error: APIError) -> bool:
    reason = reason_of(error)
    if _PASSING.search(reason) or _BAD_LOGIN.search(reason) or is_unreachable(reason):
        return False
    # Some registries deny access to a repository that is not there yet. If the login is at fault instead,
    # the push is denied too, so no tag is overwritten. Podman has no such request, and answers 404.
    return bool(error.status_code == 404 or _ABSENT.search(reason) or _NEEDS_LOGIN.search(reason))


def _advice(reference: str, refusal: str) -> str:
    wanted = _NEEDS_LOGIN.search(refusal) or _BAD_LOGIN.search(refusal)
    return f"; `docker login {registry_of(reference)}` stores a login" if wanted else ""


def _transfer(start: Callable[[Login], Iterable[dict[str, Any]]], login: Login, task: Task) -> str:
    """What the engine said of a transfer, which is tried again after a fault that may pass."""
    pauses = list(_PAUSES)
    while True:
        try:
            return _follow(start(login), task)
        except (APIError, Refused) as error:
            reason = login.explained(reason_of(error))
        if "no space left" in reason.lower():
            raise RunnerError(f"the disk is full: {reason}")
        if not (pauses and _PASSING.search(reason)):
            raise Refused(reason)
        task.update(f"trying again after: {reason}", always=True)
        time.sleep(pauses.pop(0))


def _follow(events: Iterable[dict[str, Any]], task: Task) -> str:
    said, done = [], dict[object, int]()
    for event in events:
        if error := error_in(event):
            raise Refused(error)
        current = (event.get("progressDetail") or {}).get("current")
        if current and event.get("status") in ("Downloading", "Pushing"):
            task.advance(current - done.get(event.get("id"), 0))
            done[event.get("id")] = current
        elif "id" not in event:
            said.append(str(event.get("status", "")))
    return "\n".join(said)
