# The atlas: the newest release of each vLLM series, and each vllm-ascend release that has a recipe.
# Its results are in docs/results/atlas, which `stackshake check` draws on.
version: 1
defaults: {accelerator: cuda, python: 3.11}

stacks:
  - vllm: [0.6.6.post1, 0.7.3, 0.8.5.post1, 0.9.2, 0.10.2, 0.11.2, 0.12.0, 0.13.0, 0.14.1, 0.15.1, 0.16.0,
           0.17.1, 0.18.1, 0.19.1, 0.20.2, 0.21.0, 0.22.1, 0.23.0, 0.24.0, 0.25.1, 0.26.0, 0.27.1, 0.28.0,
           0.29.0, 0.30.0, 0.31.0, 0.32.0, 0.33.0, 0.34.0, 0.35.0, 0.36.0]
  - {accelerator: ascend, vllm_ascend: [0.7.3.post1, 0.9.1, 0.11.0, 0.13.0, 0.18.0, 0.23.0]}

pairs: neighbours

known_failures:
  - &barrier
    trainer: "*vllm0.8.*"
    server: "*vllm0.9.*"
    probe: stateless-group
    reason: vLLM 0.9 changed the protocol of StatelessProcessGroup.barrier
  - {<<: *barrier, trainer: "*vllm0.9.*", server: "*vllm0.8.*"}
  - {stack: "*vllm-ascend0.7.3.post1", probe: build, reason: it was released as source only}
