# The stacks under test. `stackshake plan` lists what this file expands to.
version: 1
defaults: {accelerator: cuda, python: 3.11}

stacks:
  # A list is an axis. torch and NCCL follow from vLLM's own pins.
  - vllm: [0.8.5.post1, 0.11.0, latest]
  # The older vLLM on the NCCL of 0.11.0, which is how a mixed pair is aligned.
  - {vllm: 0.8.5.post1, nccl: 2.27.3}
  - {python: 3.10, torch: 2.2.2}
  # vLLM, torch, torch_npu and CANN follow from the vllm-ascend release.
  - {accelerator: ascend, vllm_ascend: [0.11.0, 0.13.0]}

pairs: all

# Recorded and shown as `fail`, but they do not fail the run.
known_failures:
  - trainer: "*vllm*"
    server: "*torch2.2.2"
    probe: store
    reason: the TCPStore of torch 2.2 does not count a newer client as joined
  - &barrier
    trainer: "*vllm0.8.5*"
    server: "*vllm0.11.0"
    probe: stateless-group
    reason: vLLM 0.9 changed the protocol of StatelessProcessGroup.barrier
  - {<<: *barrier, server: "*vllm-latest"}
  - {<<: *barrier, trainer: "*vllm0.11.0", server: "*vllm0.8.5*"}
  - {<<: *barrier, trainer: "*vllm-latest", server: "*vllm0.8.5*"}
