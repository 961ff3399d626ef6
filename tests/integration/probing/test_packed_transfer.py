"""The packed weight transfer with each release's own packing code, over gloo and with no card's streams."""

import pytest

from integration.probing.test_signatures import source
from stackshake.probing.values import InstalledStack
from stackshake.runtimes.host import HostEnvironment
from stand_ins import own_prober

pytestmark = pytest.mark.torch

OLD, NEW, ASCEND = ("vllm", "0.24.0"), ("vllm", "0.35.0"), ("vllm-ascend", "0.23.0")
PROBE = """
    import sys, types
    import torch, torch.distributed as dist
    from inside import weights
    from inside.stand_ins import cuda

    def packing_code(path):
        rounding = dict(round_down=lambda n, m: n // m * m, round_up=lambda n, m: -(-n // m) * m)
        sys.modules["vllm.utils.math_utils"] = types.SimpleNamespace(**rounding)
        module = sys.modules["packing"] = types.ModuleType("packing")
        exec(open(path).read().replace("torch.npu", "torch.cuda").replace('"npu"', '"cuda"'), vars(module))
        return module

    def run(rank):
        rank.init_process_group()
        cuda.install()
        rank.load = lambda name: packing_code({paths}[rank.rank])
        def broadcast(tensor, src):
            dist.broadcast(tensor, src)
            tensor[-1:] += {damage}
        weights.PACKED_BUFFER *= {scale}
        communicator = types.SimpleNamespace(broadcast=broadcast, device=torch.device("cpu"))
        weights._packed_broadcast(rank, communicator)
"""


@pytest.mark.parametrize(
    ("trainer", "server", "change", "failure"),
    [
        (OLD, OLD, {}, None),
        (NEW, NEW, {}, None),
        (ASCEND, ASCEND, {}, None),
        (OLD, NEW, {}, "protocol-mismatch"),
        (NEW, OLD, {}, "protocol-mismatch"),
        (OLD, NEW, {"scale": 16}, "protocol-mismatch"),  # in one chunk, the padding alone differs
        (NEW, NEW, {"damage": 1}, "wrong-values"),
    ],
)
def test_only_equal_layouts_carry_the_weights(tmp_path, stack_python, trainer, server, change, failure):
    paths = [
        str(source(*each) / "distributed/weight_transfer/packed_tensor.py") for each in (trainer, server)
    ]
    probe = PROBE.format(paths=paths, **{"damage": 0, "scale": 1, **change})
    with own_prober(tmp_path, probe) as prober:
        (result,) = prober.stack(InstalledStack("real", "cuda", HostEnvironment(stack_python))).probes
    assert (result.status, result.failure) == ("fail" if failure else "pass", failure), result.log
