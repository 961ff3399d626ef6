# The third stack shares its torch with the first, and the fourth differs from the third in NCCL alone.
version: 1
stacks:
  - vllm: [0.10.2, 0.8.5.post1, 0.11.0]
  - {vllm: 0.11.0, nccl: 2.27.5}
