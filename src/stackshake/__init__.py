"""Find out whether torch, vLLM, NCCL and HCCL stacks handshake."""

__version__ = "0.1.0"
