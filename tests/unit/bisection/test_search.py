from math import ceil, log2

from hypothesis import given, settings
from hypothesis import strategies as st

from stackshake.bisection.search import search
from stackshake.bisection.steps import judge_cell
from stackshake.results.model import Cell, ProbeResult


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(2, 200), st.data())
def test_the_turn_is_found_or_bracketed_in_about_log_n_runs(count, data):
    turn = data.draw(st.integers(1, count - 1))
    broken = data.draw(st.sets(st.integers(0, count - 1))) - {0, count - 1}
    asked = []

    def judge(release):
        asked.append(int(release))
        return "skip" if asked[-1] in broken else "good" if asked[-1] < turn else "bad"

    found = search([str(number) for number in range(count)], judge)
    assert int(found.good) == max(set(range(turn)) - broken)
    assert int(found.bad) == min(set(range(turn, count)) - broken)
    assert list(map(int, found.between)) == list(range(int(found.good) + 1, int(found.bad)))
    assert len(set(asked)) == len(asked)
    assert len(set(asked) - broken) <= ceil(log2(count - 1)) + bool(broken) * ceil(log2(len(broken) + 1))


def test_a_release_whose_failing_probe_did_not_run_is_not_good():
    probes = (ProbeResult(name="gloo", status="pass"), ProbeResult(name="nccl", status="untested"))
    cell = Cell(kind="stack", id="a", verdict="partial", probes=probes)
    assert judge_cell(cell, {"nccl"}, alone=False) == "skip"
    assert judge_cell(cell, {"gloo"}, alone=False) == "good"
