"""Environments that scripts/compare_check.py drew, installed and imported, against `check` as it is now.

They are the first 33, 12, 9, 3 and 3 of the seeds 0 to 4.
"""

import runpy
from dataclasses import replace
from pathlib import Path

import pytest

from stackshake.util.resources import ROOT

SCRIPT = runpy.run_path(str(ROOT / "scripts/compare_check.py"))
RUNS = SCRIPT["load"](Path(__file__).with_name("drawn_environments.jsonl.gz"))
# Their imports work, and a call that the framework makes after them does not.
BREAK_LATER = {
    "0/15": "all_special_tokens_extended",
    "0/20": "all_special_tokens_extended",
    "0/36": "all_special_tokens_extended",
    "1/1": "truncate_prompt_tokens",
}


def name_of(run):
    return f"{run.seed}/{run.number}"


def test_the_draw_is_as_the_docs_describe_it():
    assert len({run.freeze for run in RUNS}) == 60
    assert sum(run.pins[0].startswith("vllm==") for run in RUNS) == 20
    assert sum(bool(run.error) for run in RUNS) == 31
    assert all(set(run.pins) <= set(run.freeze.split()) for run in RUNS)


@pytest.mark.slow
def test_breaks_are_found():
    broken = [run for run in RUNS if run.error]
    missed = [name_of(run) for run in broken if SCRIPT["checked"](run)[0] != "breaks"]
    assert missed == []


@pytest.mark.slow
@pytest.mark.parametrize("run", [run for run in RUNS if not run.error], ids=name_of)
def test_no_false_alarm(run):
    answer, findings = SCRIPT["checked"](run)
    assert (answer, findings) == ("no-known-problem", [])


@pytest.mark.slow
@pytest.mark.parametrize("run", [run for run in RUNS if name_of(run) in BREAK_LATER], ids=name_of)
def test_a_later_call_breaks_once_the_code_does_more_than_import(run):
    answer, findings = SCRIPT["checked"](replace(run, statement=f"{run.statement}; LLM(model='m')"))
    assert answer == "breaks" and any(BREAK_LATER[name_of(run)] in finding for finding in findings)
