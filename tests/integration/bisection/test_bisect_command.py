import json
import sys

import pytest

from local_index import LocalIndex
from small_stacks import MISSING_SYMBOL, add_real_torch, add_torch

NEEDS_NEW_NCCL = f"""
from importlib.metadata import version
if int(version("nvidia-nccl-cu12").split(".")[1]) < 25:
    raise ImportError({MISSING_SYMBOL!r})
"""
PAIR_PROBE = """
KIND = "pair"
def run(rank):
    import protocol
    assert protocol.__version__ < "3", "the protocol changed"
"""


@pytest.fixture
def index():
    with LocalIndex(dates=True) as index:
        add_torch(index, "2.8.0", first=NEEDS_NEW_NCCL)
        for minor in range(20, 27):
            index.add("nvidia-nccl-cu12", f"2.{minor}.1", files={})
        yield index


@pytest.fixture
def bisect(cli, index, tmp_path):
    def run(*arguments, stacks="[{name: a, torch: 2.8.0}]", code=0):
        python = f"{sys.version_info[0]}.{sys.version_info[1]}"
        (tmp_path / "matrix.yaml").write_text(f"defaults: {{python: {python}}}\nstacks: {stacks}\n")
        env = index.env | {"STACKSHAKE_CACHE": str(tmp_path / "cache"), "CUDA_VISIBLE_DEVICES": ""}
        done = cli("bisect", *arguments, "--runtime", "venv", "--json", env=env)
        assert done.returncode == code, done.stderr
        return json.loads(done.stdout) if done.stdout else None, done.stderr

    return run


def test_the_oldest_nccl_that_torch_loads(bisect, tmp_path):
    result, _ = bisect("a", "nccl", "--good", "2.27.3", "--bad", "2.20", "--probe", "imports")
    found = result["bisect"]
    assert (found["good"], found["bad"], found["between"]) == ("2.25.1", "2.24.1", [])
    assert len(found["steps"]) == 5
    others = [
        dict(cell["sides"]["stack"]["packages"], **{"nvidia-nccl-cu12": ""}) for cell in result["cells"]
    ]
    assert all(each == others[0] for each in others)
    assert {path.name for path in tmp_path.iterdir()} <= {"cache", "matrix.yaml"}


@pytest.mark.torch
@pytest.mark.slow
def test_a_pair_turns_beside_a_release_that_cannot_be_built(bisect, index, stack_python, tmp_path):
    torch = add_real_torch(index, stack_python)
    index.add("protocol", "1.0")
    index.add("protocol", "2.0", requires=["torch<1"])
    index.add("protocol", "3.0")
    (tmp_path / "sync.py").write_text(PAIR_PROBE)
    stacks = f"[{{name: a, torch: {torch}, packages: [protocol==1.0]}}]\nprobes: [sync.py]"
    result, _ = bisect("a+a", "protocol", "--good=1.0", "--bad=3.0", "--side=server", stacks=stacks)
    found = result["bisect"]
    assert (found["good"], found["bad"], found["between"]) == ("1.0", "3.0", ["2.0"])
    assert {cell["trainer"] for cell in result["cells"]} == {"a"}


@pytest.mark.parametrize(
    ("good", "bad", "message"), [("2.20.1", "2.27.3", "does not fail"), ("2.21.1", "2.20.1", "fails too")]
)
def test_both_ends_are_verified(bisect, good, bad, message):
    result, said = bisect("a", "nccl", "--good", good, "--bad", bad, "--probe", "imports", code=2)
    assert message in said
    assert result["bisect"]["good"] is None


def test_a_runner_error_is_not_a_bad_release(bisect, index):
    index.file_status = 503
    result, _ = bisect("a", "nccl", "--good", "2.27.3", "--bad", "2.20.1", code=3)
    assert [cell["verdict"] for cell in result["cells"]] == ["error"]
    assert result["bisect"]["bad"] is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("b nccl --good 2.27.3 --bad 2.20.1", "no stack 'b'"),
        ("a nccl --good 2.27.3 --bad 2.1.1", "--bad 2.1.1"),
        ("a nccl --good 2.27 --bad 2.27.3", "the same release"),
        ("a python --good 3.10 --bad 3.11", "not a package"),
        ("a torch_npu --good 2.1.0 --bad 2.5.1", "ascend"),
    ],
)
def test_bad_input(bisect, arguments, message):
    assert message in bisect(*arguments.split(), code=2)[1]
