"""A platform on which the CUDA wheel of vLLM runs its real engine on CPU.

The scheduler, loader, model, worker and model runner are the release's own. Its operators take their
plain torch form, Triton's kernels are interpreted, attention is attention.py, and groups are on gloo.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import os
import sys
from types import SimpleNamespace
from typing import Any

from inside import inventory
from inside.errors import Skipped
from inside.protocol import output
from inside.protocol.calls import call_with
from inside.stand_ins import communicator, cuda
from inside.stand_ins.cuda import always

STOOD_IN = "attention kernel and communicator mocked"
_BLOCK_SIZE = 16
_CACHE_BYTES = 32 << 20
_WORKER = "vllm.v1.worker.gpu_worker"
_BUFFERS = "vllm.v1.worker.cpu.buffer_utils"
_VARIABLES = {
    "CUDA_VISIBLE_DEVICES": "",  # with which vLLM keeps Triton, though that finds no driver
    "TRITON_INTERPRET": "1",
    "TORCHDYNAMO_DISABLE": "1",
    "TORCH_COMPILE_DISABLE": "1",
    "VLLM_USE_V1": "1",
}
# Every engine imports these. The others save time where a release has them.
_ENGINE_MODULES = ("vllm.v1.engine.core", "vllm.v1.engine.async_llm", "vllm.entrypoints.llm", _WORKER)
_USUAL_MODULES = (
    "vllm.v1.worker.gpu_model_runner",
    "vllm.v1.worker.gpu.model_runner",
    "vllm.model_executor.models.llama",
    "transformers.models.llama.modeling_llama",
)


def preload() -> None:
    """Put vLLM on this platform, and import its engine. Forks then share those imports."""
    with inventory.without_collections():
        choose()
        for module in _ENGINE_MODULES:
            importlib.import_module(module)
        for module in _USUAL_MODULES:
            with contextlib.suppress(Exception):  # an engine that needs it will meet the error again
                importlib.import_module(module)


def choose() -> None:
    """Make vLLM take this platform. Call it before the engine is imported."""
    if not inventory.has_module(_WORKER) or not inventory.has_module("vllm.entrypoints.cli.serve"):
        raise Skipped("this vLLM has no V1 engine where the mocked GPU expects it")
    if os.environ.get("VLLM_USE_V1") == "0":
        raise Skipped("this vLLM would run its V0 engine, for which there is no mock")
    os.environ.update(_VARIABLES)
    cuda.hide_libraries_that_need_the_driver()
    _let_tuned_kernels_be_declared()
    from vllm.platforms import current_platform

    current_platform.__class__ = _platform_class()
    # vLLM's own placeholders for streams and pinned buffers, in the releases that have them.
    if inventory.has_module("vllm.v1.worker.cpu.shm"):
        importlib.import_module("vllm.v1.worker.cpu.shm")
    if inventory.has_module(_BUFFERS):  # some releases keep these for their own CPU platform
        buffers: Any = importlib.import_module(_BUFFERS)
        buffers.is_uva_available = always(True)


def install() -> None:
    """Replace the card, in a process that is about to start an engine or to send weights to one."""
    import torch
    from vllm.model_executor.models import registry

    choose()
    cuda.install()
    communicator.install()
    _interpret_earlier_kernels()
    _give_the_interpreter_log1p()
    importlib.import_module("torch._dynamo.config").disable = True  # type: ignore[attr-defined]
    torch.set_num_threads(1)
    registry._run_in_subprocess = lambda function: function()  # a new interpreter would have no stand-ins
    worker = importlib.import_module(_WORKER).Worker
    worker.init_device = _init_device
    worker.determine_available_memory = always(_CACHE_BYTES)
    worker.compile_or_warm_up_model = _compile_nothing
    worker._maybe_get_memory_pool_context = always(contextlib.nullcontext())


def _let_tuned_kernels_be_declared() -> None:
    """Triton 3.2 and 3.3 ask the driver for a timer at each `@triton.autotune`, and so on import."""
    if not inventory.has_module("triton"):
        return
    module: Any = importlib.import_module("triton.runtime.autotuner")
    if not hasattr(module.Autotuner, "do_bench"):  # later releases ask on first use, through this property
        module.driver = SimpleNamespace(active=SimpleNamespace(get_benchmarker=always(None)))


def _interpret_earlier_kernels() -> None:
    """TRITON_INTERPRET does not reach the kernels that a fork server had imported before it was set."""
    if "triton.runtime.jit" not in sys.modules:
        return
    kernel = sys.modules["triton.runtime.jit"].JITFunction

    @functools.cache
    def interpreted(function: Any) -> Any:
        return importlib.import_module("triton.runtime.interpreter").InterpretedFunction(function)

    kernel.run = lambda self, *arguments, **keywords: interpreted(self.fn).run(*arguments, **keywords)
    kernel.__call__ = lambda self, *arguments, **keywords: interpreted(self.fn)(*arguments, **keywords)


def _give_the_interpreter_log1p() -> None:
    """vLLM's sampler takes it from CUDA's libdevice, whose functions return nothing when interpreted."""
    libdevice: Any = sys.modules.get("triton.language.extra.libdevice")
    if libdevice:
        language = sys.modules["triton.language"]
        libdevice.log1p = lambda value: language.log(1.0 + value.to(language.float64)).to(value.dtype)


@functools.cache
def _platform_class() -> type:
    import torch
    from vllm.platforms.cpu import CpuPlatform
    from vllm.platforms.interface import Platform, PlatformEnum

    communicators = "vllm.distributed.device_communicators"
    answers = {
        "get_attn_backend_cls": "inside.stand_ins.attention.StandInBackend",
        "get_device_communicator_cls": f"{communicators}.base_device_communicator.DeviceCommunicatorBase",
        "get_device_total_memory": 8 << 30,
        "get_current_memory_usage": 0,
        "is_pin_memory_available": False,
        "num_compute_units": 1,
        "opaque_attention_op": False,
        "supports_v1": True,
        "update_block_size_for_backend": None,
        "uses_standalone_cpu_model_runner": False,
    }
    members = {
        # As vLLM's CPU platform it would call operators that only its CPU wheel has.
        "_enum": PlatformEnum.OOT,
        "dist_backend": "gloo",
        "simple_compile_backend": "eager",
        "supported_dtypes": [torch.float32, torch.float16, torch.bfloat16],
        "check_and_update_config": staticmethod(_configure),
        "import_kernels": vars(Platform).get("import_kernels"),
        **{name: staticmethod(always(answer)) for name, answer in answers.items()},
    }
    return type("StandInPlatform", (CpuPlatform,), members)


def _configure(config: Any) -> None:
    import torch

    _set_known(config.model_config, enforce_eager=True, disable_cascade_attn=True, dtype=torch.float32)
    _set_known(config.lora_config, lora_dtype=torch.float32)
    _set_known(config.cache_config, block_size=_BLOCK_SIZE)
    _set_known(config.scheduler_config, async_scheduling=False)
    _set_known(getattr(config, "kernel_config", None), enable_jit_warmup=False)
    compilation = config.compilation_config
    for name in ("mode", "level", "cudagraph_mode"):
        if value := getattr(compilation, name, None):
            setattr(compilation, name, type(value)(0))
    config.parallel_config.disable_custom_all_reduce = True
    if config.parallel_config.worker_cls == "auto":
        config.parallel_config.worker_cls = f"{_WORKER}.Worker"


def _set_known(section: Any, **settings: Any) -> None:
    for name, value in settings.items():
        if hasattr(section, name):
            setattr(section, name, value)


def _init_device(worker: Any) -> None:
    """What the worker's own method does, less opening a card."""
    import torch

    module: Any = importlib.import_module(_WORKER)
    worker.device = torch.device("cpu")
    join = module.init_worker_distributed_environment
    if "backend" not in inspect.signature(join).parameters:
        module.init_distributed_environment = functools.partial(
            module.init_distributed_environment, backend="gloo"
        )
    if worker.rank == 0:
        output.tell("joining", None)
    call_with(
        join,
        vllm_config=worker.vllm_config,
        parallel_config=worker.parallel_config,
        rank=worker.rank,
        distributed_init_method=worker.distributed_init_method,
        local_rank=worker.local_rank,
        backend="gloo",
    )
    if worker.rank == 0:
        output.tell("joined", None)
    module.set_random_seed(worker.model_config.seed)
    if hasattr(worker, "_init_workspace_and_model_runner"):
        worker._init_workspace_and_model_runner()
        return
    if hasattr(module, "init_workspace_manager"):
        module.init_workspace_manager(worker.device)
    runner = "vllm.v1.worker.gpu_model_runner"
    if getattr(worker, "use_v2_model_runner", False):
        runner = "vllm.v1.worker.gpu.model_runner"
    worker.model_runner = importlib.import_module(runner).GPUModelRunner(worker.vllm_config, worker.device)


def _compile_nothing(worker: Any) -> Any:
    times = getattr(importlib.import_module(_WORKER), "CompilationTimes", None)
    return times(0.0, 0.0) if times else 0.0
