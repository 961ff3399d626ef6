"""The environment variables that are known to be harmless. Any other value may be a secret."""

import re
from collections.abc import Mapping

from stackshake.util.redact import MASK, is_secret_name, redact, secret_values

_NUMBER = r"-?\d{1,12}"
_WORDS = r"\^?\w{1,16}(?:,\w{1,16}){0,9}"
_FLAG = r"(?i:|0|1|true|false|yes|no|on|off)"


def _each_of(names: str, pattern: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), pattern)


# The settings of NCCL, gloo, HCCL and the allocator, each with the form of its values.
# They load no code and name no file, so they may even be taken over from a stranger's report.
TUNING: Mapping[str, str] = {
    **_each_of(
        """
        NCCL_P2P_DISABLE NCCL_P2P_DIRECT_DISABLE NCCL_SHM_DISABLE NCCL_SHM_USE_CUDA_MEMCPY NCCL_CUMEM_ENABLE
        NCCL_CUMEM_HOST_ENABLE NCCL_NVLS_ENABLE NCCL_MNNVL_ENABLE NCCL_NVB_DISABLE NCCL_PXN_DISABLE
        NCCL_COLLNET_ENABLE NCCL_IGNORE_DISABLED_P2P NCCL_IGNORE_CPU_AFFINITY NCCL_CROSS_NIC NCCL_BUFFSIZE
        NCCL_NTHREADS NCCL_MIN_NCHANNELS NCCL_MAX_NCHANNELS NCCL_MIN_CTAS NCCL_MAX_CTAS NCCL_SOCKET_NTHREADS
        NCCL_NSOCKS_PERTHREAD NCCL_NET_GDR_READ NCCL_IB_DISABLE NCCL_IB_TIMEOUT NCCL_IB_RETRY_CNT
        NCCL_IB_GID_INDEX NCCL_IB_TC NCCL_IB_SL NCCL_IB_CUDA_SUPPORT NCCL_IB_QPS_PER_CONNECTION
        NCCL_IB_PCI_RELAXED_ORDERING NCCL_DMABUF_ENABLE NCCL_RAS_ENABLE NCCL_WIN_ENABLE NCCL_RUNTIME_CONNECT
        NCCL_COMM_BLOCKING NCCL_MULTI_RANK_GPU_ENABLE NCCL_BLOCKING_WAIT NCCL_ASYNC_ERROR_HANDLING
        NCCL_TIMEOUT TORCH_NCCL_BLOCKING_WAIT TORCH_NCCL_ASYNC_ERROR_HANDLING TORCH_NCCL_AVOID_RECORD_STREAMS
        TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC TORCH_NCCL_ENABLE_MONITORING TORCH_NCCL_HIGH_PRIORITY
        VLLM_DISABLE_PYNCCL HCCL_CONNECT_TIMEOUT HCCL_EXEC_TIMEOUT HCCL_BUFFSIZE HCCL_IF_BASE_PORT
        HCCL_WHITELIST_DISABLE HCCL_INTRA_PCIE_ENABLE HCCL_INTRA_ROCE_ENABLE HCCL_RDMA_TC HCCL_RDMA_SL
        HCCL_RDMA_TIMEOUT HCCL_RDMA_RETRY_CNT HCCL_ASYNC_ERROR_HANDLING
        """,
        _NUMBER,
    ),
    **_each_of(
        """
        NCCL_DEBUG NCCL_DEBUG_SUBSYS NCCL_P2P_LEVEL NCCL_NET_GDR_LEVEL NCCL_ALGO NCCL_PROTO NCCL_LAUNCH_MODE
        NCCL_SOCKET_FAMILY HCCL_SOCKET_FAMILY HCCL_OP_EXPANSION_MODE HCCL_DETERMINISTIC
        """,
        _WORDS,
    ),
    **_each_of(
        "NCCL_SOCKET_IFNAME GLOO_SOCKET_IFNAME HCCL_SOCKET_IFNAME TP_SOCKET_IFNAME NCCL_IB_HCA",
        r"\^?=?\w[\w.:-]{0,14}(?:,\w[\w.:-]{0,14}){0,15}",
    ),
    **_each_of(
        "PYTORCH_CUDA_ALLOC_CONF PYTORCH_NPU_ALLOC_CONF PYTORCH_ALLOC_CONF",
        r"[a-z_]{1,40}:[\w.]{1,20}(?:,[a-z_]{1,40}:[\w.]{1,20}){0,5}",
    ),
    "NCCL_NET": "(?i:socket|ib)",  # any other value names a plugin
}

# All whose values may be shown.
HARMLESS: Mapping[str, str] = {
    **TUNING,
    **_each_of(
        """
        RANK LOCAL_RANK NODE_RANK GROUP_RANK WORLD_SIZE LOCAL_WORLD_SIZE MASTER_PORT NNODES NPROC_PER_NODE
        OMP_NUM_THREADS MKL_NUM_THREADS OPENBLAS_NUM_THREADS MAX_JOBS PYTHONHASHSEED TASK_QUEUE_ENABLE
        """,
        _NUMBER,
    ),
    **_each_of(
        """
        TOKENIZERS_PARALLELISM HF_HUB_OFFLINE HF_DATASETS_OFFLINE TRANSFORMERS_OFFLINE
        HF_HUB_ENABLE_HF_TRANSFER HF_HUB_DISABLE_TELEMETRY DO_NOT_TRACK PYTHONUNBUFFERED PYTHONFAULTHANDLER
        PYTHONDONTWRITEBYTECODE PYTHONNOUSERSITE USE_LIBUV USE_HF WANDB_DISABLED
        """,
        _FLAG,
    ),
    **_each_of(
        """
        VLLM_ATTENTION_BACKEND VLLM_WORKER_MULTIPROC_METHOD VLLM_LOGGING_LEVEL VLLM_TARGET_DEVICE VLLM_PLUGINS
        TORCH_DISTRIBUTED_DEBUG TORCH_CPP_LOG_LEVEL TRANSFORMERS_VERBOSITY CUDA_DEVICE_ORDER
        CUDA_MODULE_LOADING NVIDIA_DRIVER_CAPABILITIES GLOO_DEVICE_TRANSPORT NCCL_NET NCCL_NET_PLUGIN
        WANDB_MODE SOC_VERSION LANG LC_ALL
        """,
        r"(?:[\w.-]{1,24}(?:,[\w.-]{1,24}){0,9})?",
    ),
    **_each_of(
        """
        CUDA_VISIBLE_DEVICES NVIDIA_VISIBLE_DEVICES ASCEND_RT_VISIBLE_DEVICES ASCEND_VISIBLE_DEVICES
        HIP_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES
        """,
        r"all|none|void|(?:[\d, -]|(?:GPU|MIG)-[0-9a-f-]{1,36}(?![0-9a-f-])){0,200}",
    ),
    **_each_of(
        """
        PATH LD_LIBRARY_PATH LD_PRELOAD PYTHONPATH CUDA_HOME ASCEND_HOME_PATH ASCEND_TOOLKIT_HOME HF_HOME
        TRITON_CACHE_DIR TORCH_EXTENSIONS_DIR VLLM_CACHE_ROOT VLLM_NCCL_SO_PATH NCCL_TOPO_FILE NCCL_DEBUG_FILE
        TMPDIR STACKSHAKE_PYTHON
        """,
        r"(?!.*://)[\w./:+%${} -]{0,2000}",
    ),
    "NCCL_HOSTID": r"[\w.-]{1,64}",
    "TORCH_CUDA_ARCH_LIST": r"(?:[\d.; ,a]|\+PTX){1,100}",
    "CUBLAS_WORKSPACE_CONFIG": r"[\d:]{1,20}",
}
# These libraries gain switches with each release. A flag or a short number is harmless in any of them.
_FAMILY = re.compile(r"(?:[A-Z]{1,4}CCL|GLOO|(?:PY)?TORCH|CUDA|VLLM|SGLANG|ASCEND|TRITON|RAY|UCX)_\w+")
_SWITCH = rf"{_FLAG}|-?\d{{1,5}}"
_SHORTEST_HIDDEN = 6  # a shorter value occurs in logs by chance
_PART = re.compile(r"[\w+.~-]{8,}")


def is_harmless(name: str, value: str) -> bool:
    """Whether results, pages and replies may show this value. It must also have its variable's usual form."""
    if _FAMILY.fullmatch(name) and not is_secret_name(name) and re.fullmatch(_SWITCH, value, re.A):
        return True
    return name in HARMLESS and bool(re.fullmatch(HARMLESS[name], value, re.A)) and redact(value) == value


def may_be_secret(name: str, value: str) -> bool:
    """Whether a value must stay out of an image. Of an unknown variable, only a plain flag cannot be one."""
    if is_harmless(name, value):
        return False
    return is_secret_name(name) or not re.fullmatch(_FLAG, value)


def shown_env(env: Mapping[str, object]) -> dict[str, str]:
    """The variables with every value masked that is not known to be harmless."""
    return {name: str(value) if is_harmless(name, str(value)) else MASK for name, value in env.items()}


def hidden_env(env: Mapping[str, object]) -> dict[str, str]:
    """The variables whose values are not shown."""
    return {name: str(value) for name, value in env.items() if not is_harmless(name, str(value))}


def hidden_values(env: Mapping[str, object]) -> list[str]:
    """The texts to mask in a log of a stack with this `env`: each hidden value, and the keys inside one."""
    hidden = hidden_env(env)
    found = secret_values(hidden)
    for value in hidden.values():
        if len(value) >= _SHORTEST_HIDDEN:
            found.append(value)
        found += [part for part in _PART.findall(value) if not re.fullmatch(r"[A-Z]?[a-z]{1,12}", part)]
    return list(dict.fromkeys(found))
