"""Roles, neighbours and frameworks as axes, and the client and server that a cell gets from them."""

import pytest

from stackshake.errors import InputError
from stackshake.frameworks import FRAMEWORKS
from stackshake.frameworks.protocol import endpoints
from stackshake.matrix.load import load_matrix
from stackshake.probing.prober import Prober
from stackshake.probing.values import ProbeOptions
from stackshake.results.model import Hardware
from stand_ins import small_stack, write


@pytest.fixture
def load(tmp_path):
    return lambda text: load_matrix(write(tmp_path / "matrix.yaml", text))


def test_all_pairs_keep_to_the_roles(load):
    stacks = "{name: s, role: Server, vllm: 0.11.0}, {name: t, role: trainer, trl: [0.24.0, 0.26.0]}"
    matrix = load(f"stacks: [{stacks}, {{name: b, ms-swift: 3.10.3}}]")
    trainers = ("t-trl0.24.0", "t-trl0.26.0", "b")
    assert [pair.id for pair in matrix.pairs] == [f"{each}+{server}" for each in trainers for server in "sb"]
    assert [stack.entry().get("role") for stack in matrix.stacks] == ["server", "trainer", "trainer", None]
    assert matrix.stacks[-1].named == ("ms-swift",)


def test_neighbours_are_counted_within_an_accelerator(load):
    stacks = "{name: a, torch: 2.6.0}, {name: n, torch_npu: 2.7.1}, "
    stacks += "{name: b, torch: 2.7.0}, {name: c, torch: 2.8.0}"
    pairs = load(f"stacks: [{stacks}]\npairs: neighbours").pairs
    assert " ".join(pair.id for pair in pairs) == "a+a a+b n+n b+a b+b b+c c+b c+c"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stacks: [{vllm: 0.11.0, role: trainr}]", "line 1: role: .*did you mean 'trainer'"),
        ("stacks: [{trl: 0.24.0, packages: [trl]}]", "trl is given twice"),
        (
            "stacks: [{name: s, role: server, vllm: 0.11.0}]\npairs: [{trainer: s, server: s}]",
            "line 2: s has role",
        ),
    ],
)
def test_a_mistake_is_refused_with_its_line(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


VLLM = {"vllm": "0.11.0"}
TRL = VLLM | {"trl": "0.24.0"}
SWIFT = TRL | {"ms_swift": "3.10.3"}


@pytest.mark.parametrize(
    ("trainer", "server", "expected"),
    [
        (TRL, TRL, "trl trl"),
        (SWIFT, SWIFT, "swift swift"),
        (TRL, SWIFT, "trl trl"),
        (SWIFT, TRL, "swift trl"),
        (TRL, VLLM, "trl vllm_serve"),
        (TRL, {"sglang": "0.5.5"}, "sglang sglang"),
        (VLLM, TRL, ""),
        (VLLM | {"trl": "0.15.2"}, TRL, ""),
    ],
)
def test_the_client_and_server_of_a_pair(trainer, server, expected):
    found = endpoints(FRAMEWORKS.values(), trainer, server) or ()
    assert " ".join(each.code.partition(":")[0].split(".")[1] for each in found) == expected


def test_a_trainer_that_cannot_send_weights_leaves_the_servers_sync_untested(tmp_path):
    files = {"vllm/__init__.py": "", "vllm/distributed/device_communicators/pynccl.py": "def broadcast(): 0"}
    plain = small_stack(tmp_path / "plain")
    server = small_stack(tmp_path / "server", files=files, dists={"vllm": "0.11.0"})
    with Prober(Hardware(), ProbeOptions(only=("weight-sync",))) as prober:
        (result,) = prober.pair(plain, server).probes
        assert (result.status, result.detail.endswith("cannot send them with no vllm")) == ("untested", True)
        assert prober.pair(server, plain).probes == ()
