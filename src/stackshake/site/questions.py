"""The sets of versions for which the page holds the answer of `stackshake check`."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from stackshake.catalogue import api_index, components
from stackshake.checking.releases import releases

ENGINE = "vllm"
# The frameworks that get a grid against the engine.
GRIDS = ("trl", "ms_swift", "verl")
_TITLES = {"vllm": "vLLM", "trl": "TRL"}

Point = tuple[str, ...]  # a version for each key of a sheet


@dataclass(frozen=True)
class Sheet:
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
        """Beside a release whose source was read, only such releases."""
        read = len(self.all_keys) > 1 and all(map(api_index.releases, self.all_keys))
        return [list(api_index.releases(key)) if read else releases(key) for key in self.all_keys]

    def points(self) -> Iterator[Point]:
        return itertools.product(*self.axes())

    def sides(self, point: Point) -> tuple[Mapping[str, str], Mapping[str, str] | None]:
        """The arguments of `check`."""
        server = dict(zip(self.server, point[len(self.keys) :], strict=True))
        return dict(zip(self.keys, point, strict=False)), server or None


ENGINE_PAIRS = Sheet((ENGINE,), (ENGINE,))
TRANSFORMERS = Sheet((ENGINE, "transformers"))
SHEETS = (
    *(Sheet((key,)) for key in (*components.core(), *GRIDS)),
    *(Sheet((key, ENGINE)) for key in GRIDS),
    Sheet(("vllm_ascend", ENGINE)),
    Sheet(("torch_npu", "torch")),
    Sheet((ENGINE, "torch")),
    Sheet(("vllm_ascend", "torch_npu")),
    TRANSFORMERS,
    ENGINE_PAIRS,
    Sheet(("torch",), ("torch",)),
    Sheet(("trl",), ("trl",)),
)


def title(key: str) -> str:
    """A component's name in a sentence."""
    return _TITLES.get(key) or components.distribution(key)
