"""Whose fault a failed build is, from Podman's events."""

from types import SimpleNamespace

import pytest

from stackshake.errors import RunnerError, Unbuildable
from stackshake.runtimes.docker.own_dockerfile import _failure
from stackshake.runtimes.podman.build_log import in_dockers_words

AT = 'building at STEP "RUN echo \\"a\\": b": '
EXIT = f"{AT}while running runtime: exit status 1"


@pytest.mark.parametrize(
    ("output", "error", "fault"),
    [
        ("ERROR: no such torch\n", EXIT, Unbuildable),
        ("", EXIT.replace("status 1", "status 137"), RunnerError),
        (
            "error running container: from crun: /sys/fs/cgroup/a: no such file or directory\n",
            EXIT,
            RunnerError,
        ),
        ("", f'{AT}exec: "slirp4netns": executable file not found in $PATH', RunnerError),
        (
            "",
            'building at STEP "COPY a /": storing "a": open /var/tmp/a: no such file or directory',
            RunnerError,
        ),
        ("", "creating build container: mount failed: no such file or directory", RunnerError),
    ],
)
def test_a_podman_that_cannot_run_a_step_is_not_the_dockerfiles_fault(output, error, fault):
    events = [{"stream": "STEP 2/2: RUN true\n"}, {"stream": output}, {"error": f"{error}\n"}]
    log = "".join(event.get("stream") or event.get("error", "") for event in in_dockers_words(events))
    assert type(_failure(SimpleNamespace(name="Dockerfile"), log, "build")) is fault


@pytest.mark.parametrize(("last", "built"), [("ab" * 32, True), ("Successfully", False)])
def test_a_build_has_ended_only_when_podman_names_its_image(last, built):
    events = in_dockers_words([{"stream": "STEP 1/1: FROM a\n"}, {"stream": f"{last}\n"}])
    assert any("aux" in event for event in events) == built
