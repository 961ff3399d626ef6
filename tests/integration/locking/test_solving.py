import hashlib
import io
import tarfile

import pytest

from local_index import File
from stackshake.errors import Untestable
from stackshake.locking.store import LockStore, target_of
from stackshake.matrix.load import load_matrix
from stackshake.util.progress import Progress


@pytest.fixture(autouse=True)
def releases(index):
    """A small likeness of the real index: two torch and vLLM releases, and dependencies that move on."""
    for torch, vision, nccl, cuda, day in (
        ("2.7.1", "0.22.1", "2.26.2", "12.6.77", "2025-06-04"),
        ("2.8.0", "0.23.0", "2.27.3", "12.8.90", "2025-08-06"),
    ):
        on_x86 = [f"nvidia-nccl-cu12=={nccl}", f"nvidia-cuda-runtime-cu12=={cuda}"]
        index.add("torch", torch, [f"{pin}; platform_machine == 'x86_64'" for pin in on_x86], uploaded=day)
        index.add("torchvision", vision, [f"torch=={torch}"], uploaded=day)
        index.add("torchaudio", torch, [f"torch=={torch}"], uploaded=day)
        index.add("nvidia-nccl-cu12", nccl, uploaded=day)
        index.add("nvidia-cuda-runtime-cu12", cuda, uploaded=day)
    index.add("nvidia-nccl-cu12", "2.27.5", uploaded="2025-12-01")
    index.add("vllm", "0.10.0", ["torch==2.7.1", "transformers"], uploaded="2025-07-25")
    needs = ["torch==2.8.0", "torchvision==0.23.0", "transformers", "xformers"]
    index.add("vllm", "0.11.0", needs, uploaded="2025-10-04")
    index.add("xformers", "0.0.32", ["torch==2.8.0"], uploaded="2025-08-15")
    for version, day in (("4.53.0", "2025-06-26"), ("4.57.0", "2025-10-03"), ("5.0.0", "2026-01-26")):
        index.add("transformers", version, uploaded=day)


def holds(lock, **versions):
    found = {name: lock.packages.get(name.replace("_", "-")) for name in versions}
    assert found == versions


def test_a_stack_is_resolved_as_of_its_release(run):
    lock = run("{vllm: 0.11.0}").lock
    holds(lock, torch="2.8.0", nvidia_nccl_cu12="2.27.3", transformers="4.57.0")
    assert (lock.as_of, lock.notes) == ("2025-10-06T12:00:00Z", ())


@pytest.mark.parametrize(
    ("stack", "vllm", "transformers"),
    [
        ("vllm: 0.10.0, as_of: today", "0.10.0", "5.0.0"),
        ("vllm: 0.10.0, as_of: 2025-10-03", "0.10.0", "4.57.0"),
        ("vllm: latest, as_of: 2025-08-01", "0.10.0", "4.53.0"),
        ("vllm: 0.10", "0.10.0", "4.53.0"),
    ],
)
def test_dates(run, stack, vllm, transformers):
    holds(run(f"{{{stack}}}").lock, vllm=vllm, transformers=transformers)


@pytest.mark.parametrize(("triton", "setuptools"), [("3.2.0", "78.0"), ("3.3.0", None)])
def test_a_triton_that_needs_setuptools_without_saying_so_gets_it(run, index, triton, setuptools):
    index.add("vllm", "0.9.0", ["torch==2.7.1", f"triton=={triton}"], uploaded="2025-07-01")
    index.add("triton", triton, uploaded="2025-01-01")
    index.add("setuptools", "78.0", uploaded="2025-01-01")
    holds(run("{vllm: 0.9.0}").lock, setuptools=setuptools)


def test_latest_moves_only_with_upgrade(run, index):
    holds(run("{vllm: latest}").lock, vllm="0.11.0")
    index.add("vllm", "0.12.0", ["torch==2.8.0"], uploaded="2025-12-03")
    index.requests.clear()
    holds(run("{vllm: latest}").lock, vllm="0.11.0")
    assert index.requests == []
    holds(run("{vllm: latest}", "--upgrade").lock, vllm="0.12.0")


def test_a_lock_follows_its_stack_and_nothing_else(run, index, tmp_path):
    first = run("{name: a, vllm: 0.10.0, as_of: today}").lock
    path = tmp_path / "locks/a.x86_64.txt"
    path.write_text(earlier := path.read_text().replace(first.as_of, "2026-02-01T00:00:00Z"))
    run("{name: a, vllm: 0.10.0, as_of: today, env: {A: b}}", "--upgrade")
    assert path.read_text() == earlier
    holds(run("{name: a, vllm: 0.11.0}").lock, vllm="0.11.0")


@pytest.mark.parametrize(
    ("stack", "sentence"),
    [
        ("vllm: 0.11.0, torch: 2.7.1", "vllm 0.11.0 needs torch 2.8.0, not 2.7.1"),
        ("torch: 9.9.9", "no index has torch 9.9.9"),
        ("torch: 2.8.0, packages: [trll]", "no index has trll"),
        ("torch: 2.8.0, nccl: 2.99.1", "no index has nvidia-nccl-cu12 2.99.1"),
        ("torch: 2.9.0, python: 3.10", "torch 2.9.0 has no wheel for this Python"),
        ("torch: 2.9.0, python: 3.12, arch: aarch64", "torch 2.9.0 has no wheel for this platform"),
        ("vllm: 0.12.0, python: 3.9", "vllm 0.12.0 needs Python >=3.10"),
        ("vllm: 0.10.0, packages: [xformers==0.0.32]", "needs torch 2.8.0"),
        ("packages: [transformers]", "do not install torch"),
    ],
)
def test_a_conflict_is_one_sentence_and_the_others_go_on(run, index, stack, sentence):
    index.add("torch", "2.9.0", tag="cp312-cp312-manylinux_2_28_x86_64")
    index.add("vllm", "0.12.0", ["torch"], requires_python=">=3.10")
    done = run(f"{{name: bad, {stack}}}, {{name: good, torch: 2.8.0}}")
    (line,) = [line for line in done.output.splitlines() if line.startswith("unbuildable: bad: ")]
    assert sentence in line and len(line) < 120
    assert (done.code, list(done.locks)) == (1, ["good"])


def test_a_forced_torch_brings_its_own_companions(run):
    lock = run("{vllm: 0.11.0, torch: 2.7.1, force: true}").lock
    holds(lock, vllm="0.11.0", torch="2.7.1", torchvision="0.22.1", nvidia_nccl_cu12="2.26.2")


def test_a_forced_package_overrides_a_pin(run):
    stack = "vllm: 0.11.0, packages: [torchvision==0.22.1]"
    assert run(f"{{{stack}}}").code == 1
    holds(run(f"{{{stack}, torch: 2.8.0, force: true}}").lock, torch="2.8.0", torchvision="0.22.1")


def test_nccl_changes_nccl_alone(run):
    locks = run("{name: a, vllm: 0.11.0}, {name: b, vllm: 0.11.0, nccl: 2.27.5}").locks
    assert locks["b"].packages == locks["a"].packages | {"nvidia-nccl-cu12": "2.27.5"}


def test_a_newer_package_moves_only_what_it_must_and_only_to_its_own_time(run, index):
    index.add("trl", "0.26.0", ["transformers>=4.56", "datasets"], uploaded="2025-12-09")
    index.add("datasets", "3.0", uploaded="2025-01-01")
    index.add("datasets", "4.0", uploaded="2025-11-01")
    lock = run("{vllm: 0.10.0, packages: [trl==0.26.0]}").lock
    holds(lock, trl="0.26.0", transformers="4.57.0", datasets="3.0")


def test_a_newer_package_does_not_end_on_a_release_candidate(run, index):
    index.add("vllm", "0.10.1", ["torch==2.7.1", "hub", "models"], uploaded="2025-07-25")
    index.add("trl", "0.26.0", ["models>=4.56"], uploaded="2025-12-09")
    for version, day in (("0.30", "2025-04-01"), ("0.36", "2025-10-01"), ("1.2", "2025-12-01")):
        index.add("hub", version, uploaded=day)
    index.add("models", "4.51", ["hub<1"], uploaded="2025-04-01")
    index.add("models", "4.57", ["hub>=0.34,<1"], uploaded="2025-10-01")
    index.add("models", "5.0.0rc1", ["hub>=1"], uploaded="2025-12-01")
    holds(run("{vllm: 0.10.1, packages: [trl==0.26.0]}").lock, models="4.57", hub="0.36")


@pytest.mark.parametrize(("python", "arch"), [("3.10", "aarch64"), ("3.12", "x86_64")])
def test_a_lock_is_for_the_stacks_python_and_architecture(run, index, python, arch):
    needs = ["transformers; python_version < '3.11'", "nvidia-nccl-cu12; platform_machine == 'x86_64'"]
    wheels = {
        (minor, machine, glibc): index.add(
            "torch",
            "2.9.0",
            needs,
            tag=f"cp3{minor}-cp3{minor}-manylinux_2_{glibc}_{machine}",
            uploaded="2025-10-15",
        )
        for minor in ("10", "11", "12")
        for machine in ("x86_64", "aarch64")
        for glibc in (17, 28, 39)
    }
    lock = run(f"{{torch: 2.9.0, python: {python}, arch: {arch}}}").lock
    wheel = wheels[python[2:], arch, 28]
    assert [(pin.filename, pin.sha256, pin.size) for pin in lock.pins if pin.name == "torch"] == [
        (wheel.filename, hashlib.sha256(wheel.data).hexdigest(), len(wheel.data))
    ]
    assert set(lock.packages) == {"torch", "transformers" if arch == "aarch64" else "nvidia-nccl-cu12"}


@pytest.mark.parametrize(
    ("stack", "build"), [("2.8.0, cuda: 12.6", "cu126"), ("2.8.0+cu126", "cu126"), ("2.8.0+cpu", "cpu")]
)
def test_a_build_comes_from_the_torch_index_or_is_untested(run, index, stack, build):
    done = run(f"{{torch: {stack}}}")
    assert (done.code, done.locks) == (0, {})
    assert "untested: " in done.output and f"torch 2.8.0+{build} cannot be had" in done.output
    index.add("torch", "2.8.0+cu126", ["nvidia-cuda-runtime-cu12==12.6.77"])
    index.add("torch", "2.8.0+cpu")
    lock = run(f"{{torch: {stack}}}").lock
    holds(lock, torch=f"2.8.0+{build}", nvidia_nccl_cu12=None)
    assert lock.torch_build == build


def test_torchvision_is_of_the_same_build(run, index):
    index.add("torch", "2.8.0+cu126")
    index.add("torchvision", "0.23.0+cu126", ["torch==2.8.0"])
    lock = run("{vllm: 0.11.0, cuda: 12.6}").lock
    holds(lock, torch="2.8.0+cu126", torchvision="0.23.0+cu126", transformers="4.57.0")


def test_the_usual_build_needs_no_torch_index(run, index):
    holds(run("{torch: 2.8.0, cuda: 12.8}").lock, torch="2.8.0")
    assert not [path for path in index.requests if path.startswith("/torch/")]


@pytest.fixture
def ascend(index):
    for npu in ("2.7.1", "2.7.1.post1", "2.7.1.post4"):
        needs = [
            "torch==2.7.1+cpu; platform_machine == 'x86_64'",
            "torch==2.7.1; platform_machine != 'x86_64'",
        ]
        index.add("torch-npu", npu, needs, uploaded="2025-10-30")
    index.add("vllm-ascend", "0.11.0", ["torch==2.7.1", "torch-npu==2.7.1"], uploaded="2025-12-16")
    index.add("vllm-ascend", "0.10.0rc1", ["torch==2.7.1", "torch-npu==2.7.1.dev1"], uploaded="2025-11-01")
    index.add("vllm", "0.14.0", ["torch==2.8.0"], uploaded="2026-02-01")


@pytest.mark.parametrize("stack", ["vllm_ascend: 0.11.0", "vllm: 0.11.0", "vllm: latest"])
def test_an_ascend_recipe_applies_without_force(run, ascend, stack):
    lock = run(f"{{accelerator: npu, {stack}, arch: aarch64}}").lock
    holds(lock, vllm_ascend="0.11.0", vllm="0.11.0", torch="2.7.1", torch_npu="2.7.1")
    holds(lock, torchvision="0.22.1", xformers=None)
    assert (lock.cann, lock.substitute) == ("8.3.RC2", False)


@pytest.mark.parametrize("stack", ["vllm_ascend: 0.10.0rc1", "vllm: 0.10.0"])
def test_a_release_without_a_recipe_says_what_was_guessed(run, ascend, stack):
    done = run(f"{{accelerator: npu, {stack}, arch: aarch64}}")
    holds(done.lock, vllm_ascend="0.10.0rc1", vllm="0.10.0", torch_npu="2.7.1")
    assert "has no recipe; CANN 8.2.RC1" in done.output and "stands in for the dev build" in done.output


@pytest.mark.parametrize(
    ("stack", "npu", "cann"),
    [
        ("torch_npu: 2.7.1", "2.7.1", "8.3.RC1"),
        ("torch: 2.7.1, cann: 8.3.rc2", "2.7.1.post1", "8.3.RC2"),
        ("torch: latest", "2.7.1.post4", "9.0.0"),
    ],
)
def test_torch_npu_and_cann_follow_each_other(run, ascend, stack, npu, cann):
    lock = run(f"{{accelerator: npu, {stack}, arch: aarch64}}").lock
    holds(lock, torch="2.7.1", torch_npu=npu)
    assert lock.cann == cann


def test_a_recipe_does_not_hide_a_conflict(run, ascend):
    done = run("{vllm_ascend: 0.11.0, torch: 2.8.0}")
    assert done.code == 1 and "vllm-ascend 0.11.0 needs torch 2.7.1, not 2.8.0" in done.output


def test_a_cuda_torch_stands_in_for_cpu_but_never_on_an_npu(run, ascend, index):
    assert run("{torch_npu: 2.7.1}").lock.substitute
    matrix = load_matrix()
    store, (stack,) = LockStore(matrix.folder), matrix.stacks
    with pytest.raises(Untestable, match=r"2\.7\.1\+cpu"):
        store.ensure(stack, target_of(stack, "x86_64"), Progress(), on_npu=True)
    for name, version in (("torch", "2.7.1"), ("torchvision", "0.22.1"), ("torchaudio", "2.7.1")):
        index.add(name, f"{version}+cpu")
    lock = store.ensure(stack, target_of(stack, "x86_64"), Progress(), on_npu=True)
    assert (lock.packages["torch"], lock.substitute) == ("2.7.1+cpu", False)


def test_vllm_without_a_wheel_is_locked_as_source_without_being_run(run, ascend, index):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, data in {"requirements/common.txt": b"transformers # any\n", "setup.py": b"1/0"}.items():
            member = tarfile.TarInfo(f"vllm-0.10.5/{name}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    index.add_file(File("vllm", "0.10.5", "vllm-0.10.5.tar.gz", buffer.getvalue()))
    for tool in ("setuptools", "wheel", "packaging", "setuptools-scm", "jinja2"):
        index.add(tool, "1.0")
    stack = "vllm_ascend: 0.11.0, vllm: 0.10.5, arch: aarch64"
    assert run(f"{{{stack}, wheels_only: true}}").code == 1
    lock = run(f"{{{stack}}}").lock
    assert [pin.filename for pin in lock.pins if pin.is_source] == ["vllm-0.10.5.tar.gz"]
    holds(lock, transformers="4.57.0", setuptools="1.0")


def test_settings_that_would_change_a_stack_are_not_taken_over(run, tmp_path, monkeypatch):
    (tmp_path / "old.txt").write_text("transformers==4.53.0\n")
    (tmp_path / "uv.toml").write_text('override-dependencies = ["transformers==4.53.0"]\n')
    monkeypatch.delenv("UV_NO_CONFIG")
    for name in ("UV_OVERRIDE", "UV_CONSTRAINT", "PIP_CONSTRAINT"):
        monkeypatch.setenv(name, str(tmp_path / "old.txt"))
    monkeypatch.setenv("UV_RESOLUTION", "lowest")
    holds(run("{vllm: 0.11.0}").lock, transformers="4.57.0")
