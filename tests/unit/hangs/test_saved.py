"""Pasted dumps, and input that is none."""

import json

import pytest

from stackshake.hangs.judgement import judge
from stackshake.hangs.saved import read_saved
from stackshake.reports.reading import read_text

GATHER = ["all_gather (torch/distributed/distributed_c10d.py:3728)", "main (train.py:14)"]
ELSEWHERE = [
    "wait (threading.py:327)",
    "get (queue.py:171)",
    "wait_for_rollouts (train.py:9)",
    "main (train.py:13)",
]
SYNC = ["log_loss (train.py:20)", "main (train.py:15)"]
NATIVE = ["sched_yield (libc.so.6)", "cudaStreamSynchronize (libcudart.so.12)", "0x7f3a (libtorch.so)", *SYNC]


def dump(pid, frames, state="idle"):
    head = f"Process {pid}: python -u train.py --hub_token s3cr3t\nPython v3.11.7 (/usr/bin/python3.11)\n\n"
    lines = "".join(f"    {frame}\n" for frame in frames)
    other = (
        f'Thread {pid + 500} (idle): "Thread-1"\n    wait (threading.py:331)\n    run (tqdm/_monitor.py:60)\n'
    )
    return f'{head}Thread {pid} ({state}): "MainThread"\n{lines}{other}'


def gist(*texts):
    verdict = judge(read_saved([("dump.txt", text) for text in texts])).verdicts[0]
    return verdict.answer, [(culprit.pid, culprit.where) for culprit in verdict.culprits]


HUNG = ("hung", [(11, "train.py:9 in wait_for_rollouts")])


@pytest.mark.parametrize(
    "paste",
    [
        str,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("    ", ""),
        lambda text: text.replace(" ", "\xa0"),
        lambda text: "".join(f"> {line}\n" for line in text.splitlines()),
        lambda text: f"```\n{text}```\n".replace("main", "\x1b[32mmain\x1b[0m"),
        lambda text: text[text.index("Thread") :],
    ],
)
def test_dumps_as_people_paste_them(paste):
    dumps = [paste(dump(10, GATHER)), paste(dump(11, ELSEWHERE)), paste(dump(12, GATHER))]
    assert gist(*dumps) == gist("\n".join(dumps)) == HUNG
    assert read_text("\n".join(dumps)).failures[0].id == "collective-timeout"


def test_on_gpus_the_ranks_that_wait_are_busy():
    assert gist(dump(10, SYNC, "active"), dump(11, ELSEWHERE), dump(12, SYNC, "active")) == HUNG
    assert gist(dump(10, NATIVE, "active"), dump(11, ELSEWHERE)) == HUNG
    assert gist(dump(10, SYNC, "active"), dump(11, ELSEWHERE))[0] == "unknown"


def test_one_moment_does_not_show_that_a_busy_or_saving_rank_hangs():
    assert gist(dump(10, GATHER), dump(11, SYNC, "active+gil"))[0] == "unknown"
    assert (
        gist(dump(10, GATHER), dump(11, ["_save (torch/serialization.py:1)", "main (train.py:2)"]))[0]
        == "unknown"
    )
    assert gist(dump(10, GATHER), dump(11, ELSEWHERE), dump(11, SYNC))[0] == "progressing"


def test_a_file_name_gives_the_rank_and_no_argument_is_shown(cli, tmp_path):
    for rank, frames in enumerate([GATHER, ELSEWHERE]):
        (tmp_path / f"rank{rank}.txt").write_text(dump(10, frames), encoding="utf-16")
    done = cli("hang", "rank0.txt", "rank1.txt", "--json")
    assert done.returncode == 1 and "s3cr3t" not in done.stdout
    assert json.loads(done.stdout)["culprits"][0]["rank"] == 1


@pytest.mark.parametrize(
    ("arguments", "text", "message"),
    [
        (["a"], "loss 0.3", "holds neither"),
        (["a"], '{"answer": "hung", "proc', "cut off"),
        (["a"], '{"processes": [{"pid": "one"}]}', "is not what"),
        (["a"], '{"processes": [{"pid": 1, "launch": {"LOCAL_RANK": "x"}}]}', "damaged at pid 1"),
        (["a"], '{"format": 2, "processes": []}', "later stackshake"),
        (["a", "1"], "", "either pids or files"),
        (["999999999"], "", "no process has the id"),
    ],
)
def test_bad_input(arguments, text, message, tmp_path, monkeypatch, capsys):
    from stackshake.cli import run

    monkeypatch.chdir(tmp_path)
    (tmp_path / "a").write_text(text)
    assert run(["hang", *arguments]) == 2 and message in capsys.readouterr().err
