"""`protocol` on real wheels of TRL and vLLM."""

import os
import subprocess

import pytest

from stackshake.probing.prober import Prober
from stackshake.probing.values import InstalledStack, ProbeOptions
from stackshake.results.model import Hardware
from stackshake.runtimes.host import HostEnvironment
from stackshake.util.resources import PROBES
from stand_ins import write

pytestmark = [pytest.mark.torch, pytest.mark.xdist_group("protocol")]

ACCELERATE = "accelerate==1.8.1"  # of TRL's requirements, its client and server import only this

# Each end of a packed transfer that pads every tensor to a multiple of `align` bytes.
LAYOUTS = """
import sys, types, torch
from inside.errors import ProbeFailure
from inside.protocol import layouts

def release(align=1, default=1024, backwards=False):
    def producer(iterator, group, src, post_iter_func, buffer_size_bytes=default):
        for item in iterator:
            raw = post_iter_func(item).view(-1).view(torch.uint8)
            raw = torch.nn.functional.pad(raw, (0, -len(raw) % align))
            group.broadcast(raw.flip(0) if backwards else raw, src=src)

    def consumer(iterator, group, src, post_unpack_func, buffer_size_bytes=default):
        for name, (shape, dtype) in iterator:
            size = torch.Size(shape).numel() * dtype.itemsize
            raw = torch.zeros(size + -size % align, dtype=torch.uint8)
            group.broadcast(raw, src=src)
            post_unpack_func([(name, raw[:size].view(dtype).view(shape))])

    ends = types.SimpleNamespace(packed_broadcast_producer=producer, packed_broadcast_consumer=consumer)
    sys.modules["vllm.distributed.weight_transfer.packed_tensor"] = ends

for trainer in ({}, {"align": 16}, {"default": 2048}, {"backwards": True}):
    release(**trainer)
    packed = layouts.pack()
    release()
    try:
        layouts.unpack(packed)
        print("equal")
    except ProbeFailure as error:
        print(error.failure, error)
"""

MODEL = """
import torch
from transformers import LlamaForCausalLM
from inside import tiny_model
from inside.protocol import model

llama = LlamaForCausalLM.from_pretrained(tiny_model.write(weights=model.weights(10)))
for _ in range(2):
    print(llama.generate(torch.tensor([[3, 4, 5]]), max_new_tokens=3)[0, 3:].tolist())
    llama.load_state_dict(model.weights(11))
"""


@pytest.fixture(scope="module")
def trl(stack_with):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return {
        version: InstalledStack(
            f"trl{version}", "cuda", HostEnvironment(stack_with(f"trl=={version}", ACCELERATE), env)
        )
        for version in ("0.16.1", "0.18.2")
    }


@pytest.fixture(scope="module")
def prober():
    with Prober(Hardware(), ProbeOptions(only=("protocol",))) as prober:
        yield prober


def inside(python, code, scratch):
    env = {**os.environ, "PYTHONPATH": str(PROBES), "STACKSHAKE_SCRATCH": str(scratch)}
    return subprocess.check_output([python, "-c", code], env=env, text=True).splitlines()


def test_a_healthy_pair_passes_and_says_what_was_stood_in_for(prober, trl):
    outcome = prober.pair(trl["0.18.2"], trl["0.18.2"])
    (result,) = outcome.probes
    assert result.status == "pass", result.detail + result.log
    assert "engine and communicator mocked" in result.detail
    assert {"/init_communicator/", "/update_named_param/", "/generate/"} <= set(result.data["routes"])
    assert outcome.verdict == "partial"


def test_a_broken_pair_names_the_route_and_both_versions(prober, trl):
    (result,) = prober.pair(trl["0.16.1"], trl["0.18.2"]).probes
    assert result.failure == "protocol-mismatch", result.detail + result.log
    assert "GET /get_tensor_parallel_size/ with 404" in result.detail
    assert "trainer: trl 0.16.1, vllm 0.8.5.post1; server: trl 0.18.2" in result.detail


def test_a_release_whose_code_has_moved_is_untested(prober, stack_with, tmp_path):
    write(tmp_path / "trl/__init__.py", "")
    python = stack_with("trl==0.18.2", ACCELERATE)
    environment = HostEnvironment(python, {**os.environ, "PYTHONPATH": str(tmp_path)})
    (result,) = prober.stack(InstalledStack("moved", "cuda", environment)).probes
    assert result.status == "untested", result.detail
    assert "this release has no trl." in result.detail


def test_a_real_llama_tells_which_weights_it_holds(stack_python, tmp_path):
    assert inside(stack_python, MODEL, tmp_path) == ["[10, 10, 10]", "[11, 11, 11]"]


def test_packed_layouts_differ_in_chunk_sizes_buffer_or_values(stack_python, tmp_path):
    equal, padded, larger, reordered = inside(stack_python, LAYOUTS, tmp_path)
    assert equal == "equal"
    assert padded.startswith("protocol-mismatch")
    assert "sends [10240, 16, 128] bytes, the server expects [10240, 10, 128]" in padded
    assert "the trainer's buffer has 2048 bytes, the server's 1024" in larger
    assert "wrong values for 3 of 3 tensors" in reordered
