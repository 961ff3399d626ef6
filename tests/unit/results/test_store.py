import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from made_up_results import A100, H100, stack, table, write
from stackshake.errors import InputError
from stackshake.results import diff_output
from stackshake.results.diff import ResultSet, compare_runs
from stackshake.results.merge import current
from stackshake.results.model import CellSide, ProbeResult, document
from stackshake.results.reader import read_document
from stackshake.results.store import load_cell, load_results, save_cell
from stackshake.site.publish import site_files


def test_a_saved_cell_is_read_back_equal(tmp_path):
    for cell in table():
        save_cell(tmp_path, cell)
        assert load_cell(tmp_path, cell.kind, cell.id, cell.hardware) == cell
    assert len(load_results([tmp_path]).cells) == len(table())


def test_any_id_and_hardware_get_a_file_of_their_own_inside_the_folder(tmp_path):
    ids = ["../../up", "/root", "a/b", "a-b", "A-b", ".", "x" * 5000, "x" * 5001, "训练", "nul\0"]
    paths = {save_cell(tmp_path, stack(name, hardware=card)) for name in ids for card in (A100, H100)}
    assert paths == set(tmp_path.iterdir())
    assert len({path.name.lower() for path in paths}) == 2 * len(ids)


def test_a_missing_or_damaged_cell_is_not_reused(tmp_path):
    path = save_cell(tmp_path, stack("a"))
    assert load_cell(tmp_path, "stack", "a", H100) is None
    path.write_text(path.read_text()[:100])
    assert load_cell(tmp_path, "stack", "a", A100) is None


def test_a_newer_format_says_to_upgrade(tmp_path):
    save_cell(tmp_path, stack("a")).write_text('{"format": 2, "cells": {"shape": "new"}}')
    with pytest.raises(InputError, match="upgrade stackshake"):
        load_cell(tmp_path, "stack", "a", A100)


def test_secrets_are_masked_wherever_they_turn_up(tmp_path, monkeypatch):
    monkeypatch.setenv("MIRROR_PASSWORD", "from-the-host")
    side = CellSide(stack="a", entry={"env": {"HF_TOKEN": "from-the-stack", "NCCL_DEBUG": "INFO"}})
    probe = ProbeResult(
        name="gloo",
        status="fail",
        log="from-the-stack from-the-host",
        detail="https://me:in-a-url@index.example/simple",
        data={"settings": [{"API_KEY": "in-data"}]},
    )
    cell = stack("a", "fail", probes=(probe,), sides={"stack": side}, notes=("from-the-stack",))
    stored = save_cell(tmp_path, cell).read_text()
    assert [word for word in ("from-the", "in-a-url", "in-data") if word in stored] == []
    assert '"NCCL_DEBUG": "INFO"' in stored


def test_masking_spares_ids_hashes_and_versions(tmp_path, monkeypatch):
    monkeypatch.setenv("WEAK_PASSWORD", "123456")
    side = CellSide(
        stack="sk-a-stack-with-a-long-name",
        entry={"packages": ["api-key==1.0"]},
        packages={"tiktoken": "0.9.0", "google-auth": "2.0.123456"},
        lock="ab123456",
    )
    cell = stack(side.stack, sides={"stack": side}, key="123456ab", inputs="c123456")
    save_cell(tmp_path, cell)
    assert load_cell(tmp_path, "stack", cell.id, A100) == cell


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_minimal_document_with_unknown_fields_is_read(tmp_path, encoding):
    cells = [
        {"kind": "stack", "id": "a", "verdict": "fail", "probes": [{"name": "x", "status": "fail", "y": 1}]},
        {"kind": "pair", "id": "a+b", "trainer": "a", "server": "b", "verdict": "fail", "colour": "red"},
    ]
    (tmp_path / "saved").write_text(json.dumps({"format": 1, "cells": cells, "z": []}), encoding=encoding)
    loaded = load_results([tmp_path / "saved"])
    assert [(cell.id, cell.server) for cell in loaded.cells] == [("a", None), ("a+b", "b")]
    assert not loaded.damaged


@pytest.mark.parametrize(
    "content", [b"", b"{", b"[]", b"\xff\xfe\xfd", b'{"format": 1}', b'{"cells": []}', b"[" * 100_000]
)
def test_a_damaged_file_is_named_and_the_rest_is_read(tmp_path, content):
    write(tmp_path / "deep" / "er" / "good.json", stack("a"))
    (tmp_path / "bad.json").write_bytes(content)
    loaded = load_results([tmp_path])
    assert [cell.id for cell in loaded.cells] == ["a"]
    assert [damaged.path.name for damaged in loaded.damaged] == ["bad.json"]


def test_one_damaged_cell_does_not_cost_its_neighbours(tmp_path):
    loaded = load_results([write(tmp_path / "r.json", stack("a"), replace(stack("b"), verdict="green"))])
    assert [cell.id for cell in loaded.cells] == ["a"]
    assert all(part in str(loaded.damaged[0]) for part in ("cell 2", "verdict", "'green'"))


TEXT = st.text(st.characters(exclude_categories=()), max_size=12)
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | TEXT
    | st.sampled_from(["pair", "drill", "pass"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=5,
)


def _places(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from _places(node[key])


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(st.lists(st.tuples(st.integers(0, 10**6), JSON), min_size=1, max_size=6))
def test_whatever_is_read_from_a_mangled_document_can_be_compared_and_published(edits):
    mangled = json.loads(json.dumps(document(table()[1:6])))
    for number, value in edits:
        places = list(_places(mangled["cells"]))
        node, key = places[number % len(places)]
        node[key] = json.loads(json.dumps(value))
    cells, problems = read_document(json.dumps(mangled).encode(), "mangled")
    assert len(cells) + len(problems) == 5
    diff_output.as_text(compare_runs(ResultSet(table()), ResultSet(current(cells)))).encode()
    published, problems = read_document(site_files(current(cells), "")["compatibility.json"].encode(), "site")
    assert {cell.id for cell in published} == {cell.id for cell in cells}
    assert not problems


@settings(derandomize=True, deadline=None, database=None)
@given(st.binary(max_size=60) | JSON.map(lambda value: json.dumps(value).encode()))
def test_what_is_no_document_is_reported_as_damage(content):
    cells, problems = read_document(content, "noise")
    assert problems
    assert not cells
