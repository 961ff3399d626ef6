"""A real GRPO trainer and its real vLLM server, on CPU."""

import contextlib
import os
import signal
import time
from pathlib import Path

import pytest

from hanging_jobs import running
from stackshake.hangs.capture import capture
from stackshake.hangs.judgement import judge
from stackshake.util.resources import PROBES
from stand_ins import eventually

pytestmark = [pytest.mark.torch, pytest.mark.xdist_group("weight-port")]

SCRIPT = Path(__file__).with_name("staged_rollout.py")
PINS = """trl==0.18.2 accelerate==1.8.1 datasets==3.6.0 dill==0.3.8 fsspec==2025.3.0 multiprocess==0.70.16
pandas==2.3.0 pyarrow==20.0.0 python-dateutil==2.9.0.post0 pytz==2025.2 six==1.17.0 tzdata==2025.2
xxhash==3.5.0"""


@pytest.fixture
def pair(stack_with, tmp_path):
    @contextlib.contextmanager
    def start(mode):
        python = stack_with(*PINS.split())
        with running([python, SCRIPT, tmp_path, mode], tmp_path / "log", {"PYTHONPATH": str(PROBES)}) as job:
            eventually((tmp_path / "arrived").exists, 600)
            yield job.pid

    return start


def verdict_on(pid):
    (verdict, *_) = judge(capture([pid], 4)).verdicts
    return verdict


def test_a_trainer_waits_for_an_engine_that_died_on_its_gpu(pair):
    with pair("one-gpu") as pid:
        time.sleep(8)  # in which the server's worker follows its engine, or does not
        verdict = verdict_on(pid)
    assert (verdict.answer, verdict.failure) == ("hung", "duplicate-device"), verdict
    assert {culprit.side for culprit in verdict.culprits} == {"server"} and "both on GPU 1" in verdict.detail


@pytest.mark.slow
def test_a_healthy_pair_progresses_until_its_engine_is_stopped(pair):
    with pair("healthy") as pid:
        assert [verdict_on(pid).answer for _ in range(3)] == ["progressing"] * 3
        processes = capture([pid], 1)
        engine = max(
            process.pid
            for process in processes
            if any(frame.function == "run_engine_core" for frame in process.frames)
        )
        os.kill(engine, signal.SIGSTOP)
        time.sleep(10)
        verdict = verdict_on(pid)
    assert verdict.answer == "hung" and [(culprit.side, culprit.pid) for culprit in verdict.culprits] == [
        ("server", engine)
    ]
