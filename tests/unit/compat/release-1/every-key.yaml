version: 1
defaults: {python: 3.11}
stacks:
  - {vllm: [0.8.5.post1, latest], torch: 2.6.0+cu124, cuda: 12.4, nccl: 2.27.3, force: true}
  - {torch: 2.8.0, packages: [trl==0.26.0, "ms-swift[llm]>=3.8", flash-attn], env: {NCCL_P2P_DISABLE: 1}}
  - {name: named, torch: [2.7.1, 2.8.0], python: [3.10, 3.12], as_of: 2025-10-06, wheels_only: true}
  - {vllm_ascend: 0.11.0, vllm: 0.11.0, torch: 2.7.1, torch_npu: 2.7.1, cann: 8.3.rc2, chip: a3, arch: arm64}
  - {accelerator: npu, torch: latest, as_of: today}
  - {image: example/train:2026-11}
  - {base: example/base:1, torch: 2.8.0, template: own.j2}
exclude: [{python: 3.12, torch: 2.7.1}]
probes: [engine]
topology: one-host
pairs: [{trainer: "named*", server: "*vllm0.8*"}]
known_failures: [{stack: "*forced", probe: abi, reason: built against another torch}]
