# What package metadata does not say. Everything else comes from the resolver.

# vllm-project/vllm-ascend: docs/source/community/versioning_policy.md, and requirements.txt and Dockerfile
# at each tag. For a release that is not listed, vLLM has its number, torch_npu is read from its pins, and
# CANN is that of the listed release before it.
vllm_ascend:
  0.7.3.post1: {vllm: 0.7.3, torch_npu: 2.5.1, cann: 8.1.RC1}
  0.9.1: {vllm: 0.9.1, torch_npu: 2.5.1.post1, cann: 8.2.RC1}
  0.11.0: {vllm: 0.11.0, torch_npu: 2.7.1, cann: 8.3.RC2}
  0.13.0: {vllm: 0.13.0, torch_npu: 2.8.0.post2, cann: 8.5.0}
  0.18.0: {vllm: 0.18.0, torch_npu: 2.9.0, cann: 8.5.1, overrides: [opencv-python-headless==4.11.0.86]}
  0.23.0: {vllm: 0.23.0, torch_npu: 2.10.0.post4, cann: 9.1.0}

# Left out of an Ascend stack. The first four are CUDA kernels that the vLLM wheel asks for, and that an
# install by vllm-ascend's own Dockerfile lacks. arctic-inference has no wheel at the pinned version.
dropped_on_ascend: [xformers, triton, flashinfer-python, flashinfer-cubin, arctic-inference, triton-ascend]
# These stay if the index has the release that vllm-ascend pins. Some are only on Huawei's own index.
kept_where_found: [triton-ascend]

# The torch_npu releases made for each CANN. Ascend/pytorch: README.md.
torch_npu_by_cann:
  8.0.0: [2.1.0.post10, 2.3.1.post4, 2.4.0.post2]
  8.1.RC1: [2.1.0.post12, 2.3.1.post6, 2.4.0.post4, 2.5.1]
  8.2.RC1: [2.1.0.post13, 2.5.1.post1, 2.6.0]
  8.3.RC1: [2.1.0.post17, 2.6.0.post3, 2.7.1, 2.7.1.post1, 2.8.0]
  8.5.0: [2.6.0.post5, 2.7.1.post2, 2.8.0.post2, 2.9.0]
  9.0.0: [2.7.1.post4, 2.8.0.post4, 2.9.0.post2, 2.10.0]
# Further pairings from vllm-ascend's versioning_policy.md.
torch_npu_also_on:
  2.5.1: [8.0.0]

# Dependencies whose releases of the time were withdrawn. A stack that needs one goes without it.
withdrawn:
  - pyairports  # through outlines, for vLLM 0.5 and 0.6; only guided decoding reads it
