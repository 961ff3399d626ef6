"""Virtual environments that have a wheel in common."""

import os
import random
import subprocess
import sys

import pytest

from local_index import LocalIndex, make_source
from stackshake.errors import RunnerError
from stackshake.locking.indexes import user_indexes
from stackshake.locking.store import LockStore
from stackshake.locking.wheel_cache import WheelCache
from stackshake.matrix.load import load_matrix
from stackshake.runtimes import venv
from stackshake.runtimes.choose import venv_runtime
from stackshake.runtimes.cleaning import clean
from stackshake.runtimes.disk_budget import DiskBudget
from stackshake.runtimes.venv_files import site_packages, size_of_own_files
from stackshake.util.progress import Progress
from stand_ins import write

LIBRARY = random.Random(0).randbytes(3 * 10**6)
TORCH = {
    "torch/__init__.py": "import sys\ndef main(): print(sys.prefix, __file__)\n",
    "torch/lib.so": LIBRARY,
    "torch-2.8.0.dist-info/entry_points.txt": "[console_scripts]\ntorchrun = torch:main\n",
}


class Stacks:
    """Each is torch with one more package, after which it is named."""

    def __init__(self, folder, index):
        self.folder, self.index = folder, index
        self.runtime = venv_runtime(Progress())
        self.wheels = WheelCache(user_indexes(), Progress())
        self.budget = DiskBudget(self.runtime, self.wheels, 8 * 10**6, Progress())
        self.plans = {}

    def plan(self, name, files=None):
        """`files` are those of that package's wheel, or else the code that its build runs first."""
        if name not in self.plans:
            if isinstance(files, str):
                self.index.add_file(make_source(name, "1.0", first=files))
            else:
                self.index.add(name, "1.0", files=files)
            python = "{}.{}".format(*sys.version_info)
            text = f"stacks: [{{name: {name}, python: '{python}', torch: 2.8.0, packages: [{name}]}}]"
            (stack,) = load_matrix(write(self.folder / "matrix.yaml", text)).stacks
            lock = LockStore(self.folder).ensure(stack, self.runtime.target(stack), Progress())
            self.plans[name] = self.runtime.plan(stack, lock)
        return self.plans[name]

    def install(self, name, files=None, hold=False):
        plan = self.plan(name, files)
        self.budget.install(plan, self.budget.missing([plan]))
        if not hold:
            self.runtime.release(plan)
        return self.folder / "cache/venvs" / plan.name


@pytest.fixture
def stacks(tmp_path, monkeypatch):
    with LocalIndex() as index:
        own = {"STACKSHAKE_CACHE": str(tmp_path / "cache"), "DOCKER_HOST": f"unix://{tmp_path}/none"}
        for name, value in (index.env | own).items():
            monkeypatch.setenv(name, value)
        index.add("torch", "2.8.0", files=TORCH)
        stacks = Stacks(tmp_path, index)
        yield stacks
        stacks.runtime.close()


def torch_file(folder, name):
    return site_packages(folder) / "torch" / name


def torchrun(folder):
    return subprocess.check_output([folder / "bin/torchrun"], env={"PATH": os.defpath}, text=True).split()


def test_a_second_stack_neither_downloads_nor_stores_torch_again_and_outlives_the_first(stacks):
    first = stacks.install("a")
    torchrun(first)
    stacks.wheels.trim(0)
    assert stacks.budget.shortfall([stacks.plan("b")]) == 0  # the budget has room for one torch
    second = stacks.install("b")
    assert sum("torch" in str(download) for download in stacks.index.downloads) == 1
    assert size_of_own_files(second) < len(LIBRARY) / 10
    assert list(torch_file(second, "__pycache__").glob("__init__.*.pyc"))

    assert venv.evict(first.name)
    assert torchrun(second) == [str(second), str(torch_file(second, "__init__.py"))]
    assert torch_file(second, "lib.so").read_bytes() == LIBRARY
    assert stacks.budget.shortfall([stacks.plan("c", {"c.so": LIBRARY})]) > 0  # torch still counts


def test_clean_counts_a_shared_file_for_the_last_environment_that_has_it(stacks):
    stacks.install("a")
    stacks.install("b")
    freed = [line.split()[-2:] for line in clean(None, False, Progress()) if "the environment" in line]
    assert freed[0] != freed[1] == ["3", "MB"]


def test_an_edited_source_or_an_added_package_stays_in_its_environment_and_is_noticed(stacks, capsys):
    first, second = stacks.install("a"), stacks.install("b")
    with torch_file(first, "__init__.py").open("r+") as file:
        file.write("#")
    write(site_packages(second) / "extra/__init__.py", "")
    assert torch_file(second, "__init__.py").read_text() == TORCH["torch/__init__.py"]

    for name in "cab":
        assert torch_file(stacks.install(name), "__init__.py").read_text() == TORCH["torch/__init__.py"]
    said = capsys.readouterr().err
    assert "its torch/__init__.py has changed" in said and "its extra has changed" in said
    assert not (site_packages(second) / "extra").exists()


def test_a_shared_file_that_is_written_to_is_installed_again_everywhere_but_never_under_a_run(stacks):
    first = stacks.install("a", hold=True)
    with torch_file(stacks.install("b"), "lib.so").open("r+b") as file:
        file.write(b"patched")
    for name in "cb":
        assert torch_file(stacks.install(name), "lib.so").read_bytes() == LIBRARY
    with pytest.raises(RunnerError, match="a run is using it"):
        stacks.install("a")
    assert torch_file(first, "lib.so").exists()


def test_a_file_that_two_wheels_write_is_never_taken_from_that_environment(stacks):
    first = stacks.install("a")
    mixed = stacks.install("other", {"torch/lib.so": b"of another wheel"})
    assert torch_file(first, "lib.so").read_bytes() == LIBRARY
    assert torch_file(mixed, "lib.so").read_bytes() == b"of another wheel"
    assert venv.evict(first.name)
    assert torch_file(stacks.install("b"), "lib.so").read_bytes() == LIBRARY


def test_a_source_build_has_neither_the_user_s_variables_nor_home(stacks, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hush")
    monkeypatch.setenv("HOME", str(tmp_path / "the-user-s-home"))
    stacks.install("a")
    for tool in ("setuptools", "wheel", "packaging"):
        stacks.index.add(tool, "1.0")
    seen = tmp_path / "seen"
    stacks.install("built", f"import os; open({str(seen)!r}, 'w').write(str(os.environ))")
    assert "VLLM_TARGET_DEVICE" in seen.read_text()
    assert "hush" not in seen.read_text() and "the-user-s-home" not in seen.read_text()
