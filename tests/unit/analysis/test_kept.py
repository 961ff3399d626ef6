"""A kept reading is used only while all that it read is unchanged."""

import os

import pytest

from local_index import LocalIndex
from stackshake.analysis.files import Unreadable
from stackshake.analysis.run import analyse
from stackshake.analysis.wheels import Wheel, open_pins
from stackshake.locking.index_client import IndexClient
from stackshake.locking.indexes import Indexes
from stand_ins import write


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Reads `code` beside a release of `engine`. Gives the missing names, and whether source was followed."""
    monkeypatch.setenv("STACKSHAKE_CACHE", str(tmp_path / "cache"))
    with LocalIndex() as index:
        index.add("engine", "1.0", [], {"engine/__init__.py": "Old = 1"})
        index.add("engine", "2.0", [], {"engine/__init__.py": "New = 1"})

        def read(code, version="1.0"):
            client, followed = IndexClient(Indexes(default=index.url)), []
            site = open_pins({"engine": version}, python="3.11", client=client)
            analysis = analyse(site, ["engine"], [code], progress=followed.append)
            missing = [problem.symbol for problem in analysis.problems if problem.certain]
            return [*missing, *(f"unread {unread.file}" for unread in analysis.unread)], bool(followed)

        yield read


def test_the_same_question_is_not_read_again_and_another_release_is(read, tmp_path):
    write(script := tmp_path / "project/train.py", "from engine import New")
    assert read(script) == (["engine.New"], True)
    assert read(script) == (["engine.New"], False)
    assert read(script, "2.0") == ([], True)


@pytest.mark.parametrize("edited", ["train.py", "helper.py", "tests/fixtures.py"])
def test_an_edit_that_keeps_a_files_size_and_date_is_seen(read, tmp_path, edited):
    project = tmp_path / "project"
    for name in ("train.py", "helper.py", "tests/fixtures.py"):
        write(project / name, "from engine import Old\nimport helper, tests.fixtures")
    assert read(project / "train.py") == ([], True)
    before = (project / edited).stat()
    (project / edited).write_text((project / edited).read_text().replace("Old", "New"))
    os.utime(project / edited, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert read(project / "train.py") == (["engine.New"], True)


def test_a_module_that_comes_or_goes_is_seen(read, tmp_path):
    write(script := tmp_path / "project/train.py", "import engine, helper")
    assert read(script)[0] == ["helper"]
    write(script.with_name("helper.py"), "")
    assert read(script)[0] == []
    script.with_name("helper.py").unlink()
    assert read(script)[0] == ["helper"]


def test_a_reading_with_a_gap_is_not_kept(read, tmp_path, monkeypatch):
    def down(wheel, path):
        raise Unreadable("the index is down")

    write(script := tmp_path / "project/train.py", "from engine import New")
    with monkeypatch.context() as outage:
        outage.setattr(Wheel, "read", down)
        assert read(script)[0] == ["unread engine/__init__.py"]
    assert read(script) == (["engine.New"], True)


def test_an_installed_package_that_is_edited_is_read_again(read_code):
    code = "from engine import New"
    assert not read_code({"engine/__init__.py": "New = 1"}, code).problems
    assert read_code({"engine/__init__.py": "Older = 1"}, code).problems
