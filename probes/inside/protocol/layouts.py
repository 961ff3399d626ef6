"""vLLM's packed transfer at a small scale: one side's own code packs, and the other's unpacks.

Between releases that cut their chunks differently, a model crosses only if it fits one buffer.
"""

from __future__ import annotations

import base64
import importlib
import inspect
import types
from typing import Any

from inside.errors import ProbeFailure
from inside.stand_ins import cuda
from inside.stand_ins.communicator import fill, to_bytes
from inside.wire import Message

BUFFER = 4096
# The first is larger than the buffer, and the second is no multiple of 16 bytes.
TENSORS = (("large", "float32", (40, 64)), ("odd", "float16", (5,)), ("last", "float16", (64,)))


def pack() -> Message:
    import torch

    chunks: list[bytes] = []
    produce = _end("producer")
    group = types.SimpleNamespace(
        device=torch.device("cpu"), broadcast=lambda tensor, *_, **__: chunks.append(to_bytes(tensor))
    )
    produce(
        iterator=iter(_tensors().items()),
        group=group,
        src=0,
        post_iter_func=lambda item: item[1],
        buffer_size_bytes=BUFFER,
    )
    return {"default": _default(produce), "chunks": [base64.b64encode(chunk).decode() for chunk in chunks]}


def unpack(packed: Message) -> None:
    import torch

    chunks = [base64.b64decode(chunk) for chunk in packed["chunks"]]
    sent = [len(chunk) for chunk in chunks]
    expected: list[int] = []
    received: dict[str, Any] = {}

    def broadcast(tensor: Any, *_: Any, **__: Any) -> None:
        expected.append(tensor.numel() * tensor.element_size())
        if expected == sent[: len(expected)]:
            fill(tensor, chunks[len(expected) - 1])

    consume, tensors = _end("consumer"), _tensors()
    consume(
        iterator=iter([(name, (list(tensor.shape), tensor.dtype)) for name, tensor in tensors.items()]),
        group=types.SimpleNamespace(device=torch.device("cpu"), broadcast=broadcast),
        src=0,
        post_unpack_func=lambda items: received.update((name, tensor.clone()) for name, tensor in items),
        buffer_size_bytes=BUFFER,
    )
    wrong = [name for name in tensors if name not in received or not received[name].equal(tensors[name])]
    if expected != sent:
        fault = f"with a {BUFFER}-byte buffer the trainer sends {sent} bytes, the server expects {expected}"
    elif wrong:
        fault = f"the server unpacks wrong values for {len(wrong)} of {len(tensors)} tensors"
    elif packed["default"] != _default(consume):
        fault = f"the trainer's buffer has {packed['default']} bytes, the server's {_default(consume)}"
    else:
        return
    raise ProbeFailure("protocol-mismatch", f"the packed chunk layouts differ: {fault}")


def _end(which: str) -> Any:
    module = importlib.import_module("vllm.distributed.weight_transfer.packed_tensor")
    cuda.install()
    return getattr(module, f"packed_nccl_broadcast_{which}", None) or getattr(
        module, f"packed_broadcast_{which}"
    )


def _default(call: Any) -> Any:
    return inspect.signature(call).parameters["buffer_size_bytes"].default


def _tensors() -> dict[str, Any]:
    import torch

    return {
        name: (torch.arange(torch.Size(shape).numel()) + offset).to(getattr(torch, dtype)).reshape(shape)
        for offset, (name, dtype, shape) in enumerate(TENSORS, 1)
    }
