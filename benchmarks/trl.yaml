# An upgrade of TRL alone, on the vLLM of the third stack in stacks.yaml.
version: 1
defaults: {vllm: 0.11.0}
stacks:
  - {name: server, role: server, trl: 0.26.0}
  - {name: production, role: trainer, trl: 0.26.0}
  - {name: candidate, role: trainer, trl: 0.26.2}
