"""What the name of a base image tells of the Python packages in it."""

import re
from dataclasses import replace

from stackshake.inputs.collector import Collector
from stackshake.inputs.model import RequirementLine, TorchBuild
from stackshake.inputs.places import Excerpt, SourceFile
from stackshake.inputs.shell import is_unknown
from stackshake.util.text import line as one_line
from stackshake.util.versions import numbers, specifier

_RELEASE = r"\d+\.\d+(?:\.\d+)?(?:\.?(?:rc|post)\d+)*"
# The images that hold one release of a package with its dependencies, by the end of their names.
_RELEASE_IMAGES = {
    "vllm/vllm-openai": "vllm",
    "lmsysorg/sglang": "sglang",
    "ascend/vllm-ascend": "vllm-ascend",
    "pytorch/pytorch": "torch",
    "rayproject/ray": "ray",
    "anyscale/ray": "ray",
}
# Those that hold no package of a stack.
_BARE_IMAGES = re.compile(
    r"scratch|python|ubuntu|debian|fedora|centos|rockylinux|almalinux|amazonlinux|alpine|busybox|buildpack-deps"
    r"|openeuler|ubi\d*(-minimal)?|cuda|cuda-dl-base|cann|uv|miniconda3?|miniforge3?|mambaforge|micromamba"
)
_IN_TAG = re.compile(
    rf"(?<![a-z])(?:py)?(torch|vllm|sglang|transformers|trl|deepspeed)[-_]?v?({_RELEASE})", re.IGNORECASE
)


def add_base_image(found: Collector, source: SourceFile, image: Excerpt) -> None:
    place = source.place(image.start or 0)
    reference = image.text.partition("@")[0]
    repository, tag = (reference, "") if ":" not in reference.rpartition("/")[2] else reference.rsplit(":", 1)
    last = repository.rpartition("/")[2]
    if python := re.search(
        r"^(3)\.(\d+)" if last == "python" else r"(?<![a-z])py(?:thon)?-?(3)\.?(\d\d|[89])", tag
    ):
        found.python_pin = f"{python[1]}.{python[2]}"
    cuda = re.search(r"^(\d\d)\.(\d)" if last == "cuda" else r"(?<![a-z])cu(?:da)?-?(1\d)\.?(\d)", tag)
    if cuda:
        found.cuda = f"{cuda[1]}.{cuda[2]}"
    if _BARE_IMAGES.fullmatch(last):
        return

    name = next((name for end, name in _RELEASE_IMAGES.items() if f"/{repository}".endswith(f"/{end}")), "")
    release = re.match(rf"v?({_RELEASE})(?![\w.])(?!.*(rocm|nightly|dev\d))", tag)
    is_latest = tag in ("latest", "") and "@" not in image.text
    if name and (release or is_latest):
        line = RequirementLine(name=name, place=place, is_in_image=True)
        if release:
            start = len(repository) + 1
            span = image.span(start + release.start(1), start + release.end(1), "bare")
            # A digest would go on naming the old image.
            place = replace(place, span=None if "@" in image.text else span)
            line = replace(line, specifier=f"=={release[1]}", place=place)
        if cuda and name == "torch":
            line = line.with_build(f"cu{cuda[1]}{cuda[2]}")
        elif cuda and name != "ray":
            found.build = TorchBuild(name=f"cu{cuda[1]}{cuda[2]}", place=place)
        if name == "vllm" and (is_latest or numbers(line.exact or "") >= (0, 7)):
            found.python_pin = "3.12"
        found.requirements.append(line)
        return

    if is_unknown(image.text):
        found.cannot_read("variable", place, "the base image depends on an ARG that has no default", name)
        return
    found.cannot_read("image", place, f"the packages of the image {one_line(reference, 150)} are not known")
    for stated in _IN_TAG.finditer(tag):
        wanted = specifier("", stated[2])
        found.requirements.append(
            RequirementLine(name=stated[1].lower(), specifier=wanted, place=place, is_in_image=True)
        )
