import json

from stackshake.questions.from_report import question_of
from stackshake.reports.known import known_results
from stackshake.reports.reading import read_text
from stackshake.results.model import Cell, document

OLD = {"torch": "2.6.0+cu124", "vllm": "0.8.5.post1", "nccl": "2.21.5"}
NEW = {"torch": "2.8.0+cu128", "vllm": "0.11.0", "nccl": "2.27.3"}
CELLS = [
    Cell(kind="stack", id="old", verdict="partial", versions=OLD),
    Cell(kind="stack", id="new", verdict="pass", versions=NEW),
    Cell(kind="stack", id="new-elsewhere", verdict="error", versions=NEW),
    Cell(kind="stack", id="forced", verdict="fail", versions=NEW | {"nccl": "2.26.2"}),
    Cell(kind="pair", id="new+old", trainer="new", server="old", verdict="fail"),
    Cell(kind="pair", id="old+new", trainer="old", server="new", verdict="partial"),
]


def look_up(text):
    return [(known.id, known.verdict) for known in known_results(question_of(read_text(text)), CELLS)]


def test_only_measured_cells_of_the_same_versions_count():
    assert look_up("vllm 0.11.0") == [("new", "pass")]
    assert look_up("vllm 0.11.0, nccl 2.26.2") == [("forced", "fail")]
    assert look_up("vllm 0.11.0, torch 2.8.0+cu126") == look_up("vllm 0.10.2") == look_up("python 3.11") == []


def test_a_pair_is_matched_in_its_direction_and_comes_first():
    found = look_up("server: vllm 0.8.5.post1, trainer: vllm 0.11.0")
    assert found[0] == ("new+old", "fail") and "old+new" not in dict(found)


def test_partial_never_reads_as_pass(cli, tmp_path):
    (tmp_path / "run.json").write_text(json.dumps(document(CELLS)))
    assert "not known to pass" in cli("explain", "vllm 0.8.5.post1", "--results", "run.json").stdout
    assert "Unknown" in cli("explain", "vllm 0.9.1", "--results", "run.json").stdout
    found = json.loads(cli("explain", "vllm 0.8.5.post1", "--results", "run.json", "--json").stdout)[
        "results"
    ]
    assert [(each["verdict"], each["assumed"]) for each in found] == [("partial", ["torch", "nccl"])]
