# The atlas's frameworks: a recent TRL, ms-swift and verl on each of three releases of vLLM.
# Its results are in docs/results/frameworks, and are the measured squares of the page's grids.
version: 1
defaults: {accelerator: cuda, python: 3.11}

stacks:
  - {vllm: 0.11.2, trl: 1.2.0}
  - {vllm: 0.11.2, ms_swift: 4.6.0}
  - {vllm: 0.11.2, verl: 0.8.0}
  - {vllm: 0.19.1, trl: 1.10.0}
  - {vllm: 0.19.1, ms_swift: 4.6.0}
  - {vllm: 0.19.1, verl: 0.9.0}
  - {vllm: 0.30.0, trl: 1.20.0}
  - {vllm: 0.30.0, ms_swift: 4.6.0}
  - {vllm: 0.30.0, verl: 0.9.0}

pairs: none

known_failures:
  - {stack: "*vllm0.11.2-ms-swift4.6.0", probe: protocol, reason: its plugin for vLLM imports a model that this vLLM lacks}
