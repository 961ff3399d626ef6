"""The sets of versions for which the page holds the answer of `stackshake check`."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from stackshake.catalogue import api_index, components
from stackshake.checking.releases import releases
from stackshake.frameworks import FRAMEWORKS

ENGINE = "vllm"
# The frameworks that get a grid against the engine.
TRAINERS = tuple(
    key
    for key, framework in FRAMEWORKS.items()
    if key != ENGINE
    and api_index.releases(key)
    and any(entry.engine == ENGINE for entry in framework.entry_points)
)
_TITLES = {"vllm": "vLLM", "trl": "TRL", "sglang": "SGLang"}

Point = tuple[str, ...]  # a version for each key of a grid


@dataclass(frozen=True)
class VersionGrid:
    """Every combination of the indexed releases of a few components, in one stack or in a pair."""

    keys: tuple[str, ...]  # the stack's, or the trainer's
    server: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return "/".join(filter(None, map(",".join, (self.keys, self.server))))

    @property
    def all_keys(self) -> tuple[str, ...]:
        return self.keys + self.server

    def axes(self) -> list[Sequence[str]]:
        """The releases of each key. Where the source of all was read, only the releases that were read."""
        read = len(self.all_keys) > 1 and all(map(api_index.releases, self.all_keys))
        return [list(api_index.releases(key)) if read else releases(key) for key in self.all_keys]

    def points(self) -> Iterator[Point]:
        return itertools.product(*self.axes())

    def sides(self, point: Point) -> tuple[Mapping[str, str], Mapping[str, str] | None]:
        """The arguments of `check`."""
        server = dict(zip(self.server, point[len(self.keys) :], strict=True))
        return dict(zip(self.keys, point, strict=False)), server or None


ENGINE_PAIRS = VersionGrid((ENGINE,), (ENGINE,))
TRANSFORMERS = VersionGrid((ENGINE, "transformers"))
GRIDS = (
    *(VersionGrid((key,)) for key in (*components.core(), *TRAINERS)),
    *(VersionGrid((key, ENGINE)) for key in TRAINERS),
    VersionGrid(("vllm_ascend", ENGINE)),
    VersionGrid(("torch_npu", "torch")),
    VersionGrid((ENGINE, "torch")),
    VersionGrid(("vllm_ascend", "torch_npu")),
    TRANSFORMERS,
    ENGINE_PAIRS,
    VersionGrid(("torch",), ("torch",)),
    VersionGrid(("trl",), ("trl",)),
)


def title(key: str) -> str:
    """A component's name in a sentence."""
    return _TITLES.get(key) or components.distribution(key)
