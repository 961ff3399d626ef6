"""Versions as people type them."""

import subprocess
import sys

import pytest

from stackshake.questions.read import CheckArguments, read_question


def read(*words):
    return read_question(CheckArguments(words=words)).setup


@pytest.mark.parametrize(
    "words",
    [
        ["trl 0.23.1 vllm 0.12.0"],
        ["trl==0.23.1", "vllm==0.12.0"],
        ["trl", "0.23.1", "vllm", "0.12.0"],
        ["TRL v0.23.1 with vLLM 0.12.0"],
        ["trl: 0.23.1; vllm=0.12.0 "],
        ["trl == 0.23.1, vllm===0.12.0"],
        ["trl-0.23.1 + vllm0.12.0"],
        ["trl[vllm]==0.23.1 and vllm@0.12.0"],
        ["vllm/vllm-openai:v0.12.0 trl 0.23.1"],
        ["trl\u00a00.23.1\tvllm 0.12.0\r\n"],
    ],
)
def test_the_ways_to_write_two_versions(words):
    setup = read(*words)
    assert (setup.stated, setup.ranges, setup.not_understood) == ({"trl": "0.23.1", "vllm": "0.12.0"}, {}, ())


@pytest.mark.parametrize(
    ("text", "stated", "ranges"),
    [
        ("vllm >= 0.11, <0.13 trl~=0.23.0", {}, {"vllm": ">=0.11,<0.13", "trl": "~=0.23.0"}),
        ("vllm latest, trl", {}, {"vllm": "", "trl": ""}),
        ("vllm 0.11.x", {}, {"vllm": "==0.11.*"}),
        ("pytorch2.8+cu128 py3.12 cu128", {"torch": "2.8+cu128", "python": "3.12", "cuda": "12.8"}, {}),
        ("ms-swift 3.10.3 liger_kernel 0.6.2", {"ms_swift": "3.10.3", "liger-kernel": "0.6.2"}, {}),
        (
            "swift 3.10.3 jinja2 3.0.3 CANN 8.2.rc1",
            {"ms_swift": "3.10.3", "jinja2": "3.0.3", "cann": "8.2.RC1"},
            {},
        ),
        ("accelerator=cuda arch=x86_64 torch=2.8.0 nccl=2.27.3", {"torch": "2.8.0", "nccl": "2.27.3"}, {}),
    ],
)
def test_ranges_aliases_and_other_packages(text, stated, ranges):
    setup = read(text)
    assert (setup.stated, setup.ranges, setup.not_understood) == (stated, ranges, ())


@pytest.mark.parametrize(
    "text",
    [
        "vllm 0.12.0 trl main",
        "vllm 0.12.0 trl nightly build",
        "vllm 0.12.0 peft",
        "vllm 0.12.0 python>=3.12",
        "vllm 0.8.5 vllm 0.11.0",
    ],
)
def test_what_is_not_understood_is_kept(text):
    assert read(text).not_understood


def test_a_file_with_the_name_of_a_list_is_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "vllm==0.11.0").write_text("vllm==0.9.2\n")
    assert read("vllm==0.11.0").as_file().wanted("3.11")["vllm"].exact == "0.9.2"


def test_a_folder_with_the_name_of_a_package_is_not_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "vllm").mkdir()
    assert read("vllm", "0.11.0").stated == {"vllm": "0.11.0"}


def test_a_plain_list_does_not_load_the_reader_of_reports():
    command = [sys.executable, "-X", "importtime", "-m", "stackshake", "check", "trl 0.26.0 vllm 0.11.0"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "stackshake.checking.verdict" in imported and "stackshake.reports.reading" not in imported
