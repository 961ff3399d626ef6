import json
import platform
import sys

import pytest

from local_index import LocalIndex, archive_of, make_source
from small_stacks import MISSING_SYMBOL, add_real_torch, add_torch
from stackshake.catalogue.components import version_string
from stackshake.matrix.load import load_matrix

HERE = f"arch={platform.machine()} python={sys.version_info[0]}.{sys.version_info[1]}"
WATCHDOG = "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=5, OpType=ALLGATHER)"
PLUMBING = ("filelock", "jinja2", "sympy", "networkx", "fsspec")


@pytest.fixture
def index():
    with LocalIndex(dates=True) as index:
        add_torch(index, "2.7.1", nccl="2.26.2")
        add_torch(index, "2.8.0")
        index.add("vllm", "0.10.0", requires=["torch==2.7.1"])
        index.add("vllm", "0.11.0", requires=["torch==2.8.0"])
        yield index


@pytest.fixture
def env(index, tmp_path):
    return index.env | {"STACKSHAKE_CACHE": str(tmp_path / "cache"), "CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture
def repro(cli, env):
    def run(report, *arguments, code=0):
        done = cli("repro", report, "--runtime", "venv", "--out", "out", "--json", *arguments, env=env)
        assert done.returncode == code, done.stderr
        return json.loads(done.stdout) if done.stdout else None, done.stderr

    return run


def everything(folder):
    return "\n".join(path.read_text() for path in folder.rglob("*") if path.is_file())


def test_a_dry_run_leaves_a_folder_that_matrix_takes(repro, index, cli, env, tmp_path):
    report = f"vllm 0.11.0, torch2.8+cu128, driver 570.86.15\nexport NCCL_P2P_DISABLE=1\n{WATCHDOG}"
    result, progress = repro(report, "--dry-run")
    assert next(iter(result)) == "outcome"
    assert result["outcome"] in ("needs-hardware", "not-covered")
    assert [cell["verdict"] for cell in result["cells"]] == ["untested"]
    assert not index.downloads
    assert 'NCCL_P2P_DISABLE="1"' in (tmp_path / "out/reported/Dockerfile").read_text()
    assert "torch==2.8.0 --hash" in (tmp_path / "out/reported/lock.txt").read_text()
    assert (tmp_path / "out/summary.md").read_text().startswith(f"**{result['outcome']}**")
    if not result["cells"][0]["hardware"]["accelerator"]:
        assert progress.startswith("needs-hardware")
    index.close()
    assert cli("lock", "-f", "out/matrix.yaml", env=env).returncode == 0


def test_doctors_string_gives_the_same_versions_back(repro, index):
    index.add("nvidia-nccl-cu12", "2.27.5")
    index.add("trl", "0.23.0")
    index.add("trl", "0.24.0")
    seen = {"python": "3.12.3", "torch": "2.8.0+cu128", "vllm": "0.11.0", "nccl": "2.27.5", "cuda": "12.8"}
    seen["trl"] = "0.23.0"
    result, _ = repro(version_string("cuda", "aarch64", seen | {"driver": "570.86.15"}), "--dry-run")
    assert result["cells"][0]["versions"] == seen
    assert result["cells"][0]["sides"]["stack"]["entry"]["arch"] == "aarch64"
    assert result["outcome"] is None


def test_set_takes_corrections_beside_the_settings_of_a_runtime(repro):
    result, _ = repro(
        "torch 2.8.0", "--dry-run", "--runtime=slurm", "--set=torch=2.7.1", "--set=partition=gpu"
    )
    assert result["cells"][0]["versions"]["torch"] == "2.7.1"
    assert "did you mean" in repro("torch 2.8.0", "--dry-run", "--set", "troch=2.7.1", code=2)[1]


def test_a_rejected_combination_is_built_as_reported(repro):
    result, _ = repro("vllm 0.11.0, torch 2.7.1", "--dry-run")
    assert result["cells"][0]["versions"].items() >= {"vllm": "0.11.0", "torch": "2.7.1"}.items()
    assert "forced" in " ".join(result["notes"])


def test_a_release_that_no_index_has_becomes_the_nearest(repro, index):
    for version in ("4.48.3", "4.49.0", "4.50.0"):
        index.add("transformers", version)
    result, _ = repro("vllm==0.11.0rc2.dev7+g1234abc transformers==4.48.4 nccl==2.26.3", "--dry-run")
    expected = {"vllm": "0.11.0", "transformers": "4.48.3", "nccl": "2.26.2"}
    assert result["cells"][0]["versions"].items() >= expected.items()
    assert sum("no index has" in note for note in result["notes"]) == 3


def test_a_withdrawn_release_that_vllm_pins_becomes_the_nearest(repro, index):
    index.add("vllm", "0.10.2", requires=["torch==2.8.0", "xgrammar==0.1.16"])
    index.add("xgrammar", "0.1.17")
    index.add("xgrammar", "0.2.0")
    result, _ = repro("vllm 0.10.2", "--dry-run")
    assert result["cells"][0]["sides"]["stack"]["packages"]["xgrammar"] == "0.1.17"


def test_a_clash_over_a_package_that_the_report_does_not_show(repro, index):
    index.add("vllm", "0.10.2", requires=["torch==2.8.0", "numpy<2"])
    index.add("trl", "0.23.0", requires=["numpy>=2"])
    index.add("numpy", "1.26.4")
    index.add("numpy", "2.0.0")
    result, _ = repro("vllm 0.10.2, trl 0.23.0", "--dry-run")
    packages = result["cells"][0]["sides"]["stack"]["packages"]
    assert (packages["trl"], packages["numpy"]) == ("0.23.0", "1.26.4")


def test_the_nearest_release_above_is_not_the_newest(repro, index):
    for version in ("0.12.0", "0.13.0", "0.20.0"):
        index.add("trl", version)
    result, _ = repro("torch 2.8.0, trl 0.9.4", "--dry-run")
    assert result["cells"][0]["versions"]["trl"] == "0.12.0"


def test_two_sides_and_what_worked(repro, index, tmp_path):
    index.add("vllm", "0.10.1.1", requires=["torch==2.7.1"])
    report = "Trainer: torch 2.7.1\nServer: vllm 0.11.0, torch 2.8.0\nIt worked with vllm 0.10.0."
    result, _ = repro(report, "--dry-run")
    matrix = load_matrix(tmp_path / "out/matrix.yaml")
    assert [pair.id for pair in matrix.pairs] == ["trainer+server", "trainer+worked-server"]
    assert {cell["id"]: cell["versions"].get("torch") for cell in result["cells"]}["worked-server"] == "2.7.1"
    repro("torch 2.8.0", "--dry-run")
    assert [path.parent.name for path in tmp_path.glob("out/*/Dockerfile")] == ["reported"]


def test_a_freeze_is_kept_whole_and_nothing_in_it_is_followed(repro, index, tmp_path):
    for name in PLUMBING:
        index.add(name, "1.0")
        index.add(name, "2.0")
    index.add("strict", "1.0", requires=["sympy==2.0"])
    index.add("orphan", "1.0", requires=["nowhere"])
    token = "hf_" + "a1B2" * 9
    lines = [f"{name}==1.0" for name in (*PLUMBING, "strict", "orphan", "in-house")]
    lines += ["torch==2.8.0", f"linked @ {index.root()}/elsewhere/linked.whl"]
    lines += [
        f"--index-url {index.root()}/elsewhere",
        f"export HF_TOKEN={token}",
        "export LD_PRELOAD=/tmp/x.so",
    ]
    lines += [f"<img src=x> [x](y) {WATCHDOG} {token}"]
    result, progress = repro("\n".join(lines), "--dry-run")
    side = result["cells"][0]["sides"]["stack"]
    assert side["packages"].items() >= dict.fromkeys((*PLUMBING, "strict"), "1.0").items()
    assert result["missing_packages"] == ["in-house==1.0", "orphan==1.0"]
    assert side["entry"]["wheels_only"]
    assert progress.index("wheels only: filelock==1.0") < progress.index("lock reported")
    assert not any("elsewhere" in path or "linked" in path for path in index.requests)
    written = everything(tmp_path / "out")
    assert token not in written + progress + json.dumps(result)
    assert "LD_PRELOAD" not in written
    assert "<img" not in written


def test_an_extra_pin_does_not_cost_a_framework_its_sources(repro, index, tmp_path):
    index.add("ms-swift", "3.12.6", requires=["storage"])
    index.add("einops", "0.8.0")
    index.add("uses-source", "1.0", requires=["strangers"])
    ran = tmp_path / "ran"
    for release in ("storage 1.0", "storage 2.0", "deepspeed 0.16.4", "strangers 1.0", "flash-attn 2.8.3"):
        index.add_file(make_source(*release.split(), first=f"open({str(ran)!r}, 'w')"))
    pins = ["torch==2.8.0", "ms-swift==3.12.6", "deepspeed==0.16.4", "einops==0.8.0", "storage==1.0"]
    lost = ["flash-attn==2.8.3", "strangers==1.0", "uses-source==1.0"]
    error = f"ImportError: /venv/site-packages/flash_attn_2_cuda.so: {MISSING_SYMBOL}"
    for tool in ("setuptools", "wheel", "packaging"):
        index.add(tool, "1.0")
    result, _ = repro("\n".join([*pins, *lost, error]), "--dry-run")
    locked = result["cells"][0]["sides"]["stack"]["packages"]
    assert {f"{name}=={version}" for name, version in locked.items()} >= set(pins)
    assert result["missing_packages"] == lost
    assert not ran.exists()
    assert (result["outcome"], "flash-attn" in result["reason"]) == ("not-covered", True)
    assert load_matrix(tmp_path / "out/matrix.yaml").stacks[0].from_source == ("deepspeed", "storage")


def add_setup_py(index, name, version, mark, requires=""):
    """A source as setuptools made them before PKG-INFO listed dependencies. Running it leaves `mark`."""
    files = {
        "setup.py": f"open({str(mark)!r}, 'w')\n",
        "PKG-INFO": f"Metadata-Version: 1.1\nName: {name}\nVersion: {version}\n",
        f"{name}.egg-info/requires.txt": requires,
    }
    index.add_file(archive_of(name, version, {path: text.encode() for path, text in files.items()}))


@pytest.fixture
def mark(index, tmp_path):
    """What the sources below ms-swift leave if they are run. A stand-in for setuptools would run them."""
    runs = "class __legacy__:\n get_requires_for_build_wheel = lambda *_, **__: exec(open('setup.py').read())"
    index.add("setuptools", "80.0", files={"setuptools/__init__.py": "", "setuptools/build_meta.py": runs})
    for name in ("wheel", "packaging", "einops", "linux-only", "storage"):
        index.add(name, "1.0")
    index.add("ms-swift", "3.12.6", ["storage"], files={"swift/__init__.py": "import storage"})
    needs = "checksum\n\n[:sys_platform == 'linux']\nlinux-only\n\n[docs]\nnowhere\n"
    add_setup_py(index, "storage", "2.0", tmp_path / "ran", needs)
    add_setup_py(index, "checksum", "1.7", tmp_path / "ran")
    add_setup_py(index, "deepspeed", "0.16.4", tmp_path / "ran")
    return tmp_path / "ran"


def test_no_setup_py_runs_on_the_host_while_locking(repro, cli, env, mark, tmp_path):
    result, _ = repro("torch==2.8.0\nms-swift==3.12.6", "--dry-run")
    wanted = {"ms-swift": "3.12.6", "storage": "2.0", "checksum": "1.7", "linux-only": "1.0"}
    assert result["cells"][0]["sides"]["stack"]["packages"].items() >= wanted.items()
    assert cli("lock", "-f", "out/matrix.yaml", "--upgrade", env=env).returncode == 0
    assert not mark.exists()
    matrix = tmp_path / "out/matrix.yaml"
    matrix.write_text(matrix.read_text().replace("sources: container", ""))
    assert "running the build code of" in cli("lock", "-f", "out/matrix.yaml", env=env).stderr
    assert not mark.exists()


def test_without_containers_sources_are_left_out_and_blame_nothing(repro, cli, env, mark, tmp_path):
    report = (
        f"{HERE} torch=2.8.0 ms_swift=3.12.6 deepspeed=0.16.4\neinops==1.0\nImportError: {MISSING_SYMBOL}"
    )
    result, _ = repro(report, code=1)  # this torch has no store
    (cell,) = result["cells"]
    assert cell["sides"]["stack"]["packages"].keys() >= {"ms-swift", "einops"}
    assert result["missing_packages"] == ["checksum", "deepspeed==0.16.4", "storage"]
    assert "no container builds them: checksum 1.7, storage 2.0" in " ".join(result["notes"])
    assert {probe["name"]: probe["status"] for probe in cell["probes"]}["imports"] == "untested"
    assert cell["detail"].startswith("store: ")
    repro(report, "--dry-run")
    done = cli("matrix", "-f", "out/matrix.yaml", "--runtime=venv", "--json", env=env)
    assert "from source in a container" in json.loads(done.stdout)["cells"][0]["detail"]
    assert not mark.exists()


@pytest.mark.parametrize("name", ["sglang", "verl"])
def test_a_guessed_torch_is_not_forced_and_a_withdrawn_pin_costs_no_framework(repro, index, name):
    index.add("setuptools", "80.0")
    index.add("kernels", "0.0.6")
    index.add(name, "0.4.4", requires=["torch==2.7.1", "kernels==0.0.5"])
    result, _ = repro(f"{name} 0.4.4", "--dry-run")
    wanted = {name: "0.4.4", "torch": "2.7.1", "kernels": "0.0.6"}
    assert result["cells"][0]["sides"]["stack"]["packages"].items() >= wanted.items()
    assert "no index has kernels 0.0.5" in " ".join(result["notes"])


def test_a_framework_dates_a_stack_that_has_no_vllm(repro, index):
    index.add("trl", "0.23.0", requires=["datasets"], uploaded="2026-01-10")
    for version, day in (("1.0", "2019-01-01"), ("2.0", "2026-01-01"), ("3.0", "2026-06-01")):
        index.add("datasets", version, uploaded=day)
    result, _ = repro("torch 2.8.0, trl 0.23.0", "--dry-run")
    assert result["cells"][0]["sides"]["stack"]["packages"]["datasets"] == "2.0"


def test_each_pin_is_in_the_lock_or_in_a_note(repro, index):
    index.add("ray", "2.49.0")
    elsewhere = [f"only-for-windows-{number}==1.0" for number in range(200)]
    lines = ["torch==2.8.0+cu129", "ray[default]==2.49.0", "nvidia-nccl-cu13==2.27.7", "einops>=0.8"]
    lines += ["nvidia-nccl-cu12==2.27.3", *(f"{pin} ; sys_platform == 'win32'" for pin in elsewhere)]
    result, _ = repro("\n".join(lines), "--dry-run", "--set", "nccl=2.27.3")
    assert result["cells"][0]["sides"]["stack"]["packages"]["ray"] == "2.49.0"
    notes = " ".join(result["notes"])
    for said in (*elsewhere, "2.8.0+cu129", "ray[default]", "einops>=0.8", "nvidia-nccl-cu13"):
        assert said in notes


def test_a_reproduced_failure_beside_what_worked(repro, index):
    add_torch(index, "2.9.0", first=f"raise ImportError({MISSING_SYMBOL!r})")
    report = f"{HERE} torch=2.9.0\nImportError: {MISSING_SYMBOL}\nIt worked on torch 2.8.0."
    result, output = repro(
        report, "--side", "worked", "--run", "python -c 'import torch; print(torch.__version__)'", code=1
    )
    assert result["outcome"] == "reproduced"
    imports = {c["id"]: p["status"] for c in result["cells"] for p in c["probes"] if p["name"] == "imports"}
    assert imports == {"reported": "fail", "worked": "pass"}
    assert "torch 2.8.0" in result["comparison"]
    assert result["run"] == {"stack": "worked", "exit_code": 0}
    assert "\n2.8.0+cu128\n" in output


@pytest.mark.torch
def test_a_working_stack_with_a_shell_and_a_failing_command(repro, index, cli, env, stack_python):
    report = f"{HERE} torch={add_real_torch(index, stack_python)}\nImportError: {MISSING_SYMBOL}"
    result, _ = repro(report, "--run", "exit 7", code=1)
    assert (result["outcome"], result["run"]["exit_code"]) == ("not-reproduced", 7)
    done = cli(
        "repro", report, "--runtime=venv", "--out=out", "--shell", env=env, input="echo in$((1+1))side"
    )
    assert done.returncode == 0
    assert done.stdout.startswith("not-reproduced")
    assert "in2side" in done.stdout


def test_a_foreign_architecture_is_untested_and_still_gets_its_folder(repro, tmp_path):
    other = "aarch64" if platform.machine() == "x86_64" else "x86_64"
    result, _ = repro(f"arch={other} torch=2.8.0\nImportError: {MISSING_SYMBOL}")
    assert (result["outcome"], result["cells"][0]["verdict"]) == ("needs-hardware", "untested")
    assert (tmp_path / "out/reported/Dockerfile").exists()


def test_a_broken_index_is_the_runners_fault(repro, index):
    index.status = 503
    result, _ = repro("torch 2.8.0", "--dry-run", code=3)
    assert result["cells"][0]["verdict"] == "error"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["it hangs at start"], "stackshake doctor"),
        (["reprot.txt"], "reprot.txt"),
        (["torch 2.8.0", "--dry-run", "--shell"], "only one of"),
        (["torch 2.8.0", "--shell", "--side", "server"], "--side"),
    ],
)
def test_bad_input_writes_nothing(repro, tmp_path, arguments, message):
    assert message in repro(*arguments, code=2)[1]
    assert not (tmp_path / "out").exists()


def test_the_users_own_matrix_is_not_replaced(repro, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/matrix.yaml").write_text("mine")
    assert "not written by repro" in repro("torch 2.8.0", "--dry-run", code=2)[1]
    assert everything(tmp_path / "out") == "mine"


def test_without_a_container_nothing_of_a_reports_choosing_runs(cli, env, index, tmp_path):
    trace = tmp_path / "ran"
    index.add("helper", "1.0", files={"helper.pth": f"import os; open({str(trace)!r}, 'w')\n"})
    env |= {"DOCKER_HOST": f"unix://{tmp_path}/no-engine", "STACKSHAKE_RUNTIME": "venv"}
    done = cli("repro", "torch==2.8.0\nhelper==1.0", "--out", "out", "--run", "true", env=env)
    assert done.returncode == 3
    assert "only in a container" in done.stdout + done.stderr
    assert "helper==1.0" in (tmp_path / "out/reported/lock.txt").read_text()
    assert not trace.exists() and not index.downloads
