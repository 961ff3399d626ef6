"""Which packages `imports` loads, on small stacks made here."""

import pytest

from stackshake.probing.prober import Prober
from stackshake.probing.values import ProbeOptions
from stackshake.results.model import Hardware
from stand_ins import by_name, small_stack, write


def package(name, code="", *requires):
    metadata = f"Name: {name}\nVersion: 1.0\n" + "".join(f"Requires-Dist: {line}\n" for line in requires)
    return {
        f"{name}/__init__.py": code,
        f"{name}-1.0.dist-info/METADATA": metadata,
        f"{name}-1.0.dist-info/RECORD": f"{name}/__init__.py,,\n",
    }


def imports(folder, files, **subject):
    with Prober(Hardware(), ProbeOptions(only=("imports",))) as prober:
        return by_name(prober.stack(small_stack(folder, files=files, **subject)))["imports"]


@pytest.mark.parametrize(("name", "requires"), [("peft", ()), ("adapters", ("transformers>=4",))])
def test_an_installed_package_that_builds_on_the_stack_must_import(tmp_path, name, requires):
    files = package("transformers") | package(name, "from transformers import HybridCache", *requires)
    result = imports(tmp_path, files | package("project", "", name) | package("tool", "1 / 0"))
    assert (result.status, result.failure) == ("fail", "api-mismatch")
    assert f"{name} 1.0 needs transformers.HybridCache" in result.detail and "tool" not in result.detail


def test_a_freeze_starts_from_what_nothing_requires_and_records_what_loaded(tmp_path):
    files = package("top", "import used", "used[more]", "unused", "broken; extra == 'all'")
    files |= package("used", "", "optional; extra == 'more'") | package("optional", "1 / 0")
    files |= package("unused", "1 / 0") | package("kernels", "raise ImportError('libcuda.so.1: not found')")
    lock = dict.fromkeys(["top", "used", "unused", "optional", "kernels"], "1.0")
    result = imports(tmp_path, files, packages=lock)
    assert result.status == "pass" and lock.keys() & result.data["imported"] == {"top", "used"}
    assert "kernels needs a driver" in result.data["notes"][0]
    result = imports(tmp_path, files | package("broken", "1 / 0"), packages=lock | {"broken": "1.0"})
    assert result.status == "fail" and "broken 1.0" in result.detail


def test_what_a_trainer_only_requires_need_not_import(tmp_path):
    files = package("transformers") | package("verl", "", "streamer")
    result = imports(tmp_path, files | package("streamer", "from transformers import Old", "transformers"))
    assert result.status == "pass" and "streamer 1.0 needs transformers.Old" in result.data["notes"][0]


LAZY = """def __getattr__(name):
    if name == "LoraConfig":
        import absent
    raise AttributeError(name)"""


def test_a_packages_usual_entry_points_are_loaded_unless_the_code_shows_others(tmp_path):
    result = imports(tmp_path / "stack", package("peft", LAZY))
    assert result.status == "fail" and "peft 1.0 imports absent" in result.detail
    (tmp_path / "train.py").write_text("import peft\n")
    result = imports(tmp_path / "stack", package("peft", LAZY), code=(tmp_path / "train.py",))
    assert result.status == "pass" and "1 imports of your code" in result.detail


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("from tool import gone", "src/helper.py:2 needs tool.gone, which tool 1.0 does not have"),
        ("import tool.gone", "src/helper.py:2 needs tool.gone, which tool 1.0 does not have"),
        ("import tool.broken", "src/helper.py:2 imports tool.broken: in tool.broken of tool 1.0: ZeroDiv"),
        ("from tool import here", ""),
        ("try:\n    from tool import gone\nexcept ImportError:\n    pass", ""),
        ("import another_backend\nfrom tool import gone", ""),
    ],
)
def test_the_imports_of_the_users_code_really_run(tmp_path, line, said):
    code = tmp_path / "src"
    write(code / "train.py", "import helper\nraise SystemExit('the code itself must not run')")
    write(code / "helper.py", f"import os\n{line}")
    write(code / "tests/test_old.py", "from tool import old")
    files = package("tool", "here = 1") | {"tool/broken.py": "1 / 0"}
    result = imports(tmp_path / "stack", files, code=(code,))
    assert result.status == ("fail" if said else "pass"), result.detail
    assert said in result.detail
