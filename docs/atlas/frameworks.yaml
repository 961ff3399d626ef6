# The atlas's frameworks, with their real trainers: a TRL on each series of vLLM, and ms-swift and verl on some.
# Its results are in docs/results/frameworks.
version: 1
defaults: {accelerator: cuda, python: 3.11}

stacks:
  - {vllm: 0.8.5.post1, trl: [0.16.1, 0.18.2]}
  - {vllm: 0.9.2, trl: 0.20.0}
  - {vllm: 0.10.2, trl: 0.25.1}
  - {vllm: 0.11.2, trl: 1.2.0}
  - {vllm: [0.12.0, 0.13.0], trl: 1.6.0}
  - {vllm: [0.14.1, 0.15.1], trl: 1.7.1}
  - {vllm: 0.16.0, trl: 1.8.0}
  - {vllm: [0.17.1, 0.18.1, 0.19.1], trl: 1.10.0}
  - {vllm: 0.20.2, trl: 1.14.2}
  - {vllm: 0.21.0, trl: 1.15.0}
  - {vllm: 0.22.1, trl: 1.17.1}
  - vllm: [0.23.0, 0.24.0, 0.25.1, 0.26.0, 0.27.1, 0.28.0, 0.29.0, 0.30.0, 0.31.0, 0.32.0, 0.33.0, 0.34.0,
           0.35.0, 0.36.0]
    trl: 1.20.0
  - {vllm: 0.10.2, ms_swift: 3.12.0}
  - {vllm: [0.11.2, 0.19.1, 0.23.0, 0.30.0], ms_swift: 4.6.0}
  - {vllm: 0.11.2, verl: 0.8.0}
  - {vllm: [0.19.1, 0.30.0], verl: 0.9.0}

# A trainer whose server is one release of vLLM ahead, as during an upgrade.
pairs:
  - {trainer: "*vllm0.18.1-trl*", server: "*vllm0.19.1-trl*"}
  - {trainer: "*vllm0.35.0-trl*", server: "*vllm0.36.0-trl*"}

known_failures:
  - {stack: "*trl0.16.1", probe: protocol, reason: its server reads a field that the V1 engine lacks}
  - {stack: "*vllm0.11.2-ms-swift4.6.0", probe: protocol, reason: its plugin for vLLM imports a model that this vLLM lacks}
