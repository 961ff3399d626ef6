"""The names of the built-in probes, in the order of the ladder."""

ON_REQUEST = ("engine",)
PROBE_NAMES = (
    "versions",
    "imports",
    "abi",
    "install",
    "store",
    "gloo",
    "stateless-group",
    "device",
    "nccl",
    "hccl",
    "collectives",
    "subgroups",
    "weight-sync",
    "weight-transfer",
    *ON_REQUEST,
)
