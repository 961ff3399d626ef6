# What `check` and the `imports` probe know of packages by name. The frameworks' own parts are in frameworks/.

# What users import of each distribution, as "module" or "module:name". A bare import of a lazy package proves
# nothing. One that a release does not have is passed over; a distribution that is not here is just imported.
usual:
  accelerate: ["accelerate:Accelerator"]
  bitsandbytes: ["bitsandbytes"]
  compressed-tensors: ["compressed_tensors"]
  datasets: ["datasets:load_dataset"]
  deepspeed: ["deepspeed"]
  diffusers: ["diffusers:DiffusionPipeline"]
  flash-attn: ["flash_attn:flash_attn_func"]
  huggingface-hub: ["huggingface_hub:snapshot_download", "huggingface_hub:HfApi"]
  liger-kernel: ["liger_kernel.transformers:apply_liger_kernel_to_llama"]
  lightning: ["lightning:Trainer"]
  llamafactory: ["llamafactory.train.tuner:run_exp"]
  llmcompressor: ["llmcompressor:oneshot"]
  lm-eval: ["lm_eval:simple_evaluate"]
  megatron-core: ["megatron.core"]
  ms-swift: ["swift"]
  openai: ["openai:OpenAI"]
  peft: ["peft:LoraConfig", "peft:get_peft_model"]
  sentence-transformers: ["sentence_transformers:SentenceTransformer"]
  sglang: ["sglang"]
  tensordict: ["tensordict:TensorDict"]
  torchao: ["torchao.quantization:quantize_"]
  torchdata: ["torchdata.stateful_dataloader:StatefulDataLoader"]
  transformers: ["transformers:AutoTokenizer", "transformers:AutoModelForCausalLM", "transformers:Trainer"]
  trl: ["trl:SFTTrainer", "trl:DPOTrainer", "trl:GRPOTrainer"]
  verl: ["verl"]
  vllm: ["vllm:LLM", "vllm:SamplingParams"]
  xformers: ["xformers.ops"]

# What else a run on each accelerator loads, behind a look at the hardware. Only `check` follows these.
on_accelerator:
  cuda:
    vllm: ["vllm.platforms.cuda", "vllm.v1.worker.gpu_worker"]
  ascend:
    vllm-ascend:
      - vllm_ascend.platform
      - vllm_ascend.patch.platform
      - vllm_ascend.worker.worker_v1
      - vllm_ascend.worker.worker
      - vllm_ascend.patch.worker

# The groups of entry points whose functions a package calls as it starts, whoever has declared them.
plugin_groups:
  vllm: [vllm.platform_plugins, vllm.general_plugins]

# By module, those that it finds by listing folders, and imports as it is imported itself.
discovered:
  triton: [triton.backends.nvidia.driver]

# Top-level modules that are no file of any wheel, with the accelerators and distributions that provide them.
provided_by:
  distutils: [setuptools]
  acl: [ascend]
  auto_tune: [ascend]
  hccl: [ascend]
  llm_datadist: [ascend]
  op_compile_tool: [ascend]
  tbe: [ascend]
  te: [ascend]
  torchair: [torch-npu]

# By distribution, the top-level packages that copy their own names and modules into it as they are imported.
extended_by:
  torch: [torch_npu]

# Large packages that fit what they declare. Only what others use of them is read, and no body of a function.
opaque:
  [jax, matplotlib, mpmath, networkx, numpy, pydantic, pygments, rich, scikit-learn, scipy, sympy, tensorflow,
   torch, typing-extensions]

# Classes and functions whose source is not read, with the name of the model in analysis/models/.
stand_ins:
  packaging.version.parse: packaging.version.Version
  packaging.version.Version: packaging.version.Version
  packaging.version.InvalidVersion: packaging.version.InvalidVersion
  packaging.specifiers.SpecifierSet: packaging.specifiers.SpecifierSet
  packaging.requirements.Requirement: packaging.requirements.Requirement
  importlib_metadata.version: importlib.metadata.version
  importlib_metadata.distribution: importlib.metadata.distribution
  importlib_metadata.metadata: importlib.metadata.metadata
  importlib_metadata.PackageNotFoundError: importlib.metadata.PackageNotFoundError
  pkg_resources.get_distribution: importlib.metadata.distribution
  pkg_resources.DistributionNotFound: importlib.metadata.PackageNotFoundError
  typing_extensions.deprecated: stackshake.marks
  typing_extensions.override: stackshake.first
  torch.torch_version.TorchVersion: stackshake.VersionText
  torch._running_with_deploy: stackshake.false
  torch.distributed.is_available: stackshake.true
  torch._ops._Ops.load_library: stackshake.load_library

# Compiled base classes whose subclasses take their fields as arguments, as a dataclass does.
records: [msgspec._core.Struct]

# By accelerator, the modules that compiled code fills, and the files that list with what. A plugin for another
# accelerator adds names that no file lists.
stubs:
  cuda:
    torch:
      files: [torch/_C/__init__.pyi, torch/_C/_VariableFunctions.pyi]
      unlisted: "_.*|u?int[1-7]|bit|[A-Z].*"
