"""Each backend's deadline, the variables that its ranks get, and the switches worth a retry."""

from collections.abc import Mapping, Sequence

from stackshake.probing.connection import AgentConnection

# Seconds in which no rank enters or leaves a phase.
GLOO_DEADLINE = 6.0
NCCL_DEADLINE = 20.0
EMULATION_FACTOR = 10

# One thread each, as torchrun sets it. torch looks up its peers' names, which must not take long to fail.
CPU_DEFAULTS = {"OMP_NUM_THREADS": "1", "RES_OPTIONS": "timeout:1 attempts:1"}
ENGINE_ENV = {
    "HF_HUB_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",  # the rank has already opened its card
}


def deadline(backend: str, settings: Sequence[Mapping[str, str]]) -> float:
    if backend != "hccl":
        return NCCL_DEADLINE if backend == "nccl" else GLOO_DEADLINE
    # HCCL reports its own error 20 s after its connect time-out, which cannot be under 120 s.
    given = [each.get("HCCL_CONNECT_TIMEOUT", "") for each in settings]
    return max([120, *(min(int(value), 7200) for value in given if value.isdecimal())]) + 20 + 30.0


def card_defaults(backend: str, first_card: int) -> dict[str, str]:
    if backend == "nccl":
        return CPU_DEFAULTS
    # The least that every chip takes; and 32 ports for each card, so that runs on one host do not collide.
    return CPU_DEFAULTS | {
        "HCCL_EXEC_TIMEOUT": "68",
        "HCCL_IF_BASE_PORT": str(60000 + 32 * (first_card % 128)),
    }


def card_env(backend: str, host_id: str | None) -> dict[str, str | None]:
    """Beyond `host_id`, this changes only what is logged."""
    if backend == "hccl":
        return {"ASCEND_SLOG_PRINT_TO_STDOUT": "1"}
    logging = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": None, "NCCL_DEBUG_FILE": None}
    return logging | ({"NCCL_HOSTID": host_id} if host_id else {})


def switches(backend: str, link: AgentConnection) -> list[tuple[str, str]]:
    """In the order to try them. The interface is the one at which this sandbox is reached."""
    interface = link.interfaces.get(link.sandbox.address) or next(iter(link.interfaces.values()), "lo")
    if backend == "hccl":
        return [
            ("HCCL_SOCKET_IFNAME", interface),
            ("HCCL_IF_BASE_PORT", "50000"),
            ("HCCL_INTRA_ROCE_ENABLE", "1"),
        ]
    return [
        ("NCCL_P2P_DISABLE", "1"),
        ("NCCL_SHM_DISABLE", "1"),
        ("NCCL_IB_DISABLE", "1"),
        ("NCCL_CUMEM_ENABLE", "0"),
        ("NCCL_CUMEM_HOST_ENABLE", "0"),
        ("NCCL_SOCKET_IFNAME", interface),
    ]
