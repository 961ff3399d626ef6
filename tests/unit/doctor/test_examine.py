import sys

import pytest

from made_up_results import probes
from stackshake.cli import run
from stackshake.probing.values import ProbesOutcome


@pytest.fixture
def subjects(monkeypatch):
    """The stacks that reach the prober, whose outcome is made up."""
    seen = []

    def stack(_, subject):
        seen.append(subject)
        return ProbesOutcome(
            verdict="untested", probes=probes({"gloo": "untested"}), versions={"stack": {"torch": "2"}}
        )

    monkeypatch.setattr("stackshake.probing.prober.Prober.stack", stack)
    return seen


def test_the_users_code_goes_to_the_trainer_and_nothing_tested_is_no_yes(subjects, tmp_path):
    assert run(["doctor", "--code", str(tmp_path), "--server-python", sys.executable]) == 3
    assert [(subject.id, subject.code) for subject in subjects] == [("trainer", (tmp_path,)), ("server", ())]
    assert run(["doctor"]) == 3


def test_code_that_is_not_there_is_bad_input(subjects, capsys):
    assert run(["doctor", "--code", "no/such.py"]) == 2
    assert "--code no/such.py: no such file" in capsys.readouterr().err and not subjects
