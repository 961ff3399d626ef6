"""Each fault is caused for real."""

import signal

import pytest

from engines import OwnEngine, eventually
from small_runs import BASE, Finished

pytestmark = pytest.mark.docker

HELD = "import os, time\nif os.environ.get('HELD'): time.sleep(600)"


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_in_a_probe_keeps_finished_cells_and_leaves_no_running_container(project, blow):
    project.add_torch("2.8.0", on_import=HELD)
    project.write("[{name: a, torch: 2.8.0}, {name: b, torch: 2.8.0, env: {HELD: 1}}]")
    process = project.start(preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    eventually(lambda: project.stored() and len(project.containers("probe")) == 2)
    process.send_signal(blow)
    assert Finished(process).code == (-blow if blow == signal.SIGKILL else 130)
    eventually(lambda: not project.containers(), 30)
    assert list(project.stored()) == ["a"]
    assert bool(project.containers(all=True)) == (blow == signal.SIGKILL)

    project.write("[{name: a, torch: 2.8.0}, {name: b, torch: 2.8.0}]")
    assert [cell["cached"] for cell in project.run().cells.values()] == [True, False]
    assert project.containers(all=True) == []
    assert project.engine.client.networks.list(filters={"label": "org.stackshake"}) == []


def building(project):
    """The container of a build's last step, which lasts until /go exists in it."""
    (project.folder / "wait.j2").write_text(
        '{% extends "cuda.Dockerfile.j2" %}{% block extra %}\n'
        "RUN until [ -e /go ]; do sleep 0.1; done\n{% endblock %}"
    )
    project.write("[{name: a, torch: 2.8.0, template: wait.j2}]")
    process = project.start(preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    waiting = eventually(
        lambda: [each for each in project.containers("image") if "/go" in str(each.attrs["Args"])]
    )
    return process, waiting[0]


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_in_a_build_ends_it_and_the_next_run_goes_on(project, blow):
    project.add_torch("2.8.0")
    process, _ = building(project)
    process.send_signal(blow)
    Finished(process)
    eventually(lambda: not project.containers(), 30)
    assert project.stored() == {}

    process, step = building(project)
    step.exec_run(["touch", "/go"])
    assert Finished(process).cells["a"]["versions"]["torch"] == "2.8.0"
    assert len(project.index.downloads) == 1
    assert list((project.folder / "cache/scratch").iterdir()) == []


@pytest.mark.parametrize("during", [pytest.param("build", marks=pytest.mark.slow), "probe"])
def test_an_engine_that_goes_away_is_an_error_and_no_verdict(own_engine, project, during):
    project.add_torch("2.8.0", on_import=HELD)
    if during == "build":
        process, _ = building(project)
    else:
        project.write("[{name: a, torch: 2.8.0, env: {HELD: 1}}]", pairs="all")
        process = project.start()
        eventually(lambda: project.containers("probe"))
    own_engine.stop()
    try:
        done = Finished(process)
        absent = project.run()
    finally:
        own_engine.start()
    assert (done.code, set(done.verdicts.values())) == (3, {"error"})
    assert (absent.code, set(absent.verdicts.values())) == (3, {"error"})
    assert "no Docker engine answers" in absent.stderr
    project.run("--keep-bases", command="clean")
    assert project.containers(all=True) == []


def test_a_disk_that_fills_is_an_error_and_the_next_run_succeeds(own_engine, project, base):
    project.add_torch("2.8.0")
    (project.folder / "fill.j2").write_text(
        '{% extends "cuda.Dockerfile.j2" %}{% block system %}\nRUN cat /dev/zero > /fill\n{% endblock %}'
    )
    with OwnEngine(disk="500m") as small:
        small.copy_image(base, own_engine)
        small.client.images.get(base).tag(*BASE.split(":"))
        project.env["DOCKER_HOST"] = small.url
        project.write("[{name: a, torch: 2.8.0, template: fill.j2}]")
        done = project.run()
        assert (done.code, done.verdicts) == (3, {"a": "error"}) and "the disk filled up" in done.stderr
        project.write("[{name: a, torch: 2.8.0}]")
        assert project.run().cells["a"]["versions"]["torch"] == "2.8.0"


def test_a_rank_killed_for_memory_is_an_error(project):
    hungry = "import os, time\nwhile not os.path.exists('/go'): time.sleep(0.05)\nkept = b'x' * 10**9"
    project.add_torch("2.8.0", on_import=hungry)
    project.write("[{name: a, torch: 2.8.0}]")
    process = project.start()
    (container,) = eventually(lambda: project.containers("probe"))
    container.update(mem_limit="200m", memswap_limit="200m")
    container.exec_run(["touch", "/go"])
    done = Finished(process)
    assert (done.code, done.verdicts) == (3, {"a": "error"}) and "memory" in done.cells["a"]["detail"]


def test_two_runs_at_once_share_one_download_and_one_build(project):
    project.add_torch("2.8.0", megabytes=5)
    project.write("[{name: a, torch: 2.8.0}]")
    project.run(command="lock")
    first, second = map(Finished, [project.start(), project.start()])
    images = {done.cells["a"]["sides"]["stack"]["image"] for done in (first, second)}
    assert first.verdicts == second.verdicts == {"a": "fail"} and len(images) == 1
    assert len(project.index.downloads) == 1 and list(project.stored()) == ["a"]
