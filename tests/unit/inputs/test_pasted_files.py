"""A file inside a bug report goes through the same parsers."""

import pytest

from stackshake.reports.reading import read_text


@pytest.mark.parametrize(
    "file",
    [
        '[project]\ndependencies = ["vllm==0.11.2"]\n[tool.uv]\noverride-dependencies = ["vllm==0.12.0"]',
        "FROM python:3.11 AS a\nRUN pip install vllm==0.12.0\nFROM python:3.11 AS b\n"
        "RUN pip install vllm==0.11.2\nFROM a",
    ],
)
def test_the_pin_that_is_installed_is_the_one_read(file):
    reading = read_text(f"Training hangs. This is what we install:\n\n```\n{file}\n```\n\nAny idea?")
    assert reading.versions["vllm"].value == "0.12.0" and "vllm==0.11.2" in reading.unused_packages
