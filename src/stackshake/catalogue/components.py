"""The components of a stack: each thing that has a version in matrix.yaml, a result or a report."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class VersionForm:
    """How people write a version that is not a Python package's, and its one spelling."""

    pattern: str
    example: str
    spell: Callable[[re.Match[str]], str]


@dataclass(frozen=True, kw_only=True)
class Component:
    """A package, library or tool whose version tells one stack from another."""

    key: str
    module: str | None = None  # the name to import, if it is a Python package
    wheels: str | None = None  # for a library that torch takes from a wheel: the pattern of the wheels' names
    usual_wheel: str | None = None  # the likeliest of those, if a stack may swap it for another release
    accelerator: str | None = None  # the only one that has it
    axis: int | None = None  # its place in a stack's id, if matrix.yaml has a key for it
    label: str | None = None  # what an id calls it, if not by its key
    core: int | None = None  # its place among the packages that decide a stack's others, and its date
    brings: tuple[str, ...] = ()  # what an install of it brings along
    headline: int | None = None  # its place among the versions that tables show
    aliases: tuple[str, ...] = ()  # other words for it in reports
    form: VersionForm | None = None

    @property
    def distribution(self) -> str | None:
        """Its name on a package index, if it is a Python package."""
        return distribution(self.key) if self.module else None

    @property
    def replaceable(self) -> bool:
        return self.usual_wheel is not None

    def wheels_among(self, packages: Iterable[str]) -> list[str]:
        """The names in `packages` of the wheels that carry this library."""
        return [name for name in packages if self.wheels and re.fullmatch(self.wheels, name)]


# In the order of the version string. Accelerators and frameworks that are registered later add theirs.
COMPONENTS = {
    component.key: component
    for component in (
        Component(key="python", axis=0, label="py", headline=17),
        Component(
            key="torch",
            module="torch",
            axis=3,
            core=3,
            brings=("torch_npu", "cann", "nccl", "cuda"),
            headline=2,
            aliases=("pytorch",),
        ),
        Component(
            key="vllm",
            module="vllm",
            axis=2,
            core=1,
            brings=("vllm_ascend", "torch_npu", "torch", "cann", "nccl", "cuda"),
            headline=1,
        ),
        Component(
            key="nccl",
            wheels=r"nvidia-nccl-cu\d+",
            usual_wheel="nvidia-nccl-cu12",
            accelerator="cuda",
            axis=7,
            headline=4,
            form=VersionForm(
                r"v?(\d+\.\d+(\.\d+)?(\.post\d+)?)(-\d)?(\+cu[\w.]+)?",
                "an NCCL version such as 2.27.3",
                lambda found: found[1],
            ),
        ),
        Component(
            key="cuda",
            wheels=r"nvidia-cuda-runtime(-cu\d+)?",
            accelerator="cuda",
            axis=6,
            label="cu",
            headline=6,
            form=VersionForm(
                r"(?:cu(?:da)?|v)? ?(1\d)\.?(\d)(\.\d+)?",
                "a CUDA version such as 12.6",
                lambda found: f"{found[1]}.{found[2]}",
            ),
        ),
        Component(
            key="driver",
            form=VersionForm(r"\d[\w.]{0,30}", "a driver version such as 570.86.15", lambda found: found[0]),
        ),
        Component(
            key="cann",
            accelerator="ascend",
            axis=5,
            headline=5,
            form=VersionForm(
                r"v?(\d+\.\d+)(?:(\.\d+)|[.-]?(rc\d+))((?:\.(?:alpha|beta|rc)?\d+)?)",
                "a CANN version such as 8.2.RC1 or 8.5.0",
                lambda found: found[1] + (found[2] or f".{found[3].upper()}") + found[4].lower(),
            ),
        ),
        Component(
            key="torch_npu",
            module="torch_npu",
            accelerator="ascend",
            axis=4,
            core=2,
            brings=("torch", "cann"),
            headline=3,
        ),
        Component(
            key="vllm_ascend",
            module="vllm_ascend",
            accelerator="ascend",
            axis=1,
            core=0,
            brings=("vllm", "torch_npu", "torch", "cann"),
            headline=0,
        ),
        Component(key="trl", module="trl", axis=8, headline=7),
        Component(key="ms_swift", module="swift", axis=9, headline=8, aliases=("swift",)),
        Component(key="transformers", module="transformers", axis=12),
        Component(key="verl", module="verl", axis=10, headline=9),
        Component(key="sglang", module="sglang", axis=11, headline=10),
        Component(key="deepspeed", module="deepspeed", axis=13),
        Component(key="flash_attn", module="flash_attn", axis=14),
    )
}


# The packages that are built for one release of torch, and so move with it.
TORCH_FAMILY = ("torch", "torchvision", "torchaudio")


def distribution(key: str) -> str:
    """The name on a package index of the component with this key."""
    return key.replace("_", "-")


def axes() -> tuple[str, ...]:
    """The keys of a stack that hold a version, in the order of its id."""
    return _ranked("axis")


def core() -> tuple[str, ...]:
    """The packages that make a stack, starting with the one that decides the others."""
    return _ranked("core")


def headline() -> tuple[str, ...]:
    """The versions that people ask about, in the order in which they are shown."""
    return _ranked("headline")


def packages() -> tuple[str, ...]:
    """The keys of all Python packages."""
    return tuple(key for key, component in COMPONENTS.items() if component.module)


def add_ons() -> tuple[str, ...]:
    """The packages that are installed on top of the core, such as a trainer."""
    return tuple(key for key in packages() if key not in core())


def only_for(accelerator: str) -> tuple[str, ...]:
    """The keys that no other accelerator has, in the order of an id."""
    return tuple(key for key in axes() if COMPONENTS[key].accelerator == accelerator)


def foreign_to(accelerator: str) -> tuple[str, ...]:
    """The keys that only other accelerators have."""
    return tuple(
        key for key, component in COMPONENTS.items() if component.accelerator not in (None, accelerator)
    )


def version_string(accelerator: str, arch: str, versions: Mapping[str, str]) -> str:
    """The one line that `doctor` prints and `repro` takes back."""
    fields = {"accelerator": accelerator, "arch": arch} | {key: versions.get(key) for key in COMPONENTS}
    return " ".join(
        f"{key}={re.sub(r'[^A-Za-z0-9_.+!-]', '_', text)}" for key, text in fields.items() if text
    )


def _ranked(field: Literal["axis", "core", "headline"]) -> tuple[str, ...]:
    places = {key: getattr(component, field) for key, component in COMPONENTS.items()}
    return tuple(sorted((key for key in places if places[key] is not None), key=places.__getitem__))
