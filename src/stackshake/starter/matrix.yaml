# The stacks under test. `stackshake plan` lists what this file expands to,
# and `nox -s matrix` locks, builds and probes it.
version: 1
defaults: {accelerator: cuda, python: 3.11}

stacks:
  # Put in what you run, and what you want to move to. torch and NCCL follow from vLLM's pins.
  - {name: current, vllm: 0.8.5.post1}
  - {name: next, vllm: 0.11.0}

  # A list is an axis:
  # - {python: [3.10, 3.11], torch: [2.7.1, 2.8.0]}
  # Another NCCL than the pinned one, more packages, and variables:
  # - {vllm: 0.11.0, nccl: 2.27.5, packages: [trl==0.26.0], env: {NCCL_DEBUG: WARN}}
  # On Ascend, vLLM, torch, torch_npu and CANN follow from vllm-ascend:
  # - {accelerator: ascend, vllm_ascend: 0.11.0}
  # An image that exists, probed as it is:
  # - {name: production, image: "example/train:2026-11"}

# Each stack as trainer against each as server. Or none, or [{trainer: GLOB, server: GLOB}].
pairs: all

# Still recorded and shown as `fail`, but they do not fail the run.
known_failures:
  # - {trainer: next, server: current, probe: stateless-group, reason: vLLM 0.9 changed its barrier}
