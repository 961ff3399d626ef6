import io
import json
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stackshake.cli.output.reading import print_reading
from stackshake.errors import InputError
from stackshake.reports import source
from stackshake.reports.reading import read_report, read_text

SAMPLES = Path(__file__).with_name("samples")
WORDS = sorted({word for path in SAMPLES.rglob("*.txt") for word in path.read_text(encoding="utf-8").split()})
LINES = sorted(
    {line for path in SAMPLES.rglob("*.txt") for line in path.read_text(encoding="utf-8").splitlines()}
)
SECRET = "Zq7xW2mK9pL4vB8n"


def everything_shown(reading):
    out = io.StringIO()
    print_reading(reading, out)
    return out.getvalue() + json.dumps(reading.to_json())


@pytest.mark.parametrize(
    "name", ["reprot.txt", "vllm-0.11.0.log", "logs/torch2.8", "report", "my report.txt"]
)
def test_a_mistyped_file_name_is_not_a_version_string(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="no such file"):
        read_report(name)


@pytest.mark.parametrize(
    "text", ["torch2.8", "vllm==0.11.0", "vllm/vllm-openai:v0.8.3", "vllm-0.6.3-py3.11.egg"]
)
def test_one_word_can_be_a_report(text):
    assert read_report(text).versions


def test_the_command_suggests_the_near_file_and_refuses_what_is_not_text(cli, tmp_path):
    (tmp_path / "report.txt").write_bytes(b"\x89PNG....")
    for argument, message in (
        ("reprot.txt", "did you mean 'report.txt'"),
        ("report.txt", "image"),
        (".", "folder"),
    ):
        done = cli("explain", argument)
        assert done.returncode == 2 and message in done.stderr


def test_standard_input_and_json(cli):
    document = json.loads(cli("explain", "-", "--json", input="NCCL 2.27.3: Address already in use").stdout)
    assert document["versions"]["torch"]["origin"] == "inferred"
    assert document["failures"][0]["id"] == "port-in-use"


def test_it_says_when_it_recognises_nothing(cli):
    done = cli("explain", "it does not work")
    assert (
        done.returncode == 0 and "No failure recognised" in done.stdout and "stackshake doctor" in done.stdout
    )


def test_the_limit_is_named(tmp_path):
    with (tmp_path / "huge.log").open("wb") as stream:
        stream.truncate(source.LIMIT + 1)
    with pytest.raises(InputError, match="1 GiB"):
        read_report(str(tmp_path / "huge.log"))


@pytest.mark.parametrize("end", ["\n", " "])
def test_the_middle_of_a_large_log_is_read(end, tmp_path):
    filler = (
        f"step 17 loss 0.25 NCCL INFO NET/Plugin: libnccl-net.so: cannot open shared object file{end}"
        * 15_000
    )
    middle = (SAMPLES / "trl-one-gpu-duplicate.txt").read_text().replace("\n", end)
    (tmp_path / "a.log").write_text(filler + middle + filler)
    large, small = read_report(str(tmp_path / "a.log")), read_text(middle)
    assert {key: v.value for key, v in large.versions.items()} == {
        key: v.value for key, v in small.versions.items()
    }
    assert [failure.id for failure in large.failures] == ["duplicate-device"]
    assert large.failures[0].evidence.startswith("line 15006: " if end == "\n" else "line 1: ")


def test_a_signature_across_two_chunks_is_found(tmp_path):
    (tmp_path / "a.log").write_text(
        "x " * (source.CHUNK // 2 - 7) + "Duplicate GPU detected " + "x " * source.CHUNK
    )
    assert [failure.id for failure in read_report(str(tmp_path / "a.log")).failures] == ["duplicate-device"]


@pytest.mark.parametrize(
    "form",
    [
        "HF_TOKEN={}",
        "export WANDB_API_KEY='{}'",
        "--api-key {}",
        "wandb login {}",
        "token: {}",
        "密码：{}",
        "https://me:{}@example.com/simple",
        "Authorization: Bearer {}",
        "hf_{0}{0}",
        "ＡＰＩ＿ＫＥＹ＝{}",
        "API_\x1b[1mKEY={}",
        "PASSWORD=" + "x" * 195 + "{}",
    ],
)
def test_credentials_reach_no_output(form):
    secret = form.format(SECRET)
    reading = read_text(f"{secret} --tp 2 Address already in use {secret} torch 2.8.0")
    assert reading.failures and SECRET not in everything_shown(reading)


def test_escape_codes_and_markup_stay_text():
    shown = everything_shown(
        read_text("[bold]x[/bold] \x1b]0;title\x07\x1b[2J\x1bc\x9b1m\u202e Address already in use")
    )
    assert "[bold]x[/bold]" in shown and not set(shown) & set("\x1b\x07\x9b\u202e")


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from(WORDS) | st.sampled_from(LINES) | st.text(max_size=8), max_size=30),
    st.sampled_from(["", " ", "\n", " | "]),
    st.binary(max_size=8),
)
def test_no_input_gives_a_traceback(tmp_path_factory, parts, glue, start):
    path = tmp_path_factory.getbasetemp() / "fuzz.txt"
    for prefix in (b"", start):
        path.write_bytes(prefix + glue.join(parts).encode())
        try:
            reading = read_report(str(path))
        except InputError:
            continue
        assert everything_shown(reading)
        assert all(version.evidence for version in reading.versions.values())


def test_a_closed_standard_input_is_bad_input(cli):
    done = cli("explain", "-", preexec_fn=lambda: os.close(0))
    assert (done.returncode, "standard input is closed" in done.stderr) == (2, True)
