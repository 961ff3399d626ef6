# The stacks under test. `stackshake plan` lists what this file expands to, and `nox -s matrix` locks,
# builds and probes it. Then: stackshake diff results --from production --to candidate
version: 1
defaults: {accelerator: cuda, python: 3.11}

stacks:
  # Put in what you run, and what you want to move to. torch and NCCL follow from vLLM's pins.
  # This candidate installs cleanly, and cannot work with this server.
  - {name: server, role: server, vllm: 0.8.5.post1, trl: 0.18.2}
  - {name: production, role: trainer, vllm: 0.8.5.post1, trl: 0.18.2}
  - {name: candidate, role: trainer, vllm: 0.8.5.post1, trl: 0.29.0, transformers: 5.0.0}

  # A list is an axis. Without `role`, a stack is both trainer and server:
  # - {vllm: 0.11.0, ms_swift: [3.10.3, 3.12.6]}
  # Another NCCL than the pinned one, more packages, and variables:
  # - {vllm: 0.11.0, nccl: 2.27.5, packages: [peft==0.17.1], env: {NCCL_DEBUG: WARN}}
  # On Ascend, vLLM, torch, torch_npu and CANN follow from vllm-ascend:
  # - {accelerator: ascend, vllm_ascend: 0.11.0}
  # What you have already:
  # - {name: from-files, requirements: envs/train.txt}
  # - {name: own-build, dockerfile: docker/Dockerfile}
  # - {name: own-image, image: "example/train:2026-11"}

# Each trainer against each server. Or neighbours, none, or [{trainer: GLOB, server: GLOB}].
pairs: all

# Still recorded and shown as `fail`, but they do not fail the run.
known_failures:
  # - {trainer: candidate, server: server, probe: protocol, reason: both sides move together}
