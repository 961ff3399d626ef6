"""Steps, counts and signs of life, where standard error is no terminal."""

import contextlib
from types import SimpleNamespace

from stackshake.runtimes.docker.builder import run_build
from stackshake.util import progress
from stackshake.util.progress import Progress
from stand_ins import eventually


def test_a_task_counts_things_or_bytes(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_LINE_EVERY", -1)
    monkeypatch.setattr(progress, "_COUNT_EVERY", -1)
    with Progress().task("read", 12, "wheel") as task:
        task.advance()
    with Progress().task("download", 2 * 10**9) as task:
        task.advance(10**9)
    assert capsys.readouterr().err.splitlines()[1::2] == [
        "  read: 1 of 12 wheels",
        "  download: 1.0 GB of 2.0 GB",
    ]


def test_a_long_step_is_not_silent(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_LONGEST_SILENCE", 0.05)
    with Progress().task("install") as task:
        task.step(2, 3, "unpack")
        eventually(lambda: "install: step 2/3: unpack (0:0" in capsys.readouterr().err)


def test_a_build_shows_the_steps_that_run_by_their_titles_and_none_of_their_output(capsys):
    log = [
        "Step 1/3 : FROM base",
        "Step 2/3 : RUN install-pinned nvidia-cublas==1 --hash=sha256:aa",
        " ---> Using cache",
        "Step 3/3 : RUN install-pinned torch==2.8.0 --hash=sha256:bb",
        " ---> Running in 1234",
        "Prepared 2 packages",
    ]
    events = [*({"stream": f"{text}\n"} for text in log), {"aux": {"ID": "1"}}]
    engine = SimpleNamespace(errors=contextlib.nullcontext, api=SimpleNamespace(build=lambda **_: events))
    with Progress().task("build a") as task:
        run_build(engine, b"", "a", task, titles={"aa": "NVIDIA's libraries", "bb": "torch and triton"})
    assert capsys.readouterr().err == "build a\n  build a: step 3/3: torch and triton\n"
    assert (task.done, task.total) == (2, 3)
