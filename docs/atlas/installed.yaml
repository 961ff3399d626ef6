# Frameworks whose real trainer was run against vLLM's real engine. The results are in docs/results/frameworks.
# Each was probed as a virtual environment under envs/. To make one again, install the `packages` of its result.
version: 1

stacks:
  - {name: vllm0.11.0-ms-swift3.12.0, interpreter: envs/vllm0.11.0-ms-swift3.12.0}
  - {name: vllm0.19.1-ms-swift4.6.0, interpreter: envs/vllm0.19.1-ms-swift4.6.0}
  - {name: vllm0.19.1-trl1.10.0, interpreter: envs/vllm0.19.1-trl1.10.0}
  - {name: vllm0.35.0-trl1.20.0, interpreter: envs/vllm0.35.0-trl1.20.0}
  - {name: vllm0.8.5.post1-trl0.18.2, interpreter: envs/vllm0.8.5.post1-trl0.18.2}

pairs: none
