"""The kind of machine that a report comes from."""

import re
from collections import Counter
from collections.abc import Collection

# Ascend's stack is built from CUDA's and keeps its words, so each sign of Ascend counts for more.
_ASCEND = re.compile(
    r"(?<![a-z_])(?:torch[-_]npu|vllm[-_]ascend|npu-smi|cann(?![a-z])|hccl|ascend(?!ing)|npus?(?![a-z])"
    r"|davinci|atlas[ _]?\d00"
    r"|910[abc]|310p|mindie|e[ij]000\d|libatb|acl api)|昇腾|晟腾"
)
_CUDA = re.compile(
    r"nccl|(?<![a-z])(?:nvidia(?![ -]driver version ?: could)|libcu[a-z]+\.so|libtorch_cuda|cublas|geforce"
    r"|tesla|rtx|[ahv]100|[ah]800|h200?|b200|l40s?"
    r"|[345]090|sm_\d\d+|platform cuda"
    r"|cuda(?: error| out of| gpu| device|_visible| driver|:\d|[ :=-]{0,3}1\d\.\d)"
    r"|cu1[1-3]\d)(?![\d])"
)
# ROCm keeps CUDA's and NCCL's words too, so only NVIDIA's own hardware and builds count against it.
# collect_env names ROCm and HIP on every machine, with no version.
_ROCM = re.compile(
    r"(?<![a-z])(?:rocm(?:[ :=/-]{0,3}v?\d\.\d|/(?:vllm|pytorch|sgl)|-smi|[a-z ]{1,25}: \d\.\d)|platform rocm"
    r"|(?:on|with|for|under) rocm|\[rocm\]|rccl(?![a-z])|mi[23]\d\d[ax]?(?!\w)|gfx\d{2,4}[a\d]|radeon"
    r"|amd (?:instinct|gpu)|hip (?:error|out of memory|runtime version ?: \d)|hip_visible|libamdhip)"
)
_NVIDIA = re.compile(
    r"(?<![a-z\d])(?:geforce|tesla|rtx|[ahv]100|[ah]800|h200?|b200|l40s?|cu1[1-3]\d|platform cuda"
    r"|nvidia-smi \d{3}|driver version *: [3-7]\d\d|build pytorch *: 1\d)(?!\d)"
)
_ARCH = re.compile(r"(?<![a-z])(?:(?P<x86_64>x86[_-]64|amd64)|(?P<aarch64>aarch64|arm64|kunpeng|鲲鹏|gh200))")
_CHIPS = {
    "a3": r"910_93|910c(?![a-z\d])|(?:atlas|800[it]|ascend)[ \w]{0,10}a3\b|\d-a3\b",
    "910b": r"(?<![\da-f])910b|(?:atlas|800[it]|ascend)[ \w]{0,10}a2\b",
    "310p": r"(?<!\d)310p|300i",
    "910": (
        r"(?:ascend|昇腾)[ -]?910(?:a|pro|premium)?(?![a-z\d_])|(?<![\da-fx])910(?:a|pro[ab]|premiuma)"
        r"(?![a-z\d])"
    ),
}


def accelerator(lower: str, keys: Collection[str]) -> str | None:
    if said := re.search(r"\baccelerator[=:] ?(cuda|ascend|npu|rocm)\b", lower):
        return "ascend" if said[1] == "npu" else said[1]
    if not {"cann", "torch_npu", "vllm_ascend"}.isdisjoint(keys):
        return "ascend"
    # Issue forms and collect_env name both kinds, whichever is there.
    lower = re.sub(
        r"gpus? ?(?:/|or) ?npus?|npus? ?(?:/|or) ?gpus?|(?:npu|cann)[a-z ]{0,20}: *(?:false|n/a|none)",
        "",
        lower,
    )
    ascend, cuda = len(set(_ASCEND.findall(lower))), len(set(_CUDA.findall(lower)))
    rocm = len(set(_ROCM.findall(lower)))
    if rocm > ascend and rocm >= len(set(_NVIDIA.findall(lower))):
        return "rocm"
    if ascend and 2 * ascend >= cuda:
        return "ascend"
    return "cuda" if cuda or not {"cuda", "nccl"}.isdisjoint(keys) else None


def arch(lower: str) -> str | None:
    said = re.search(r"\barch(?:itecture)?[=:] *(x86_64|aarch64)", lower)
    seen = Counter(found.lastgroup for found in _ARCH.finditer(lower))
    return said[1] if said else max(seen, key=seen.__getitem__, default=None)


def chip(lower: str) -> str | None:
    return next((name for name, pattern in _CHIPS.items() if re.search(pattern, lower)), None)
