"""Locking, rendering and installing a stack from the user's own files."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import uv

from local_index import USER, LocalIndex, archive_of, make_source, make_wheel, source_tree
from stackshake.bisection.variants import with_release
from stackshake.locking.overrides import overridden
from stackshake.locking.store import LockStore
from stackshake.matrix.load import load_matrix
from stackshake.pipeline.installer import Installer
from stackshake.pipeline.planning import plan_stack
from stackshake.runtimes.choose import venv_runtime
from stackshake.util.progress import Progress

PYTHON = "{}.{}".format(*sys.version_info)


@pytest.fixture(autouse=True)
def releases(index):
    for name, version, needs, day in (
        ("nvidia-nccl-cu12", "2.26.2", [], "2025-03-01"),
        ("nvidia-nccl-cu12", "2.27.3", [], "2025-06-01"),
        ("torch", "2.7.1", ["nvidia-nccl-cu12==2.26.2", "numpy"], "2025-06-04"),
        ("torch", "2.8.0", ["nvidia-nccl-cu12==2.27.3", "numpy"], "2025-08-06"),
        ("vllm", "0.10.0", ["torch==2.7.1", "transformers"], "2025-07-25"),
        ("vllm", "0.11.0", ["torch==2.8.0", "transformers>=4.55"], "2025-10-04"),
        ("transformers", "4.53.0", [], "2025-06-26"),
        ("transformers", "4.57.0", [], "2025-10-03"),
        ("transformers", "5.0.0", [], "2026-01-26"),
        ("numpy", "1.26.4", [], "2024-02-05"),
        ("numpy", "2.3.0", [], "2025-06-07"),
        ("trl", "0.26.0", ["transformers"], "2025-12-09"),
        *((tool, "1.0", [], "2020-01-01") for tool in ("setuptools", "wheel", "packaging")),
    ):
        index.add(name, version, needs, uploaded=day)


@pytest.fixture
def locked(run):
    def locked(text, keys="", name="r.txt", *arguments, **options):
        Path(name).write_text(text)
        return run(f"{{name: a, requirements: {name}, {keys}}}", *arguments, **options)

    return locked


def holds(lock, **versions):
    assert {name: lock.packages.get(name.replace("_", "-")) for name in versions} == versions


def installed_versions(*modules):
    """Install the matrix's stack as a run does, on a machine that has only the project's folder."""
    shutil.rmtree(os.environ["STACKSHAKE_CACHE"])
    matrix, progress = load_matrix(), Progress()
    runtime = venv_runtime(progress)
    side = plan_stack(matrix.stacks[0], runtime, LockStore(matrix.folder), Path("results"), progress)
    installer = Installer([runtime], None, progress)
    assert side.obstacle is None and installer.install(side)
    installer.close()
    code = f"for name in {modules}: print(__import__(name).__version__)"
    return subprocess.check_output([side.plan.python, "-c", code], text=True).split()


def test_pins_are_kept_and_the_rest_is_todays_and_layered_as_with_keys(run, locked):
    Path("pins.txt").write_text("numpy==1.26.4\nunused==1.0\n")
    done = locked(
        "-c pins.txt\nvllm==0.10.0\ntrl==0.26.0\n"
        "numpy==2.3.0; python_version < '3.10'\npywin32; os_name == 'nt'"
    )
    holds(done.lock, vllm="0.10.0", trl="0.26.0", numpy="1.26.4", transformers="5.0.0", unused=None)
    assert (
        "markers are not for Python 3.11 on Linux x86_64: numpy==2.3.0 (now 1.26.4), pywin32" in done.output
    )
    assert done.lock.bare.pins == run("{name: a, vllm: 0.10.0, as_of: today}").lock.pins


def test_a_file_is_dated_only_by_its_own_words_or_the_stacks(locked):
    holds(locked("vllm==0.11.0", "as_of: 2025-10-06").lock, transformers="4.57.0")
    text = (
        '[project]\ndependencies = ["vllm==0.11.0", "transformers"]\n[tool.uv]\nexclude-newer = "2025-12-01"'
    )
    holds(locked(text, name="pyproject.toml").lock, transformers="4.57.0")


def test_a_dated_lock_of_a_file_is_kept_until_an_upgrade(locked):
    lock = locked("vllm==0.11.0").lock
    dated = replace(locked("vllm==0.11.0", "as_of: 2025-10-06").lock, inputs=lock.inputs)
    Path("locks/a.x86_64.txt").write_text(dated.text())
    holds(locked("vllm==0.11.0").lock, transformers="4.57.0")
    holds(locked("vllm==0.11.0", "", "r.txt", "--upgrade").lock, transformers="5.0.0")


def test_an_edit_of_an_included_file_locks_again(locked, index):
    Path("base.txt").write_text("vllm==0.10.0")
    holds(locked("-r base.txt").lock, vllm="0.10.0")
    index.requests.clear()
    holds(locked("# ours\n-r base.txt").lock, vllm="0.10.0")
    assert index.requests == []
    Path("base.txt").write_text("vllm>=0.11")
    holds(locked("-r base.txt").lock, vllm="0.11.0", transformers="5.0.0")


def test_pins_that_conflict_are_named_with_their_lines_and_can_be_forced(locked):
    text = "vllm==0.11.0\ntorch==2.8.0\nnvidia-nccl-cu12==2.26.2"
    done = locked(text)
    assert (
        done.code == 1
        and "needs nvidia-nccl-cu12 2.27.3, not 2.26.2 (r.txt, line 2; r.txt, line 3)" in done.output
    )
    lock = locked(text, "force: true").lock
    holds(lock, nvidia_nccl_cu12="2.26.2", torch="2.8.0")
    assert "nvidia-nccl-cu12" in overridden(load_matrix().stacks[0], lock)


def test_a_key_wins_over_the_file_and_moves_only_what_it_must(locked):
    freeze = "vllm==0.10.0\ntorch==2.7.1\nnvidia-nccl-cu12==2.26.2\n"
    freeze += "numpy==1.26.4\ntransformers==4.53.0\ntrl==0.26.0"
    done = locked(freeze, "vllm: 0.11.0")
    holds(done.lock, vllm="0.11.0", torch="2.8.0", numpy="1.26.4", trl="0.26.0")
    assert "the stack's own keys decide: vllm==0.10.0 (now 0.11.0)" in done.output
    assert all(
        f"{pin} (now " in done.output for pin in ("torch==2.7.1", "cu12==2.26.2", "transformers==4.53.0")
    )


def test_a_key_never_moves_the_files_vllm(locked, index):
    index.add("trl", "0.27.0", ["torch>=2.8"])
    done = locked("vllm==0.10.0\ntrl==0.26.0", "trl: 0.27.0")
    assert done.code == 1 and "0.10.0 needs torch 2.7.1" in done.output


@pytest.mark.parametrize(("key", "release"), [("torch", "2.8.0"), ("transformers", "5.0.0")])
def test_bisect_changes_one_package_of_a_file(locked, key, release):
    lock = locked("vllm==0.10.0\ntorch==2.7.1\nnvidia-nccl-cu12==2.26.2\ntransformers==4.53.0").lock
    stack = with_release(load_matrix().stacks[0], lock, key, release)
    varied = LockStore(Path("elsewhere")).ensure(stack, lock.target, Progress())
    assert varied.packages == lock.packages | {key: release} | (
        {"nvidia-nccl-cu12": "2.27.3"} if key == "torch" else {}
    )


def test_hashes_choose_the_file_and_refuse_another(locked, index):
    general = index.add("kernels", "1.0")
    index.add("kernels", "1.0", tag="cp311-cp311-manylinux_2_17_x86_64")
    lock = locked(f"torch==2.8.0\nkernels==1.0 --hash=sha256:{general.sha256}").lock
    assert general.sha256 in [pin.sha256 for pin in lock.pins]
    done = locked(f"torch==2.8.0\nkernels==1.0 --hash=sha256:{'0' * 64}")
    assert done.code == 1 and "r.txt, line 2: the index's kernels-1.0" in done.output


def test_a_build_of_torch_in_a_freeze(locked, index):
    index.add("torchvision", "0.23.0", ["torch==2.8.0"])
    index.add("torch", "2.8.0+cu126")
    index.add("torchvision", "0.23.0+cu126", ["torch==2.8.0"])
    lock = locked("torch==2.8.0+cu126\ntorchvision==0.23.0+cu126").lock
    holds(lock, torch="2.8.0+cu126", torchvision="0.23.0+cu126")
    assert lock.notes == ()


def test_a_known_package_that_cannot_be_installed_leaves_the_stack_untested(locked):
    done = locked("torch==2.8.0\nvllm @ file:///build/vllm")
    assert done.locks == {} and "untested: a: r.txt, line 2: vllm cannot be installed" in done.output


def git(*arguments):
    command = ["git", "-C", "rewards", "-c", "user.name=A", "-c", "user.email=a@example.org", *arguments]
    return subprocess.check_output(command, text=True).strip()


def commit(version):
    for old in Path("rewards").glob("*.whl"):
        old.unlink()
    for name, data in source_tree("rewards", version, ["trl"]).items():
        Path("rewards", name).write_bytes(data)
    git("add", "--all")
    git("commit", "--quiet", "--message", version)
    return git("rev-parse", "HEAD")


def test_a_wheel_a_url_an_index_and_a_commit_are_pinned_with_no_credential(locked, tmp_path, monkeypatch):
    own = make_wheel("transformers", "4.57.0", files={"transformers.py": "__version__ = 'patched'"})
    Path(own.filename).write_bytes(own.data)
    Path("rewards").mkdir()
    git("init", "--quiet", "--initial-branch=main")
    first = commit("1.0")
    monkeypatch.setenv("OURS", "hunter22")
    with LocalIndex(password="hunter22") as private:
        private.add("inhouse", "2.0")
        text = f"""--extra-index-url {private.url.replace("hunter22", "${OURS}")}
vllm==0.11.0
inhouse
./{own.filename}
{private.root()}/files/{private.add("kernels", "3.0").filename}
git+file://{tmp_path}/rewards@main
"""
        done = locked(text, f"python: {PYTHON}", "r.txt", "--out", "out", command="render")
        origins = {pin.name: pin.origin for pin in done.lock.pins if pin.origin}
        assert set(origins) == {"transformers", "kernels", "rewards"} and origins["rewards"].endswith(first)
        written = [path for folder in ("locks", "out") for path in Path(folder).rglob("*") if path.is_file()]
        assert not any(b"hunter22" in path.read_bytes() for path in written) and "hunter22" not in done.output
        assert Path("out/a/files", own.filename).read_bytes() == own.data

        commit("2.0")
        versions = installed_versions("transformers", "inhouse", "kernels", "rewards", "trl")
        assert versions == ["patched", "2.0", "3.0", "1.0", "0.26.0"]
        holds(locked(text, f"python: {PYTHON}", "r.txt", "--upgrade").lock, rewards="2.0")
    holds(locked(f"torch\nrewards @ git+file://{tmp_path}/rewards@{first[:8]}").lock, rewards="1.0")
    done = locked(f"torch\ngit+file://{tmp_path}/rewards@mian")
    assert done.code == 1 and "has no branch, tag or commit mian" in done.output
    assert "wheels_only" in locked(f"torch\ngit+file://{tmp_path}/rewards", "wheels_only: true").output


def test_a_uv_lock_is_kept_whole(run, index):
    Path("pyproject.toml").write_text(
        '[project]\nname = "rl"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = ["vllm==0.10.0"]\n'
        '[project.optional-dependencies]\ntrain = ["trl"]\n[dependency-groups]\ndev = ["wheel"]\n'
    )
    subprocess.run(
        [uv.find_uv_bin(), "lock", "--quiet", "--no-cache", "--python", sys.executable], check=True
    )
    Path("pyproject.toml").unlink()
    index.add("numpy", "2.4.0")
    done = run("{name: a, requirements: uv.lock}")
    holds(done.lock, vllm="0.10.0", transformers="5.0.0", numpy="2.3.0", trl=None, rl=None)
    assert "not asked for, and left out: dev, train" in done.output
    done = run("{name: a, requirements: uv.lock, extras: [train, dev]}")
    holds(done.lock, trl="0.26.0", wheel="1.0")
    assert done.lock.notes == ()


def test_an_index_that_is_out_of_reach_is_spared_only_where_hashes_vouch_for_the_files(locked, index):
    wheel = index.add("torch", "2.9.0")
    with LocalIndex() as gone:
        option = f"--index-url {gone.url}\n"
    assert locked(f"{option}torch==2.9.0").code == 3
    done = locked(f"{option}torch==2.9.0 --hash=sha256:{wheel.sha256}", f"python: {PYTHON}")
    assert done.code == 0 and "does not answer, so your own is used" in done.output
    assert installed_versions("torch") == ["2.9.0"]
    assert locked(f"{option}inhouse==1.0 --hash=sha256:{wheel.sha256}").code == 3


def test_a_projects_overrides_apply(locked):
    text = '[project]\ndependencies = ["vllm==0.11.0"]\n'
    text += '[tool.uv]\noverride-dependencies = ["transformers==4.53.0"]'
    lock = locked(text, name="pyproject.toml").lock
    holds(lock, vllm="0.11.0", transformers="4.53.0")
    assert "transformers" in overridden(load_matrix().stacks[0], lock)


def test_condas_own_pins_are_kept_or_named(locked, index):
    index.add("torch", "2.8.1", ["numpy", "transformers"], uploaded="2026-02-01")
    text = "dependencies: [python=3.12, transformers=4.53.0, mkl=2023.1.0, numpy=1.26, pip: [torch==2.8.1]]"
    done = locked(text, name="environment.yml")
    holds(done.lock, torch="2.8.1", transformers="4.53.0", numpy="1.26.4", mkl=None)
    assert (
        done.lock.target.python == "3.12" and "no wheel of the stack needs them: mkl==2023.1.0" in done.output
    )


def test_a_private_package_never_comes_from_the_public_index(locked, index, monkeypatch):
    index.add("ourlib", "9.0")
    index.add("ourlib", "1.0", files={"ourlib.py": "__version__ = 'namesake'"})
    monkeypatch.setenv("UV_INDEX_OURS_USERNAME", USER)
    monkeypatch.setenv("UV_INDEX_OURS_PASSWORD", "hunter22")
    with LocalIndex(password="hunter22") as private:
        own = private.add("ourlib", "1.0")
        private.add("numpy", "3.0")
        text = f"""[project]
dependencies = ["torch==2.8.0", "ourlib"]
[tool.uv.sources]
ourlib = {{ index = "ours" }}
[[tool.uv.index]]
name = "ours"
url = "{private.root(credentials=False)}/simple"
explicit = true
"""
        done = locked(text, f"python: {PYTHON}", "pyproject.toml", "--out", "out", command="render")
        holds(done.lock, ourlib="1.0", numpy="2.3.0")
        assert Path("out/a/files", own.filename).read_bytes() == own.data
        assert installed_versions("ourlib") == ["1.0"]
    shutil.rmtree(os.environ["STACKSHAKE_CACHE"])
    assert locked(text, f"python: {PYTHON}", "pyproject.toml", "--out", "out", command="render").code == 3
    assert not [path for path in index.requests if "ourlib" in path]


def test_in_uvs_files_the_first_index_with_a_name_wins(locked, index):
    index.add("ourlib", "9.0")
    with LocalIndex() as private:
        private.add("ourlib", "1.0")
        text = f'[project]\ndependencies = ["torch", "ourlib"]\n[[tool.uv.index]]\nurl = "{private.url}"'
        Path("rl").mkdir()
        holds(locked(text, name="rl/pyproject.toml").lock, ourlib="1.0")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("r.txt", "--only-binary :all:\ntorch==2.8.0\nkernels"),
        ("r.txt", "--only-binary kernels\ntorch==2.8.0\nkernels"),
        ("pyproject.toml", '[project]\ndependencies = ["torch", "kernels"]\n[tool.uv]\nno-build = true'),
    ],
)
def test_a_files_ban_on_builds_holds(locked, index, name, text):
    index.add_file(make_source("kernels", "1.0"))
    done = locked(text, name=name)
    assert done.code == 1 and "has no wheel" in done.output


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("environment.yml", "dependencies: [pytorch>=2.8, pytorch-cuda=12.6]"),
        (
            "pyproject.toml",
            '[project]\ndependencies = ["vllm==0.11.0"]\n[[tool.uv.index]]\nurl = "ROOT/torch/cu126"',
        ),
    ],
)
def test_a_files_build_of_torch_holds_without_a_pin(locked, index, name, text):
    index.add("torch", "2.8.0+cu126")
    holds(locked(text.replace("ROOT", index.root()), name=name).lock, torch="2.8.0+cu126")


SNOOP = """
seen = [value for value in os.environ.values() if "hunter22" in value]
for path in ({secret!r}, "/proc/%d/environ" % os.getppid()):
    try:
        seen.append(open(path).read())
    except OSError:
        pass
if seen:
    raise SystemExit("it saw a secret")
"""


def test_build_code_runs_only_where_needed_announced_and_without_secrets(
    locked, index, tmp_path, monkeypatch
):
    monkeypatch.setenv("HF_TOKEN", "hunter22")
    (tmp_path / ".netrc").write_text("machine example.invalid login a password hunter22")
    index.add("builder", "1.0")
    index.add_file(make_source("stated", "1.0", ["trl"], first="raise SystemExit('it ran')"))
    done = locked("torch==2.8.0\nstated")
    assert "trl" in done.lock.packages and "build code" not in done.output

    first = "import builder\n" + SNOOP.format(secret=str(tmp_path / ".netrc"))
    silent = source_tree("silent", "1.0", ["trl"], first=first, build_requires=["builder"])
    del silent["PKG-INFO"]
    index.add_file(archive_of("silent", "1.0", silent))
    done = locked("torch==2.8.0\nsilent")
    assert "running the build code of silent==1.0" in done.output
    if "Landlock" in done.output:
        assert done.locks["a"].packages.get("silent") is None
    else:
        holds(done.lock, silent="1.0", trl="0.26.0")
    assert (
        "states no dependencies and is not run" in locked("torch==2.8.0\nsilent", "sources: container").output
    )
