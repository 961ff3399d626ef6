"""The versions that a report does not state, from its tracebacks and from pins in both directions."""

import re
from collections.abc import Iterable, Mapping, Sequence

from stackshake.catalogue import recipes, release_index
from stackshake.catalogue.components import COMPONENTS
from stackshake.reports.fingerprint import Clue, best_match
from stackshake.reports.model import Version, VersionDisagreement
from stackshake.util.versions import agree, numbers

# The packages of the release index, from the bottom of a stack up.
INDEXED = ("torch", "vllm", "vllm_ascend", "torch_npu")


def _base(version: str) -> str:
    return ".".join(map(str, numbers(version)[:3]))


def _releases(key: str, version: Version) -> list[str]:
    """Those that a stated version may be. What follows from an ambiguous one is as open as it is."""
    values = (version.value, *version.candidates) if version.ambiguous else (version.value,)
    fitting = {release for value in values for release in release_index.matching(key, value)}
    return [release for release in release_index.releases(key) if release in fitting]


class _Inference:
    """The releases that each package may be. Evidence comes in order of trust, and only ever narrows."""

    def __init__(self, stated: Mapping[str, Version], date: str) -> None:
        self.date = date
        self.stated = stated
        self.fitting = {key: _releases(key, stated[key]) for key in INDEXED if key in stated}
        self.reasons: dict[str, list[str]] = {}
        self.preferred: dict[str, Sequence[str]] = {}  # those that go with the releases already chosen

    def narrow(self, key: str, allowed: Iterable[str], reason: str) -> None:
        known, wanted = self.fitting.get(key), set(allowed)
        left = [
            release
            for release in (release_index.releases(key) if known is None else known)
            if release in wanted
        ]
        if left and left != known:
            self.fitting[key] = left
            self.reasons.setdefault(key, []).append(reason)

    def name(self, key: str) -> str:
        fitting = self.fitting.get(key, [])
        if key in self.stated:
            version = self.stated[key]
            return f"{key} {' or '.join((version.value, *version.candidates * version.ambiguous))}"
        return f"{key} {fitting[0]}" + (f" to {fitting[-1]}" if len(fitting) > 1 else "")

    def follow(self, source: str, key: str, pins: Mapping[str, Sequence[str]], relation: str) -> None:
        """Narrow `key` to what the fitting releases of `source` go with."""
        if self.fitting.get(source):
            allowed = [target for release in self.fitting[source] for target in pins.get(release, ())]
            self.narrow(key, allowed, f"{relation} {self.name(source)}")

    def follow_back(self, source: str, key: str, pins: Mapping[str, Sequence[str]], relation: str) -> None:
        if self.fitting.get(source):
            allowed = [
                release for release, targets in pins.items() if set(targets) & set(self.fitting[source])
            ]
            self.narrow(key, allowed, f"{relation} {self.name(source)}")

    def likeliest(self, key: str) -> str:
        """The newest final release that was out when the log was written, and has a wheel for its Python."""
        python = ".".join(self.stated["python"].value.split(".")[:2]) if "python" in self.stated else None

        def merit(version: str) -> tuple[bool, ...]:
            release = release_index.releases(key)[version]
            runs = not python or not release.pythons or python in release.pythons
            existed = not self.date or release.date <= self.date
            return (
                key in self.stated and agree(version, self.stated[key].value),
                version in self.preferred.get(key, ()),
                existed,
                not release.withdrawn,
                runs,
                "rc" not in version,
            )

        return max(reversed(self.fitting[key]), key=merit)


def pins_of(package: str, target: str) -> dict[str, list[str]]:
    """The releases of `target` that each release of `package` goes with."""
    found: dict[str, list[str]] = {}
    for version, release in release_index.releases(package).items():
        pin = release.pins.get(target, "").removesuffix(".*")
        if target not in INDEXED:
            found[version] = [pin] if pin else []
            continue
        if target == "torch" and not pin:
            pin = _base(version if package == "torch_npu" else release.pins.get("torch_npu", ""))
        found[version] = release_index.matching(target, re.sub(r"\.dev\d+$", "", pin)) if pin else []
    # Some release candidates pin nothing; the release that they led to speaks for them.
    series = {_base(version): targets for version, targets in found.items() if targets}
    return {version: targets or series.get(_base(version), []) for version, targets in found.items()}


def infer(
    stated: Mapping[str, Version], clues: Sequence[Clue], accelerator: str | None, used: set[str], date: str
) -> tuple[dict[str, Version], list[VersionDisagreement]]:
    """The stated versions, and those that follow from their pins.

    `stated` with what follows from it. `used` holds the packages that the report shows to be there,
    and `date` is the last day in its logs, if they have one.
    """
    state, conflicts = _Inference(stated, date), []
    for key in INDEXED:
        match = best_match(key, clues)
        if not match:
            continue
        state.narrow(key, match.releases, match.evidence)
        is_release = key in stated and stated[key].value.partition("+")[0] in release_index.releases(key)
        if is_release and set(state.fitting[key]).isdisjoint(match.releases) and len(match.clues) >= 3:
            chosen, other = stated[key].value, match.releases[-1]
            detail = f"{key} is stated as {chosen}, but the log looks like {other}: {match.evidence}"
            conflicts.append(VersionDisagreement(key=key, chosen=chosen, other=other, detail=detail))
    # ROCm's builds of vLLM have pins of their own, and its torch has neither CUDA nor NCCL.
    link = _link_ascend if accelerator == "ascend" else _link_cuda
    links = [] if accelerator == "rocm" else link(state, used)

    # Choose from the top down, so that the chosen releases go with one another.
    versions = dict(stated)
    for key in ("vllm_ascend", "vllm", "torch", "torch_npu"):
        fitting = state.fitting.get(key)
        if not fitting:
            continue
        value = state.likeliest(key)
        if key not in stated:
            others = tuple(release for release in fitting if release != value)
            evidence = "; ".join(state.reasons[key])
            versions[key] = Version(value=value, origin="inferred", evidence=evidence, candidates=others)
        for source, target, pins in links:
            if source == key:
                state.preferred[target] = pins[value]
    if accelerator == "ascend":
        versions = _cann(versions) | versions
    elif accelerator != "rocm":
        versions = _cuda_libraries(versions, state, conflicts) | versions
    return {key: versions[key] for key in COMPONENTS if key in versions}, conflicts


_Link = tuple[str, str, Mapping[str, Sequence[str]]]


def _link_cuda(state: _Inference, used: set[str]) -> list[_Link]:
    pins = pins_of("vllm", "torch")
    if "vllm" in state.stated:
        state.follow("vllm", "torch", pins, "pinned by")
    if (nccl := state.stated.get("nccl")) and not nccl.ambiguous:
        fitting = [
            v
            for v, release in release_index.releases("torch").items()
            if agree(release.pins["nccl"], nccl.value)
        ]
        state.narrow("torch", fitting, f"it pins NCCL {nccl.value}")
    state.follow("vllm", "torch", pins, "pinned by")
    if "vllm" in used:
        state.follow_back("torch", "vllm", pins, "it pins")
    return [("vllm", "torch", pins)]


def _link_ascend(state: _Inference, used: set[str]) -> list[_Link]:
    plugin_vllm = {
        plugin: release_index.matching("vllm", _base(plugin))
        for plugin in release_index.releases("vllm_ascend")
    }
    plugin_torch, plugin_npu = pins_of("vllm_ascend", "torch"), pins_of("vllm_ascend", "torch_npu")
    npu_torch = pins_of("torch_npu", "torch")
    state.follow_back("vllm", "vllm_ascend", plugin_vllm, "made for")
    if "torch_npu" in state.stated:
        state.follow("torch_npu", "torch", npu_torch, "pinned by")
    if "vllm_ascend" in used:
        state.follow_back("torch", "vllm_ascend", plugin_torch, "it pins")
    state.follow("vllm_ascend", "vllm", plugin_vllm, "goes with")
    state.follow("vllm_ascend", "torch", plugin_torch, "pinned by")
    state.follow("torch_npu", "torch", npu_torch, "pinned by")
    if state.fitting.get("torch"):
        # torch_npu exists for one patch release of each torch; the others share its minor version.
        series = {numbers(release)[:2] for release in state.fitting["torch"]}
        state.follow_back("torch", "torch_npu", npu_torch, "made for")
        near = [release for release in npu_torch if numbers(release)[:2] in series]
        state.narrow("torch_npu", near, f"made for the series of {state.name('torch')}")
        if "torch" not in state.stated:
            state.preferred["torch"] = [release for targets in npu_torch.values() for release in targets]
    if state.fitting.get("torch_npu") and (cann := state.stated.get("cann")):
        made = recipes.torch_npu_by_cann().get(cann.value.upper(), ())
        state.narrow("torch_npu", made, f"made for CANN {cann.value}")
    state.follow("vllm_ascend", "torch_npu", plugin_npu, "pinned by")
    torch_npu = {
        torch: [npu for npu, pins in npu_torch.items() if torch in pins]
        for torch in release_index.releases("torch")
    }
    return [
        ("vllm_ascend", "vllm", plugin_vllm),
        ("vllm_ascend", "torch", plugin_torch),
        ("torch", "torch_npu", torch_npu),
    ]


def _cuda_libraries(
    versions: Mapping[str, Version], state: _Inference, conflicts: list[VersionDisagreement]
) -> dict[str, Version]:
    torch = versions.get("torch")
    if not torch:
        return {}
    public, _, build = torch.value.partition("+")
    tag = re.fullmatch(r"cu(\d\d)(\d)", build)
    found = {}
    # A vendor's or a CPU build has other libraries than the release of that number.
    if (tag or not build) and state.fitting.get("torch") and not re.search("dev|a", public):
        chosen = public if public in release_index.releases("torch") else state.likeliest("torch")
        for key in ("nccl", "cuda"):
            value = release_index.releases("torch")[chosen].pins[key]
            others = dict.fromkeys(
                release_index.releases("torch")[release].pins[key] for release in state.fitting["torch"]
            )
            evidence = (
                f"pinned by torch {chosen}" if key == "nccl" else f"that of torch {chosen}'s default build"
            )
            candidates = tuple(other for other in others if other != value)
            found[key] = Version(value=value, origin="inferred", evidence=evidence, candidates=candidates)
    if tag:
        built = f"{tag[1]}.{tag[2]}"
        found["cuda"] = Version(
            value=built, origin="inferred", evidence=f"the build tag of torch {torch.value}"
        )
        if "cuda" in versions and not agree(said := versions["cuda"].value, built):
            detail = f"cuda is stated as {said}, but torch {torch.value} brings its own CUDA {built}"
            conflicts.append(VersionDisagreement(key="cuda", chosen=said, other=built, detail=detail))
    return found


def _cann(versions: Mapping[str, Version]) -> dict[str, Version]:
    plugin, npu = versions.get("vllm_ascend"), versions.get("torch_npu")
    if plugin and (recipe := recipes.plugin_recipes().get(plugin.value)):
        evidence = f"named by vllm_ascend {plugin.value}"
        return {"cann": Version(value=recipe.cann, origin="inferred", evidence=evidence)}
    by_npu = {made: cann for cann, row in recipes.torch_npu_by_cann().items() for made in row}
    if npu and npu.value in by_npu:
        others = dict.fromkeys(
            by_npu[made]
            for made in npu.candidates
            if by_npu.get(made, by_npu[npu.value]) != by_npu[npu.value]
        )
        evidence = f"the one that torch_npu {npu.value} was made for"
        return {
            "cann": Version(
                value=by_npu[npu.value], origin="inferred", evidence=evidence, candidates=tuple(others)
            )
        }
    return {}
