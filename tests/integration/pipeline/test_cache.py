"""A cache folder that holds the user's files too, or that has been damaged."""

import shutil

import pytest

from local_index import LocalIndex
from small_runs import Project, statuses
from stand_ins import write

THEIRS = (
    "venvs/my-env/pyvenv.cfg venvs/0123456789abcdef/a venvs/notes.txt conda/envs/a conda/packages/mine/a"
    " conda/index/mine.json pythons/3.9/bin/python wheels/my.whl tools/a contents/a.json"
    " resolver/model-v2/a scratch/a/b"
)


@pytest.fixture
def project(tmp_path):
    with LocalIndex() as index:
        project = Project(tmp_path, index)
        project.env["DOCKER_HOST"] = f"unix://{tmp_path}/no-engine"
        project.wheel = project.add_torch("2.8.0", megabytes=1)
        project.write("[{name: a, torch: 2.8.0}]")
        yield project
        project.end()


def imports(project):
    return statuses(project.run("--force").cells["a"]).get("imports")


def test_only_our_own_files_are_evicted_and_cleaned(project):
    cache = project.folder / "cache"
    theirs = [write(cache / name, "theirs") for name in THEIRS.split()]
    released = "venvs/fedcba9876543210/stackshake-complete pythons/3.10/stackshake-complete"
    released += " conda/index/3018e552.json conda/packages/.cache.lock"
    released += " conda/packages/tk-8.6-0.lock conda/packages/tk-8.6-0/a"
    ours = [write(cache / name, "") for name in released.split()]
    project.env["STACKSHAKE_CACHE_LIMIT"] = "0"
    assert project.run("--disk-budget", "1KB").verdicts == {"a": "error"}
    assert imports(project) == "pass"
    assert project.run(command="clean").code == 0
    assert [path.read_text() for path in theirs] == ["theirs"] * len(theirs)
    assert not any(path.exists() for path in ours)
    assert len(list((cache / "venvs").iterdir())) == 3


@pytest.mark.parametrize("damage", ["purged", "cut short"])
def test_an_environment_that_lost_files_is_installed_again(project, damage):
    assert imports(project) == "pass"
    (module,) = project.folder.glob("cache/venvs/*/lib/*/site-packages/torch/distributed.py")
    if damage == "purged":
        module.unlink()
    else:
        module.with_name("__init__.py").write_text("(")
    assert imports(project) == "pass"


def test_a_damaged_wheel_is_fetched_again(project):
    cached = project.folder / "cache/wheels" / project.wheel.sha256
    assert imports(project) == "pass"
    shutil.rmtree(project.folder / "cache/venvs")
    cached.write_bytes(project.wheel.data[:1000])
    assert imports(project) == "pass"
    shutil.rmtree(project.folder / "cache/venvs")
    cached.write_bytes(project.wheel.data[::-1])
    assert [imports(project), imports(project)] == [None, "pass"]


def test_no_home_is_needed(project):
    project.env["HOME"] = "/proc/no-home"
    assert imports(project) == "pass"


def test_a_bad_cache_limit_is_refused_before_anything_is_installed(project):
    project.env["STACKSHAKE_CACHE_LIMIT"] = "lots"
    assert project.run().code == 2
    assert not list(project.folder.glob("cache/venvs/*"))
