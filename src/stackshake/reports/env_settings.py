"""A report's NCCL, gloo, HCCL and allocator settings. Only a known variable with a harmless value counts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from stackshake.reports.text import Text

_NUMBERS = """
    NCCL_P2P_DISABLE NCCL_P2P_DIRECT_DISABLE NCCL_SHM_DISABLE NCCL_SHM_USE_CUDA_MEMCPY NCCL_CUMEM_ENABLE
    NCCL_CUMEM_HOST_ENABLE NCCL_NVLS_ENABLE NCCL_MNNVL_ENABLE NCCL_NVB_DISABLE NCCL_PXN_DISABLE
    NCCL_COLLNET_ENABLE NCCL_IGNORE_DISABLED_P2P NCCL_IGNORE_CPU_AFFINITY NCCL_CROSS_NIC NCCL_BUFFSIZE
    NCCL_NTHREADS NCCL_MIN_NCHANNELS NCCL_MAX_NCHANNELS NCCL_MIN_CTAS NCCL_MAX_CTAS NCCL_SOCKET_NTHREADS
    NCCL_NSOCKS_PERTHREAD NCCL_NET_GDR_READ NCCL_IB_DISABLE NCCL_IB_TIMEOUT NCCL_IB_RETRY_CNT
    NCCL_IB_GID_INDEX NCCL_IB_TC NCCL_IB_SL NCCL_IB_CUDA_SUPPORT NCCL_IB_QPS_PER_CONNECTION
    NCCL_IB_PCI_RELAXED_ORDERING NCCL_DMABUF_ENABLE NCCL_RAS_ENABLE NCCL_WIN_ENABLE NCCL_RUNTIME_CONNECT
    NCCL_COMM_BLOCKING NCCL_MULTI_RANK_GPU_ENABLE NCCL_BLOCKING_WAIT NCCL_ASYNC_ERROR_HANDLING NCCL_TIMEOUT
    TORCH_NCCL_BLOCKING_WAIT TORCH_NCCL_ASYNC_ERROR_HANDLING TORCH_NCCL_AVOID_RECORD_STREAMS
    TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC TORCH_NCCL_ENABLE_MONITORING TORCH_NCCL_HIGH_PRIORITY
    VLLM_DISABLE_PYNCCL HCCL_CONNECT_TIMEOUT HCCL_EXEC_TIMEOUT HCCL_BUFFSIZE HCCL_IF_BASE_PORT
    HCCL_WHITELIST_DISABLE HCCL_INTRA_PCIE_ENABLE HCCL_INTRA_ROCE_ENABLE HCCL_RDMA_TC HCCL_RDMA_SL
    HCCL_RDMA_TIMEOUT HCCL_RDMA_RETRY_CNT HCCL_ASYNC_ERROR_HANDLING
"""
_WORDS = """
    NCCL_DEBUG NCCL_DEBUG_SUBSYS NCCL_P2P_LEVEL NCCL_NET_GDR_LEVEL NCCL_ALGO NCCL_PROTO NCCL_LAUNCH_MODE
    NCCL_SOCKET_FAMILY HCCL_SOCKET_FAMILY HCCL_OP_EXPANSION_MODE HCCL_DETERMINISTIC
"""
_INTERFACES = "NCCL_SOCKET_IFNAME GLOO_SOCKET_IFNAME HCCL_SOCKET_IFNAME TP_SOCKET_IFNAME NCCL_IB_HCA"
_ALLOCATORS = "PYTORCH_CUDA_ALLOC_CONF PYTORCH_NPU_ALLOC_CONF PYTORCH_ALLOC_CONF"
_ALLOWED = {
    **dict.fromkeys(_NUMBERS.split(), r"-?\d{1,12}"),
    **dict.fromkeys(_WORDS.split(), r"\^?\w{1,16}(?:,\w{1,16}){0,9}"),
    **dict.fromkeys(_INTERFACES.split(), r"\^?=?\w[\w.:-]{0,14}(?:,\w[\w.:-]{0,14}){0,15}"),
    **dict.fromkeys(_ALLOCATORS.split(), r"[a-z_]{1,40}:[\w.]{1,20}(?:,[a-z_]{1,40}:[\w.]{1,20}){0,5}"),
    "NCCL_NET": "(?i:socket|ib)",  # any other value names a plugin
}
_SETTING = re.compile(
    r"(?<![A-Za-z0-9_$])((?:PYTORCH|TORCH_NCCL|NCCL|GLOO|HCCL|TP|VLLM)_[A-Z0-9_]{2,40})"
    r"(?:=| set by environment to |[\"']?\]? ?[=:] ?|\s+value: )[\"']?([!#-&(*-:<-_a-~]{1,260})"
)
# Advice in an error message, and what the reporter tried afterwards, are not how the job was run.
_ADVICE = re.compile(
    r"(?:run with|rerun with|re-run with|\btr(?:y|ied|ying)|please set|consider|you can|suggest\w*|workaround"
    r"|unset|fixed (?:it )?by|^\s*#|试|建议)"
    r"(?:[^.\n。;]|\.\d){0,120}$|(?:^|\. )(?:Set |Disable \w{1,20} \()$",
    re.I,
)
_REMEDY = re.compile(
    r"[^.\n。;]{0,30}(?:\b(?:fix|solv|resolv|help|work(?:s|ed)\b|ma[kd]es? (?:it|the \w+) (?:pass|work|go)"
    r"|no difference|no effect)|就好|解决|正常|无效|没用)",
    re.I,
)


@dataclass(frozen=True, kw_only=True)
class Setting:
    """An environment variable that a report sets."""

    name: str
    value: str
    offset: int


def find_settings(text: Text) -> Iterator[Setting]:
    for count, found in enumerate(_SETTING.finditer(text.body)):
        name, value = found[1], found[2].rstrip(".,:}]")
        if count > 2000:
            return
        if name not in _ALLOWED or not re.fullmatch(_ALLOWED[name], value, re.A):
            continue
        # A terminal may have broken the advice just before the variable.
        lead = re.sub(r"(?<=setting) ?\n$", " ", text.body[max(0, found.start() - 160) : found.start()])
        talked_of = _ADVICE.search(lead.rpartition("\n")[2]) or _REMEDY.match(text.after(found.end(), 80))
        if "set by environment" in found[0] or not talked_of:
            yield Setting(name=name, value=value, offset=found.start())
