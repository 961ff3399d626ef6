import json
from collections.abc import Mapping
from dataclasses import is_dataclass, replace
from functools import reduce
from typing import Any, Literal, get_args, get_origin, get_type_hints
from xml.etree import ElementTree

import jsonschema
import pytest

from made_up_results import H100, lookalikes, pair, probes, stack, table, write
from stackshake.catalogue import signatures
from stackshake.results.model import TOO_DEEP, Cell, Hardware, Prediction, ProbeResult
from stackshake.results.store import load_results, save_cell
from stackshake.site.page import ASSETS
from stackshake.site.publish import site_files
from stackshake.site.table import arrange, excerpt

GREEN = "#1a7f37"


def records(cells):
    return json.loads(site_files(cells, "")["compatibility.json"])["cells"]


def test_the_json_fits_its_schema_and_can_be_compared(cli, tmp_path):
    assert cli("publish", write(tmp_path / "r.json", *table()), "--out", "site").returncode == 0
    published = json.loads((tmp_path / "site/compatibility.json").read_text())
    schema = json.loads((tmp_path / "site" / published["$schema"]).read_text())
    jsonschema.validate(published, schema)
    assert all((tmp_path / "site" / cell["badge"]).is_file() for cell in published["cells"])
    assert "14 cells unchanged" in cli("diff", "site/compatibility.json", "r.json").stdout
    published["cells"][0]["verdict"] = "green"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(published, schema)


@pytest.mark.parametrize("name", ["index.html", "compatibility.md", "compatibility.json"])
def test_each_form_tells_what_is_behind_a_failure(name):
    text = site_files(table(), "")[name]
    fix = signatures.lookup("rendezvous-timeout").fix
    facts = ["stateless-group", "waiting in barrier", "0.8.5.post1", "A100", "2026-03-04", "--only old+mid"]
    assert [fact for fact in [*facts, " ".join(fix.split()[:3])] if fact not in text] == []


def test_the_nearest_set_changes_one_side_and_is_never_predicted_to_fail():
    nearest = {cell["id"]: [option["id"] for option in cell["nearest"]] for cell in records(table())}
    assert nearest["old+mid"] == ["mid+mid", "old+old"]
    assert nearest["new+old"] == ["old+old", "new+new"]
    assert nearest["old+old"] == []


def test_the_nearest_stack_changes_the_fewest_packages():
    def built(name, verdict, vllm, torch):
        return stack(name, verdict, versions={"vllm": vllm, "torch": torch})

    cells = [built("mine", "fail", "0.10.0", "2.7"), built("two", "pass", "0.10.1", "2.8")]
    cells += [built("far", "pass", "0.2.0", "2.7"), built("near", "pass", "0.9.0", "2.7")]
    assert next(cell for cell in records(cells) if cell["id"] == "mine")["nearest"][0]["id"] == "near"


@pytest.mark.parametrize(
    "cell",
    [
        stack("a", "partial"),
        stack("a", "pass", {"gloo": "pass", "nccl": "untested"}),
        stack("a", "pass", {"gloo": "fail"}),
        stack("a", "pass", {}),
        stack("a", "fail", known="a known failure"),
    ],
)
def test_only_a_pass_that_its_probes_show_is_green(cell):
    def green(cell):
        files = site_files([cell], "")
        badges = [text for name, text in files.items() if name.endswith(".svg")]
        return {GREEN in badge for badge in badges} | {'<a class="chip pass"' in files["index.html"]}

    assert green(stack("a")) == {True}
    assert green(cell) == {False}


def test_a_failure_on_any_hardware_shows_in_the_badge():
    assert (
        "fail on 1 of 2"
        in site_files([stack("a"), stack("a", "fail", hardware=H100)], "")["badges/stack-a.svg"]
    )


def test_sections_keep_accelerators_and_hardware_apart():
    npu = Hardware(arch="aarch64", accelerator="ascend", model="910B", count=2)
    cells = [stack("a"), stack("a", hardware=H100), stack("n", accelerator="ascend", hardware=npu)]
    cells += [stack("n", "untested", accelerator="ascend"), stack("lost", "untested", hardware=Hardware())]
    assert [(section.hardware.model, list(section.stacks)) for section in arrange(cells)] == [
        ("A100", ["a", "lost"]),
        ("H100", ["a", "lost"]),
        ("910B", ["n"]),
    ]


def test_hostile_text_stays_text():
    text = '"><script>alert(1)</script> | [x](javascript:y) ![i](http://h/i) ```\n# ../../up\0&'
    results = probes({text: "fail"}, log=text, failure=text, detail=text)
    cell = stack(text, "fail", probes=results, versions={"torch": text}, hardware=replace(H100, model=text))
    files = site_files([cell, pair(text, text, command=text, notes=(text,), time=text)], text)
    for name, content in files.items():
        assert ".." not in name.split("/")
        assert name.count("/") <= 1
        if name.endswith(".svg"):
            assert not list(ElementTree.fromstring(content).iterfind(".//{*}script"))
        elif not name.endswith(".json"):
            assert "<script>alert" not in content
    outside_fences = "".join(files["compatibility.md"].split("````")[::2])
    assert "](" not in outside_fences
    assert "\n# ../" not in outside_fences


def test_a_long_log_keeps_its_start_and_end():
    cut = excerpt("first\n" + "noise\n" * 100_000 + "last\n")
    assert (cut[:5], cut[-4:], len(cut) < 3000) == ("first", "last", True)


def test_a_secret_that_another_writer_left_is_masked(cli, tmp_path):
    results = probes({"gloo": "fail"}, log="HF_TOKEN=left-in-a-log")
    cli("publish", write(tmp_path / "r.json", stack("a", "fail", probes=results)), "--out", "site")
    texts = [path.read_text() for path in (tmp_path / "site").glob("*.*")]
    assert sum("HF_TOKEN=" in text for text in texts) == 3
    assert not any("left-in-a-log" in text for text in texts)


def test_only_its_own_stale_files_are_deleted(cli, tmp_path):
    cli("publish", write(tmp_path / "r.json", stack("gone"), stack("edited")), "--out", "site")
    site = tmp_path / "site"
    mine = [site / "CNAME", site / "badges/mine.svg", site / "badges/stack-edited.svg", tmp_path / "outside"]
    for path in mine:
        path.write_text("mine")
    assert cli("publish", write(tmp_path / "r.json", stack("a")), "--out", "site").returncode == 0
    assert {path.read_text() for path in mine} == {"mine"}
    assert not (site / "badges/stack-gone.svg").exists()


def test_a_strangers_index_is_replaced_only_by_force(cli, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    arguments = ("publish", write(tmp_path / "r.json", stack("a")), "--out", ".")
    done = cli(*arguments)
    assert (done.returncode, (tmp_path / "index.html").read_text()) == (2, "mine")
    assert "--force" in done.stderr
    assert cli(*arguments, "--force").returncode == 0


def test_a_site_inside_the_results_is_not_read_as_results(cli, tmp_path):
    for name in ("first", "second"):
        write(tmp_path / "results/r.json", stack(name))
        done = cli("publish", "results", "--out", "results/site")
        assert (done.returncode, "Published 1 cell:" in done.stdout) == (0, True)


def test_a_damaged_file_is_named_and_the_rest_is_published(cli, tmp_path):
    write(tmp_path / "results/r.json", stack("sound")).with_name("cut.json").write_text("{")
    done = cli("publish", "results", "--out", "site")
    assert (done.returncode, "cut.json" in done.stderr) == (2, True)
    assert "sound" in (tmp_path / "site/index.html").read_text()


def test_cells_that_name_no_accelerator_share_one_table():
    bare = {"accelerator": "", "hardware": Hardware()}
    (section,) = arrange(
        [stack("a", **bare), stack("b", "error", **bare), pair("b", "a", "untested", **bare)]
    )
    assert (section.name, list(section.stacks), len(section.pairs)) == ("CUDA", ["a", "b"], 1)


def test_a_probe_that_passed_on_cpu_says_so_in_the_table():
    on_cpu = replace(probes({"collectives": "pass"})[0], data={"backend": "gloo"})
    files = site_files([stack("a", "partial", probes=(on_cpu,))], "")
    assert "✓ pass on CPU |" in files["compatibility.md"]
    assert "<small>on CPU</small></td>" in files["index.html"]


def test_the_schema_has_every_field_of_the_result_types_with_its_type():
    schema = json.loads((ASSETS / "compatibility.schema.json").read_text())

    def check(kind, node):
        node = schema["$defs"][node["$ref"].rpartition("/")[2]] if "$ref" in node else node
        origin, arguments = get_origin(kind), get_args(kind)
        if type(None) in arguments and arguments[0] is not str:
            assert node["type"][1] == "null"
            check(arguments[0], node | {"type": node["type"][0]})
        elif is_dataclass(kind):
            hints = get_type_hints(kind)
            assert node["properties"].keys() - (published_only if kind is Cell else set()) == hints.keys()
            for name, hint in hints.items():
                check(hint, node["properties"][name])
        elif origin is Literal:
            assert node["enum"] == list(arguments)
        elif origin is tuple:
            assert node["type"] == "array"
            check(arguments[0], node["items"])
        elif origin is Mapping:
            assert node["type"] == "object"
            if arguments[1] is not Any:
                check(arguments[1], node["additionalProperties"])
        else:
            names = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
            assert node["type"] == ([names[each] for each in arguments] or names[kind])

    published_only = records([stack("a")])[0].keys() - get_type_hints(Cell).keys()
    assert published_only <= schema["$defs"]["cell"]["properties"].keys()
    check(Cell, schema["$defs"]["cell"])


@pytest.mark.parametrize("write_it", [save_cell, lambda folder, cell: write(folder / "r.json", cell)])
def test_deeply_nested_data_is_cut_and_the_result_stays_sound(tmp_path, write_it):
    data = reduce(lambda inner, _: {"in": [inner]}, range(40), {})
    write_it(tmp_path, stack("a", probes=(ProbeResult(name="mine", status="pass", data={"top": 1, **data}),)))
    loaded = load_results([tmp_path])
    assert not loaded.damaged
    assert records(loaded.cells)[0]["probes"][0]["data"]["top"] == 1
    assert TOO_DEEP in str(loaded.cells[0].probes[0].data)


@pytest.mark.parametrize("name", ["index.html", "compatibility.md"])
def test_a_row_has_the_versions_that_differ_and_those_asked_for(name):
    def rows(*asked):
        return [
            row for row in site_files(lookalikes(), "", asked)[name].splitlines() if "vllm 0.11.0 ·" in row
        ]

    shown = "\n".join(rows())
    for text in ("· transformers 4.57.1", "· transformers 5.0.0", "· peft 0.17.0", "· numpy 2.3.0"):
        assert text in shown
    assert "· six" not in shown
    assert all("· six 1.17.0" in row and "· ray absent" in row for row in rows("six", "ray"))


@pytest.mark.parametrize("name", ["index.html", "compatibility.md"])
def test_a_prediction_is_called_one_once(name):
    rule = Prediction(probe="nccl", failure="x", detail="predicted to fail: two NCCLs")
    text = site_files([pair("a", "b", "partial", predictions=(rule,))], "")[name]
    (told,) = (row for row in text.splitlines() if "two NCCLs" in row)
    assert told.lower().count("predicted") == told.count("fail") == 1
