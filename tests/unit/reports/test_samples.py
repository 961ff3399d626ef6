"""The labelled reports, as they are and as pasting damages them."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from stackshake.reports.reading import read_report
from stackshake.util.resources import ROOT

SAMPLES = Path(__file__).with_name("samples")
SCORE = ROOT / "scripts" / "score_reports.py"
REPORTS = sorted(SAMPLES.rglob("*.txt"))
FULL_WIDTH = str.maketrans(":,()=", "：，（）＝")


def each_line(template):
    return lambda text: "".join(template.format(line) + "\n" for line in text.splitlines()).encode()


DAMAGE = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-le"),
    "gbk": lambda text: text.encode("gbk", "replace"),
    "full width": lambda text: text.translate(FULL_WIDTH).encode(),
    "no-break spaces": lambda text: text.replace(" ", "\xa0").encode(),
    "one line": lambda text: " ".join(text.split()).encode(),
    "json string": lambda text: json.dumps(text, ensure_ascii=False).encode(),
    "details": lambda text: f"<details><summary>log</summary>\n\n```text\n{text}\n```\n</details>".encode(),
    "colour": each_line("\x1b[1;31m{}\x1b[0m"),
    "quoted": each_line("> {}"),
    "ray": each_line("\x1b[36m(TaskRunner pid=4242, ip=192.0.2.1)\x1b[0m {}"),
    "torchrun": each_line("[rank3]: {}"),
    "blank lines": each_line("{}\n"),
}


def gist(reading):
    return {
        "versions": {key: (version.value, version.origin) for key, version in reading.versions.items()},
        "failure": [failure.id for failure in reading.failures[:1]],
        "accelerator": reading.accelerator,
        "worked": reading.worked,
    }


def score(folder):
    return subprocess.run([sys.executable, SCORE, folder], capture_output=True, text=True)


def test_every_sample_gives_its_labelled_reading():
    done = score(SAMPLES)
    assert done.returncode == 0 and "miss" not in done.stdout, done.stdout + done.stderr


def test_the_score_fails_on_a_wrong_reading(tmp_path):
    (tmp_path / "a.txt").write_text("torch 2.8.0, EADDRINUSE")
    label = {"accelerator": None, "versions": {"torch": "2.7.0"}, "absent": [], "failure": []}
    (tmp_path / "a.expected.json").write_text(json.dumps(label))
    done = score(tmp_path)
    assert done.returncode == 1
    assert len(re.findall("^miss", done.stdout, re.M)) == 4


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_paste_reads_the_same(damage, tmp_path):
    copy = tmp_path / "copy.txt"
    misread = {}
    for report in REPORTS:
        copy.write_bytes(DAMAGE[damage](report.read_text(encoding="utf-8")))
        damaged, clean = gist(read_report(str(copy))), gist(read_report(str(report)))
        if damaged != clean:
            misread[report.stem] = damaged, clean
    assert not misread
