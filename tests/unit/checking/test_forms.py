"""Environments as people write them, each with its right answers, which are model-labelled."""

import json
from pathlib import Path

import pytest

from stackshake.cli import run

FORMS = json.loads(Path(__file__).with_name("forms.json").read_text())


@pytest.mark.parametrize("name", FORMS)
def test_a_form_gets_a_right_answer_offline(name, tmp_path, monkeypatch, capsys):
    form = FORMS[name]
    monkeypatch.chdir(tmp_path)
    for path, text in form.get("files", {}).items():
        (tmp_path / path).write_text(text)
    run(["check", *(form.get("words") or list(form["files"])[:1]), "--offline", "--json"])
    assert json.loads(capsys.readouterr().out)["answer"] in form["answer"]
