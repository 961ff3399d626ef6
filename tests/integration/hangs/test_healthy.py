"""Twenty looks at live jobs with real torch that are only slow."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from hanging_jobs import forked
from stackshake.hangs.capture import capture
from stackshake.hangs.judgement import judge
from stand_ins import eventually

pytestmark = pytest.mark.torch

HEALTHY = (
    *("steady", "quick", "slow-rank", "very-slow-rank", "computes"),
    *("checkpoint", "thread", "child", "loader", "starved"),
)


def test_no_healthy_job_is_called_hung_and_each_ends_as_it_would_have(stack_python, tmp_path):
    with forked(stack_python, tmp_path, dict.fromkeys(HEALTHY, 2)) as jobs:
        names = [*HEALTHY, *HEALTHY]
        with ThreadPoolExecutor(5) as pool:
            looks = list(pool.map(lambda name: judge(capture([jobs[name][0]], 3)).verdicts[0], names))
        (tmp_path / "stop").touch()
        ends = [tmp_path / f"{name}.{rank}.done" for name in HEALTHY for rank in (0, 1)]
        eventually(lambda: all(end.exists() and end.read_text() == "3" for end in ends), 180)
    doubts = [(name, look) for name, look in zip(names, looks, strict=True) if look.answer != "progressing"]
    assert not [look for _, look in doubts if look.answer == "hung"]
    # On a crowded machine, a look may meet a job that gets no processor at all.
    assert len(doubts) <= 3, doubts
