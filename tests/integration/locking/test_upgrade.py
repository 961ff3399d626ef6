"""`upgrade`, and the nearest sets of `check`, on an index of made-up packages."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.version import Version

from small_stacks import add_torch
from stackshake import cli
from stackshake.catalogue import recipes

PINS = "# ours\nengine==1.0\ntensors==1.0  # with it\ncoach==1.0\nloaders==1.0\n"


@pytest.fixture(autouse=True)
def releases(index):
    """engine 3.0 drops `Old`. coach uses that up to 3.0, and needs newer loaders from 4.0."""
    for number in range(1, 5):
        names = "class Old: pass\n" if number < 3 else ""
        names += "class New: pass\n" if number > 1 else ""
        needs = [f"tensors=={1 if number < 3 else 2}.0"]
        index.add("engine", f"{number}.0", needs, files={"engine/__init__.py": names})
        index.add("tensors", f"{number}.0")
        index.add("loaders", f"{number}.0")
    for number in range(1, 8):
        source = f"from engine import {'Old' if number < 4 else 'New'}\n"
        needs = ["engine", "loaders" if number < 4 else "loaders>=2"]
        index.add("coach", f"{number}.0", needs, files={"coach/__init__.py": source})


@pytest.fixture
def ask(capsys):
    def ask(text, *arguments, code=0, command=("upgrade", "-r")):
        if text is not None:
            Path("requirements.txt").write_text(text)
        status = cli.run([*command, "requirements.txt", "--json", *arguments])
        output = capsys.readouterr()
        assert status == code, output
        return json.loads(output.out) if output.out else output.err

    return ask


def moved(answer):
    return {name: change["to"] for name, change in answer["changes"].items()}


def test_the_rest_moves_forward_by_the_smallest_steps(ask):
    answer = ask(PINS, "engine==3.0")
    assert moved(answer) == {"engine": "3.0", "tensors": "2.0", "coach": "4.0", "loaders": "2.0"}
    assert answer["changes"]["coach"] == {"from": "1.0", "to": "4.0"}
    assert answer["reasons"]["tensors"] == "engine 3.0 requires tensors==2.0"
    assert "engine.Old" in answer["reasons"]["coach"]
    assert (answer["sets_checked"], Path("requirements.txt").read_text()) == (2, PINS)
    assert ask(None, "engine==3.0", "--write")["written"]
    assert Path("requirements.txt").read_text() == (
        "# ours\nengine==3.0\ntensors==2.0  # with it\ncoach==4.0\nloaders==2.0\n"
    )
    assert ask(None)["changes"] == {}


def test_a_held_package_blocks_and_the_newest_target_that_works_is_named(ask):
    answer = ask(PINS, "engine==4.0", "--hold", "coach", "--write", code=1)
    assert (answer["answer"], answer["newest_working"]) == ("none", {"engine": "2.0"})
    assert [finding["id"] for finding in answer["blockers"]] == ["coach:engine.Old"]
    assert Path("requirements.txt").read_text() == PINS
    assert moved(ask(PINS, "engine", "--hold", "coach")) == {"engine": "2.0"}


def test_an_open_dependency_that_would_break_is_pinned(ask):
    answer = ask("coach==1.0\n", "--write")
    assert answer["changes"] == {"engine": {"from": "4.0", "to": "2.0"}}
    assert Path("requirements.txt").read_text() == "coach==1.0\nengine==2.0\n"


def test_setuptools_is_added_for_a_package_that_takes_it_for_granted(ask, index):
    index.add("kernels", "1.0", files={"kernels/__init__.py": "import setuptools"})
    index.add("kernels", "2.0")
    index.add("setuptools", "80.0")
    assert moved(ask("kernels==1.0\n")) == {"setuptools": "80.0"}


def test_a_conflict_through_an_open_package_is_mended(ask, index):
    for number in (1, 2, 3):
        index.add("kernels", f"{number}.0", [f"tensors=={number}.0"])
    assert moved(ask("engine==1.0\nkernels==1.0\n", "engine==3.0")) == {"engine": "3.0", "kernels": "2.0"}


def test_a_range_that_an_indirect_dependency_rules_out_is_left(ask, index):
    index.add("engine", "5.0", ["codecs"])
    index.add("codecs", "1.0", ["loaders>=3"])
    assert moved(ask("engine==1.0\nloaders<2\n", "engine==5.0")) == {"engine": "5.0", "loaders": "3.0"}
    assert moved(ask("engine==5.0\nloaders<2\n", "--hold=engine")) == {"loaders": "3.0"}


def test_a_pin_that_holds_such_a_range_down_moves_with_it(ask, index):
    for number in (1, 2, 3):
        index.add("arrays", f"{number}.0")
        index.add("tables", f"{number}.0", ["arrays<2" if number == 1 else "arrays"])
    index.add("images", "1.0", ["arrays>=2"])
    index.add("engine", "5.0", ["images"])
    answer = ask("engine==4.0\narrays<2\ntables==1.0\n", "engine==5.0")
    assert moved(answer) == {"engine": "5.0", "arrays": "2.0", "tables": "2.0"}


def test_an_installed_optional_dependency_is_raised_to_its_floor(ask, index):
    index.add("engine", "5.0", ["loaders>=3,<4; extra == 'loaders'", "tensors>=4; extra == 'dev'"])
    answer = ask("engine==1.0\nloaders==1.0\ntensors==1.0\n", "engine==5.0")
    assert moved(answer) == {"engine": "5.0", "loaders": "3.0"}


def test_a_freeze_gains_what_the_new_releases_require(ask, index):
    index.add("engine", "5.0", ["tensors==2.0", "helper"], files={"engine/__init__.py": "import helper"})
    index.add("helper", "1.0")
    freeze = "# This file was autogenerated by uv\nengine==1.0\ntensors==1.0\n"
    answer = ask(freeze + "".join(f"{name}==1.0\n" for name in filler(index)), "engine==5.0")
    assert moved(answer) == {"engine": "5.0", "tensors": "2.0", "helper": "1.0"}


def filler(index):
    return [index.add(f"other{number}", "1.0").name for number in range(30)]


def test_the_users_own_lines_are_listed_and_block_no_target(ask):
    Path("train.py").write_text("import engine\nfrom engine import Old\n")
    answer = ask("engine==1.0\n", "engine==3.0", "--code", "train.py")
    assert [(finding["file"], finding["line"]) for finding in answer["code"]] == [("train.py", 2)]
    assert moved(ask("engine==3.0\n", "--code", "train.py")) == {"engine": "2.0"}


def test_check_offers_the_same_set_and_says_that_it_resolves(ask):
    broken = PINS.replace("engine==1.0", "engine==3.0").replace("tensors==1.0", "tensors==2.0")
    (near,) = ask(broken, command=("check",), code=1)["nearest"]
    assert (near["changes"], near["resolved"]) == ({"stack": {"coach": "4.0", "loaders": "2.0"}}, True)


def test_with_a_base_what_the_change_pinned_stays(ask, capsys):
    Path("requirements.txt").write_text(PINS)
    git = ["git", "-c", "user.name=A", "-c", "user.email=a@example.org"]
    for step in (["init", "-q"], ["add", "requirements.txt"], ["commit", "-qm", "pins"]):
        subprocess.run([*git, *step], check=True)
    Path("requirements.txt").write_text(PINS.replace("engine==1.0", "engine==3.0") + "# ``` <b>\n")
    assert cli.run(["upgrade", "-r", "requirements.txt", "--base", "HEAD", "--format", "markdown"]) == 0
    output = capsys.readouterr().out
    assert "````diff\n" in output and "+coach==4.0" in output and "-engine" not in output


def test_without_an_index_the_answer_is_unknown_and_nothing_is_written(ask, index):
    index.close()
    answer = ask(PINS, "engine==3.0", "--write", code=3)
    assert (answer["answer"], answer["written"]) == ("unknown", False)
    offline = ask("vllm==0.11.0\ntorch==2.8.0\ntrl==0.23.1\n", "vllm==0.19.1", "--offline", code=3)
    assert moved(offline).items() >= {"vllm": "0.19.1", "torch": "2.10.0"}.items()
    assert not offline["resolved"] and "not resolved" in offline["not_judged"][0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["requirements.txt"], "name a file or folder with -r"),
        (["engine==3.0", "--hold", "engine"], "both a target and held"),
        (["engine==3.0", "--hold", "caoch"], "did you mean"),
        (["engine>=9"], "no index has a release of engine>=9"),
        (["engine==9.0"], "no index has a release of engine==9.0"),
        (["python==3.12"], "no package on an index"),
    ],
)
def test_bad_input_is_named(ask, arguments, message):
    assert message in ask(PINS, *arguments, code=2)


def test_on_ascend_the_packages_move_together_by_their_recipe(ask, index):
    for plugin in ("0.11.0", "0.13.0"):
        recipe = recipes.plugin_recipes()[plugin]
        torch = Version(recipe.torch_npu).base_version
        index.add("vllm", recipe.vllm, ["torch==2.9.1"])
        index.add("vllm-ascend", plugin, [f"torch=={torch}", f"torch-npu=={recipe.torch_npu}"])
        index.add("torch-npu", recipe.torch_npu, [f"torch=={torch}"])
        index.add("torch", torch)
        if plugin == "0.11.0":
            pins = f"vllm==0.11.0\nvllm-ascend==0.11.0\ntorch=={torch}\ntorch-npu=={recipe.torch_npu}\n"
    wanted = {"vllm": "0.13.0", "vllm-ascend": "0.13.0", "torch": torch, "torch-npu": recipe.torch_npu}
    assert moved(ask(pins, "vllm==0.13.0")) == wanted
    assert moved(ask(pins, "vllm-ascend==0.13.0")) == wanted


def test_a_set_that_the_gate_does_not_pass_is_not_written(ask, index):
    add_torch(index, "2.8.0")
    index.add("loaders", "5.0", files={"loaders/__init__.py": "import os\nos.stat('/no/such/data')"})
    Path(".python-version").write_text("{}.{}".format(*sys.version_info))
    pins = "torch==2.8.0\nloaders==1.0\n"
    answer = ask(pins, "loaders==5.0", "--verify", "--runtime=venv", "--write", code=1)
    assert (answer["answer"], answer["gate"]["answer"], answer["written"]) == ("found", "hold", False)
    assert Path("requirements.txt").read_text() == pins and not Path("locks").exists()
