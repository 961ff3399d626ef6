"""What `check` and `upgrade` are told that a user's environment resolves to."""

from dataclasses import replace

import pytest

from local_index import LocalIndex, archive_of, make_source, source_tree
from stackshake.inputs.model import Index
from stackshake.locking.environment import as_file, resolve_environment


def resolve(*requirements, offline=False, **fields):
    return resolve_environment(replace(as_file(requirements), **fields), "3.11", offline=offline)


@pytest.fixture
def stack(index):
    index.add("engine", "1.0", requires=["tensors==1.0", "models>=1"])
    index.add("trainer", "1.0", requires=["models<2", "helper"])
    for name in ("tensors", "models", "helper"):
        index.add(name, "1.0")
        index.add(name, "2.0", uploaded="2026-01-01")
    return index


def test_open_dependencies_are_todays(stack):
    found = resolve("engine==1.0")
    assert found.versions == {"engine": "1.0", "tensors": "1.0", "models": "2.0"}
    assert (found.packages["engine"].required_by, found.packages["models"].required_by) == ((), ("engine",))
    assert found.packages["models"].url.endswith("/models-2.0-py3-none-any.whl")
    assert len(found.packages["models"].sha256) == 64


def test_a_conflict_names_its_packages(stack):
    found = resolve("engine==1.0", "tensors==2.0")
    (unmet,) = found.conflicts
    assert (found.packages, unmet.packages, unmet.installs) == ({}, ("engine", "tensors"), False)
    assert str(unmet) == "engine 1.0 needs tensors 1.0, not 2.0"


def test_a_freeze_keeps_its_pins_and_reports_all_that_is_unmet(stack):
    pins = ("engine==1.0", "trainer==1.0", "tensors==2.0", "models==2.0", "our-own==0.1")
    found = resolve(*pins, is_whole=True)
    assert found.versions == {"engine": "1.0", "trainer": "1.0", "tensors": "2.0", "models": "2.0"}
    assert {unmet.packages for unmet in found.conflicts} == {("engine", "tensors"), ("trainer", "models")}
    assert (found.absent, list(found.unread)) == ({"helper": ("trainer",)}, ["our-own"])


def test_a_deliberate_override_is_no_conflict(stack):
    found = resolve("engine==1.0", overrides=as_file(["tensors>=2"]).requirements)
    assert (found.versions["tensors"], found.conflicts) == ("2.0", ())


def test_pins_are_answered_again_without_the_index(stack):
    pins = ("engine==1.0", "tensors==2.0", "models==1.0")
    first = resolve(*pins, is_whole=True)
    stack.close()
    assert first.conflicts
    assert resolve(*pins, is_whole=True) == first
    assert "index failed" in resolve("engine==1.0").unreachable
    assert "offline" in resolve("engine==1.0", offline=True).unreachable


def test_a_build_that_no_index_has_is_read_from_the_usual_one(stack):
    found = resolve("engine==1.0", "tensors==1.0+cu126")
    assert (found.versions["tensors"], found.packages["tensors"].is_other_build) == ("1.0+cu126", True)


def test_sources_are_read_and_never_run(stack, tmp_path):
    trace = f"open({str(tmp_path / 'ran')!r}, 'w')"
    stack.add_file(make_source("kernels", "1.0", requires=["helper<2"], first=trace))
    silent = source_tree("silent", "1.0", first=trace)
    del silent["PKG-INFO"]
    stack.add_file(archive_of("silent", "1.0", silent))
    found = resolve("kernels", "silent", "other @ git+https://127.0.0.1:1/other.git")
    assert found.versions == {"kernels": "1.0", "helper": "1.0", "silent": "1.0"}
    assert found.packages["kernels"].is_source
    assert found.unread.keys() == {"silent", "other"}
    assert not (tmp_path / "ran").exists()
    assert resolve("kernels", only_binary=(":all:",)).conflicts[0].reason.kind == "no-wheel"


@pytest.mark.parametrize("overridden", [False, True])
def test_a_package_comes_only_from_its_own_index(stack, overridden):
    stack.add("ourlib", "9.0")
    with LocalIndex(password="open sesame") as private:
        own = private.add("ourlib", "1.0", requires=["helper"])
        private.add("helper", "3.0")
        lines = tuple(
            replace(line, index=Index(url=private.url)) for line in as_file(["ourlib"]).requirements
        )
        elsewhere = replace(lines[0], marker="sys_platform == 'darwin'", index=Index(url=stack.url))
        found = resolve(requirements=(*lines, elsewhere), overrides=lines if overridden else ())
    assert found.versions == {"ourlib": "1.0", "helper": "2.0"}
    assert found.packages["ourlib"].sha256 == own.sha256
    assert "sesame" not in repr(found)
    assert "/simple/ourlib/" not in stack.requests
