"""A plain list of versions is read without the reader of reports, and must come out the same."""

import random
import subprocess
import sys

import pytest

from stackshake.catalogue.components import COMPONENTS
from stackshake.checking.releases import releases
from stackshake.cli.check_input import given_versions, read_given
from stackshake.reports.reading import read_report


def assert_same(stack, server=None):
    slow = given_versions(read_report(stack), None if server is None else read_report(server))
    assert repr(read_given(stack, server)) == repr(slow), (stack, server)


def test_drawn_lists_read_as_reports_do():
    draw, keys = random.Random(0), [key for key in COMPONENTS if releases(key)]

    def text():
        return draw.choice([" ", ", "]).join(
            draw.choice([key, key.upper(), key.replace("_", "-")])
            + draw.choice([" ", "=", "=="])
            + draw.choice(releases(key))
            for key in draw.sample(keys, draw.randint(1, 3))
        )

    for _ in range(200):
        assert_same(text())
        assert_same(text(), text())


@pytest.mark.parametrize(
    "text",
    [
        "vllm 0.11",
        "vllm 0.8.5 vllm 0.11.0",
        "vllm>=0.11.0",
        "vllm 0.11.0 worked",
        "torch 2.8.0+cu128",
        "vllm 0.11.0 numpy==2.2.6",
        "ms.swift 3.10.3",
        "vllm 0.11.0 ",
    ],
)
def test_what_is_more_than_a_list_reads_as_a_report(text):
    assert_same(text)
    assert_same("trl 0.26.0", text)


def test_a_file_with_the_name_of_a_list_is_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "vllm==0.11.0").write_text("vllm==0.9.2\n")
    assert read_given("vllm==0.11.0", None).versions == {"vllm": "0.9.2"}


def test_a_plain_list_does_not_load_the_reader():
    command = [sys.executable, "-X", "importtime", "-m", "stackshake", "check", "trl 0.26.0 vllm 0.11.0"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "stackshake.checking.verdict" in imported and "stackshake.reports.reading" not in imported
