"""What a stack means: whose code it is in, and whether it waits for other ranks or for requests."""

import os
import re
import sys
from dataclasses import dataclass
from typing import Literal

from stackshake.catalogue.components import COMPONENTS
from stackshake.hangs.model import Stack, StackFrame

# In the order in which a job passes through them. `device` is a synchronisation with a GPU or NPU, in which
# a rank waits for a collective that it queued earlier; `workers` is an engine's wait for its own workers.
Phase = Literal["rendezvous", "group", "collective", "device", "workers"]

LAUNCHER_COMMAND = re.compile(
    r"torchrun|torch\.distributed\.(?:run|launch)|accelerate(?: launch|-launch|\.commands\.\w+(?: launch)?)"
    r"|deepspeed|deepspeed\.launcher\.\w+"
)
SERVER_COMMAND = re.compile(
    r"(?:vllm|sglang) serve|trl vllm-serve|swift (?:rollout|deploy)|sglang\.launch_server"
    r"|vllm\.entrypoints\.[\w.]+(?: serve)?|trl\.scripts\.vllm_serve|\w+::APIServer\w*"
)
# vLLM's prefix is a setting, and a dead process's name is cut to 15 letters.
ENGINE_COMMAND = re.compile(r"(?!ray::)\w+::(?:EngineCor|Worker)\w*|sglang::schedul\w*")

# Packages whose frames are not the user's own, also where they run from a checkout or lack their full path.
_LIBRARIES = {
    *(component.module for component in COMPONENTS.values() if component.module),
    *("accelerate", "ray", "megatron", "peft", "datasets", "lightning", "pytorch_lightning", "safetensors"),
    *("requests", "urllib3", "httpx", "httpcore", "aiohttp", "zmq", "filelock", "tqdm", "numpy", "triton"),
    *("uvicorn", "uvloop", "starlette", "fastapi", "click", "typer", "hydra", "fire", "wandb"),
}
_INSTALLED = re.compile(r"(?:site|dist)-packages/|/lib(?:64)?/python3[.\dt]*/|^<frozen |/bin/[\w-]+$")

_LAUNCHER_FILE = re.compile(
    r"torch/distributed/(?:launcher/api|elastic/agent/)|accelerate/commands/launch|deepspeed/launcher/"
)
_ENGINE_FRAME = re.compile(
    r"vllm/.*:(?:run_engine_core|run_busy_loop|worker_main|run_mp_engine|_run_worker_process)$"
    r"|sglang/.*:run_scheduler_process$|(?:trl|swift)/.*:(?:async_)?llm_worker$"
)
_HTTP_SERVER_FRAME = re.compile(
    r"uvicorn/|socketserver\.py:serve_forever|vllm/entrypoints/.*(?:serve|server)\.py"
)
_WEIGHT_SYNC_FRAME = re.compile(
    r"vllm_client\.py|/weight_transfer/|:(?:init_communicator|update_named_param|init_weights?_update_group"
    r"|update_weights_from_distributed|init_custom_process_group|stateless_init_process_group)$"
)
# A stack is idle if it has a frame of the first pattern, and inside that only frames of the second.
_IDLE = [
    (re.compile(loop), re.compile(inside))
    for loop, inside in (
        (r"vllm/.*:_process_input_queue$", r"queue\.py|threading\.py"),
        (
            r"vllm/.*:(?:worker_busy_loop|run_engine_loop)$",
            r"shm_broadcast|distributed/utils|contextlib|zmq/",
        ),
        (r"(?:trl|swift)/.*:(?:async_)?llm_worker$", r"multiprocessing/connection\.py|selectors\.py"),
        (r"sglang/.*:event_loop\w*$", r"^(?!.*:(?:run_batch|process_batch_result|__call__|handle_))"),
        (r"ray/.*:main_loop$", r"(?!)"),
        (r"socketserver\.py:serve_forever$", r"selectors\.py"),
        (r"uvicorn/|uvloop/__init__\.py:run$", r"asyncio/|selectors\.py|uvloop/|uvicorn/"),
    )
]

_RENDEZVOUS_FRAME = re.compile(
    r"torch/distributed/.*:(?:init_process_group|_create_c10d_store|\w+_rendezvous_handler|next_rendezvous"
    r"|_rendezvous|_create_tcp_store)$|distributed/utils\.py:(?:create|create_tcp_store)$"
)
_GROUP_FRAME = re.compile(
    r"torch/distributed/.*:(?:new_group|_new_group_with_tag|_new_process_group_helper|split_group)$"
    r"|py[nh]ccl(?:_wrapper)?\.py:(?:__init__|[nh]cclCommInitRank)$"
)
_COLLECTIVE_FRAME = re.compile(
    r"torch/distributed/(?:distributed_c10d|utils|_functional_collectives\w*)\.py|py[nh]ccl(?:_wrapper)?\.py"
    r"|torch/nn/parallel/distributed\.py|vllm/distributed/utils\.py:(?:barrier|broadcast_obj|recv_obj"
    r"|all_gather_obj|sched_yield)$|:c10d::.*(?:wait|Wait)"
)
_DEVICE_FRAME = re.compile(
    r":(?:synchronize|cu(?:da)?(?:Stream|Device|Event|Ctx)Synchronize|aclrtSynchr\w+)$"
)
_BACKWARD_FRAME = re.compile(r"torch/autograd/.*:(?:_engine_run_backward|backward)$")
_WORKERS_FRAME = re.compile(r"vllm/.*executor\.py:(?:get_response|collective_rpc|wait_for_ready)$")
# By what the innermost line calls, where the wait is in compiled code and has no frame of its own.
_WAITING_CALLS: list[tuple[re.Pattern[str], Phase]] = [
    (re.compile(r"(?:.*\.)?TCPStore"), "rendezvous"),
    (re.compile(r"(?:.*\.)?ProcessGroup(?:Gloo|NCCL|HCCL)"), "group"),
    (re.compile(r"(?i:.*store)\.(?:get|wait)|.*\.(?:allreduce|allgather|broadcast|barrier)"), "collective"),
    (re.compile(r".*\.wait"), "collective"),
    (re.compile(r".*\.(?:synchronize|item|cpu|tolist)"), "device"),
]


@dataclass(frozen=True, kw_only=True)
class PeerWait:
    """A call in which a rank waits for other ranks."""

    phase: Phase
    name: str  # such as all_gather
    callers: Stack  # the frames outside it
    spins: bool = False  # it uses a processor while it waits, also in a job that has no device


def _label(frame: StackFrame) -> str:
    return f"{frame.file}:{frame.function}"


def _is_native(frame: StackFrame) -> bool:
    return bool(re.search(r"\.(?:so|c|cc|cpp|h|pyx)\b|^python[\d.]*$|^$", os.path.basename(frame.file)))


def is_standard(frame: StackFrame) -> bool:
    if frame.file.startswith("/"):
        return bool(_INSTALLED.search(frame.file)) and "-packages/" not in frame.file
    top = frame.file.partition("/")[0].removesuffix(".py")
    return frame.file.startswith("<frozen ") or top in sys.stdlib_module_names


def is_users(frame: StackFrame) -> bool:
    if _INSTALLED.search(frame.file) or _is_native(frame) or is_standard(frame):
        return False
    folders = frame.file.split("/")[:-1]
    if not frame.file.startswith("/"):
        return not (folders and folders[0] in _LIBRARIES)
    # A library's checkout has its name twice, or under python/. A user's folder may have it once.
    return not re.search(r"/(?:(vllm|trl|verl|transformers)/(?:src/)?\1|python/sglang)/", frame.file)


def own_frame(stack: Stack) -> StackFrame | None:
    """The innermost frame of the user's code or, without one, of a package other than torch."""
    frames = [frame for frame in stack if not _is_native(frame)]
    packages = [frame for frame in frames if not is_standard(frame) and "torch/" not in frame.file]
    users = [frame for frame in frames if is_users(frame) and frame.file != "<string>"]
    return next(iter(users or packages or frames), None)


def where(stack: Stack) -> str:
    frame = own_frame(stack)
    return f"{os.path.basename(frame.file)}:{frame.line} in {frame.function}" if frame else ""


def _has(stack: Stack, pattern: re.Pattern[str]) -> bool:
    return any(pattern.search(_label(frame)) for frame in stack)


def is_launcher(stack: Stack) -> bool:
    return _has(stack, _LAUNCHER_FILE)


def is_engine(stack: Stack) -> bool:
    return _has(stack, _ENGINE_FRAME)


def is_http_server(stack: Stack) -> bool:
    return _has(stack, _HTTP_SERVER_FRAME)


def syncs_weights(stack: Stack) -> bool:
    """Whether it is in the code through which a trainer and its server talk."""
    return _has(stack, _WEIGHT_SYNC_FRAME)


def is_event_loop(stack: Stack) -> bool:
    return any(re.search(r"asyncio/|uvloop/", frame.file) for frame in stack[:2])


def is_idle(stack: Stack) -> bool:
    """Whether it is a server's or an actor's wait for its next request."""
    labels = [_label(frame) for frame in stack if not _is_native(frame)]
    for loop, inside in _IDLE:
        depth = next((depth for depth, label in enumerate(labels) if loop.search(label)), None)
        if depth is not None and all(inside.search(label) for label in labels[:depth]):
            return True
    return False


def wait_in(stack: Stack) -> PeerWait | None:
    """The wait for other ranks that a stack is in. A call back into the user's code is none."""
    end = next((depth for depth, frame in enumerate(stack) if is_users(frame)), len(stack))
    inner = stack[:end]
    # An import inside init_process_group is work. Code that is being imported may itself wait.
    inner = inner[: next((depth for depth, frame in enumerate(inner) if "importlib" in frame.file), end)]
    patterns: list[tuple[re.Pattern[str], Phase]] = [
        (_RENDEZVOUS_FRAME, "rendezvous"),
        (_GROUP_FRAME, "group"),
        (_COLLECTIVE_FRAME, "collective"),
    ]
    for pattern, phase in patterns:
        depths = [depth for depth, frame in enumerate(inner) if pattern.search(_label(frame))]
        if depths and (phase != "collective" or _only_waits_inside(inner[: depths[0]])):
            called, callers = inner[depths[-1]], stack[depths[-1] + 1 :]
            return PeerWait(phase=phase, name=_name(called), callers=callers, spins="vllm" in called.file)
    return _wait_without_frame(stack, inner)


def _only_waits_inside(frames: Stack) -> bool:
    """DistributedDataParallel also runs the model's own code."""
    return all(
        _is_native(frame) or is_standard(frame) or _DEVICE_FRAME.search(_label(frame)) for frame in frames
    )


def _name(frame: StackFrame) -> str:
    if frame.function == "__init__":
        return "DistributedDataParallel" if "parallel/" in frame.file else "the communicator's set-up"
    if frame.function in ("create", "create_tcp_store"):
        return "StatelessProcessGroup.create"
    return "the rendezvous" if "elastic/" in frame.file else frame.function


def _wait_without_frame(stack: Stack, inner: Stack) -> PeerWait | None:
    frames = tuple(frame for frame in stack if not _is_native(frame))
    if not frames:
        return None
    for depth, frame in enumerate(stack[: len(inner) + 1]):
        if _DEVICE_FRAME.search(_label(frame)):
            return PeerWait(phase="device", name="synchronize", callers=stack[depth + 1 :], spins=True)
    if _BACKWARD_FRAME.search(_label(frames[0])):
        return PeerWait(phase="device", name="backward", callers=frames[1:])
    for depth, frame in enumerate(inner):
        if _WORKERS_FRAME.search(_label(frame)):
            return PeerWait(
                phase="workers", name="a call to its workers", callers=stack[depth + 1 :], spins=True
            )
    if is_standard(frames[0]):
        return None
    if frames[0].loop and frames[0].loop.polls_collective:
        return PeerWait(phase="collective", name="an asynchronous collective", callers=frames[1:], spins=True)
    for pattern, phase in _WAITING_CALLS:
        if call := next((call for call in frames[0].calls if pattern.fullmatch(call)), None):
            name = f"{call.lstrip('.')}()"
            return PeerWait(phase=phase, name=name, callers=frames)
    return None
