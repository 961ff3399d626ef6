version: 1
defaults: {python: 3.11}
stacks:
  - {vllm: 0.19.1, trl: 1.10.0}
  - {name: listed, requirements: project/requirements.txt, role: trainer, env: {STORAGE: "Name=a;Access=made-up-0001"}}
  - {name: project, requirements: project/pyproject.toml, extras: [serve], role: server}
  - {name: built, dockerfile: project/Dockerfile, context: project}
  - {name: existing, interpreter: python3, env: {NCCL_DEBUG: WARN, STORAGE: "Name=a;Access=made-up-0002"}}
  - {name: sources, vllm: 0.11.0, ms_swift: 3.9.0, wheels_only: true, from_source: [jieba], sources: skip}
pairs: [{trainer: listed, server: project}, {trainer: existing, server: existing}]
topology: one-host
known_failures: [{stack: existing, probe: imports, reason: it has no torch}]
