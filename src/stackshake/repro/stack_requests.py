"""What a reading asks for, one side at a time. Offline; nearest_lock.py then asks the index."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement
from packaging.version import InvalidVersion
from packaging.version import Version as Parsed

from stackshake.accelerators import ACCELERATORS, DEFAULT, implied_by
from stackshake.accelerators.base import Accelerator
from stackshake.catalogue import components, recipes
from stackshake.catalogue.components import COMPONENTS, distribution
from stackshake.catalogue.release_index import matching, pinned, releases
from stackshake.errors import InputError
from stackshake.locking.additions import SERVERS
from stackshake.matrix import values
from stackshake.reports.model import ASK, Reading, Version
from stackshake.repro.corrections import BY_HAND
from stackshake.util.versions import agree, numbers

_OTHER_HARDWARE = re.compile(r"rocm|corex|maca|metax|musa|das|dtk|ppu|xpu|hpu|gaudi|mlu|tpu|neuron")
_OTHER_VENDORS = {"rocm": "an AMD machine with ROCm"}
_INTERFACE = re.compile(r"\w+_SOCKET_IFNAME")


@dataclass(frozen=True, kw_only=True)
class StackRequest:
    """One side, with every value checked. Its versions may still be ones that no index has."""

    accelerator: str
    arch: str
    chip: str | None
    versions: Mapping[str, str]  # by the keys of a stack, but nccl
    nccl: str | None  # as stated; it is forced only where torch brings another
    packages: Mapping[str, str]
    env: Mapping[str, str]
    notes: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()  # the parts of the stack itself that have no equivalent
    loose: tuple[str, ...] = ()  # requirements that give a range, an extra or no version
    stated: Mapping[str, str] = field(default_factory=dict)  # every version as the report has it, by name
    build_by_hand: bool = False  # the caller, not the report, chose torch's build
    sources: str = "container"  # as in a stack: "skip" where no container can build them

    @property
    def extras(self) -> dict[str, str]:
        """The packages beyond the known stack."""
        return {name: version for name, version in self.packages.items() if name not in known_add_ons()}


def known_add_ons() -> set[str]:
    """The names on an index of the trainers and libraries that the report reader knows."""
    return set(map(distribution, components.add_ons()))


def requests_from_report(reading: Reading, worked: bool = False) -> dict[str, StackRequest]:
    """A report's stacks, by role. With `worked`, those that it says were fine."""
    if reading.accelerator and reading.accelerator not in ACCELERATORS:
        machine = _OTHER_VENDORS.get(reading.accelerator, reading.accelerator)
        raise InputError(
            f"the report is from {machine}, for which nothing can be built."
            f" To try its versions on other hardware, add --set accelerator={DEFAULT.name}."
        )
    sides = {role: _versions_of(reading, role) for role in ("trainer", "server") if reading.roles}
    sides = sides or {"stack": dict(reading.versions)}
    found = {}
    for role, versions in sides.items():
        packages = reading.role_packages.get(role) or reading.packages
        notes = []
        _refuse_ties(versions, role, reading)
        if role != "stack" and not _names_a_stack(reading.roles[role]):
            notes.append(f"the report gives no versions for the {role}, so it has those of the other side")
        if worked:
            good = {key: value for key, value in reading.worked.items() if _is_meant(key, versions, sides)}
            versions = _as_it_worked(versions, good)
            packages = {} if set(good) & {*components.core(), "python"} else packages
        found[role] = _request(reading, role, versions, packages, notes)
    return found


def _refuse_ties(versions: Mapping[str, Version], role: str, reading: Reading) -> None:
    """Raises InputError where the report leaves open which release of a package failed."""
    asks = []
    for key in (*components.packages(), "nccl"):
        if (version := versions.get(key)) and version.ambiguous:
            shared = role == "stack" or all(
                side.get(key, version) == version for side in reading.roles.values()
            )
            name = key if shared else f"{role}.{key}"
            asks.append(
                " or ".join(f"--set {name}={choice}" for choice in (version.value, *version.candidates))
            )
    if asks:
        raise InputError(
            f"the report leaves open which version failed. Choose with {'; and with '.join(asks)}"
        )


def _names_a_stack(versions: Mapping[str, Version]) -> bool:
    return any(key in versions for key in (*components.core(), "nccl"))


def _versions_of(reading: Reading, role: str) -> dict[str, Version]:
    own = reading.roles[role]
    shared = {key: value for key, value in reading.versions.items() if key in ("python", "cann")}
    return {**(shared if _names_a_stack(own) else reading.versions), **own}


def _is_meant(key: str, side: Mapping[str, Version], sides: Mapping[str, Mapping[str, Version]]) -> bool:
    """Whether a version that worked is this side's: no other side states or has that package more firmly."""

    def claim(versions: Mapping[str, Version]) -> int:
        return 1 + (versions[key].origin == "stated") if key in versions else 0

    return claim(side) == max(map(claim, sides.values()))


def _as_it_worked(versions: Mapping[str, Version], good: Mapping[str, str]) -> dict[str, Version]:
    """The versions with those that worked. Another vLLM brings its own torch; a stated CANN stays."""
    gone = {follower for key in good for follower in COMPONENTS[key].brings}
    gone |= {
        key for key in components.core() if key in versions and versions[key].origin != "stated" and gone
    }
    kept = {
        key: version
        for key, version in versions.items()
        if key not in gone or (key == "cann" and version.origin == "stated")
    }
    return kept | {key: Version(value=value, origin="stated", evidence="") for key, value in good.items()}


def _request(
    reading: Reading, role: str, read: Mapping[str, Version], listed: Mapping[str, str], notes: list[str]
) -> StackRequest:
    accelerator = ACCELERATORS.get(reading.accelerator or "") or implied_by(read) or DEFAULT
    stated = {name: version for name, version in listed.items() if name.replace("-", "_") not in read}
    stated |= {
        distribution(key): version.value for key, version in read.items() if version.origin == "stated"
    }
    read = {
        key: version for key, version in read.items() if key not in components.foreign_to(accelerator.name)
    }
    left_out = [
        f"{key} {read[key].value}"
        for key in components.core()
        if key in read and _OTHER_HARDWARE.search(read[key].value.partition("+")[2])
    ]
    notes += [f"{name} is a vendor's build for other hardware, which is not rebuilt" for name in left_out]

    versions, remarks = {}, defaultdict[str, list[str]](list)
    for key in (*components.core(), "python", "cann", "nccl", *components.add_ons()):
        if key in read:
            try:
                versions[key] = _release(key, read[key].value, accelerator, remarks[key])
            except ValueError as error:
                remarks[key].append(f"{key} is left out: {error}")
    plugin = accelerator.vllm_plugin
    if plugin and "vllm" in versions and plugin not in versions:
        name = distribution(plugin)
        if plugins := matching(plugin, ".".join(map(str, numbers(versions["vllm"])))):
            versions[plugin] = plugins[-1]
            remarks[plugin].append(
                f"{name} {plugins[-1]} is added, as the plugin for vllm {versions['vllm']}"
            )
        elif versions["vllm"] == "latest":
            versions[plugin] = versions.pop("vllm")
        elif nearest := _plugin_before(plugin, versions["vllm"]):
            versions[plugin] = nearest
            versions["vllm"] = ".".join(map(str, numbers(nearest))) + "".join(
                versions["vllm"].partition("+")[1:]
            )
            remarks["vllm"] = [
                f"vllm {read['vllm'].value} has no {name} release; the nearest that has is used,"
                f" {versions['vllm']}, with {name} {nearest}"
            ]
        else:
            del versions["vllm"]
            left_out.append(f"vllm {read['vllm'].value}")
            remarks["vllm"] = [f"{left_out[-1]} is left out: a vendor's fork that no {name} release matches"]
    notes += (note for remark in remarks.values() for note in remark)
    nccl = versions.pop("nccl", None)
    nccl = nccl if nccl and read["nccl"].origin == "stated" else None
    packages = _packages(listed, nccl, reading.full_freeze, notes)
    packages |= {distribution(key): versions.pop(key) for key in components.add_ons() if key in versions}
    packages |= dict.fromkeys(
        _unpinned_add_ons(reading.loose_packages, packages, "vllm" in versions), "latest"
    )
    if "python" not in versions and reading.allowed_python:
        versions["python"] = reading.allowed_python
        notes.append(f"the report gives a range of Pythons, of which {reading.allowed_python} is used")
    _take_listed_build(versions, listed.get("torch", ""), read, accelerator)
    _fill_in(versions, nccl, packages, accelerator, notes)
    _choose_build(versions, read.get("cuda"), notes)
    guessed = {key for key, version in read.items() if version.origin != "stated"}
    if "cann" in guessed and "vllm_ascend" in versions:  # its recipe knows better
        versions.pop("cann", None)
    if plugin and plugin in versions and plugin not in read and accelerator.torch_plugin in guessed:
        # The plugin that was added pins its own, unless the report has another torch.
        own = pinned(plugin, versions[plugin], "torch")
        if own and agree(own, versions.get("torch", own)):
            versions.pop(accelerator.torch_plugin or "", None)
    if shown := [f"{key} {versions[key]}" for key in versions if key in guessed]:
        notes.append(f"inferred, not stated: {', '.join(shown)}")
    replaced = {*packages, *map(distribution, versions)} & set(reading.skipped_packages)
    if replaced:
        notes.append(f"given as a URL or path, and sought on the index: {', '.join(sorted(replaced))}")
    if skipped := [name for name in reading.skipped_packages if name not in replaced]:
        notes.append(f"given only as a URL or path, and left out: {', '.join(skipped)}")
    notes += _not_taken(reading)
    env = dict(_settings(reading, role, notes))
    return StackRequest(
        accelerator=accelerator.name,
        arch=values.arch(reading.arch or "x86_64"),
        chip=_chip(reading.chip, notes) if accelerator.chips else None,
        versions={key: v for key, v in versions.items() if not (key in guessed and _follows(key, versions))},
        nccl=nccl,
        packages=packages,
        env=env,
        notes=tuple(notes),
        left_out=tuple(left_out),
        loose=reading.loose_packages,
        stated=stated,
        build_by_hand=any(read[key].evidence == BY_HAND for key in ("torch", "cuda") if key in read),
    )


def _plugin_before(plugin: str, vllm: str) -> str | None:
    """The plugin for a vLLM between two of its releases. None for a fork from before the plugin."""
    older = [name for name in releases(plugin) if numbers(name)[:3] <= numbers(vllm)[:3]]
    return older[-1] if older else next(iter(releases(plugin))) if vllm.endswith("+empty") else None


def _unpinned_add_ons(loose: Sequence[str], packages: Mapping[str, str], has_vllm: bool) -> set[str]:
    """The frameworks that the report installs with no one version. Most bring transformers along."""
    names = ({Requirement(requirement).name for requirement in loose} & known_add_ons()) - set(packages)
    others = (names | (set(packages) & known_add_ons())) - {"transformers"}
    return names - {"transformers"} if has_vllm or others else names


def _take_listed_build(
    versions: dict[str, str], listed: str, read: Mapping[str, Version], accelerator: Accelerator
) -> None:
    """The build that an install command's index names."""
    if accelerator.fixed_torch_build or "torch" not in versions or read["torch"].evidence == BY_HAND:
        return
    if re.fullmatch(rf"{re.escape(versions['torch'])}\+(cpu|cu1\d\d)", listed):
        versions["torch"] = listed


def _not_taken(reading: Reading) -> Iterator[str]:
    reasons = defaultdict[str, list[str]](list)
    for pin, why in reading.unused_packages.items():
        reasons[why].append(pin)
    yield from (f"left out, as {why}: {', '.join(pins)}" for why, pins in reasons.items())
    if unplaced := ", ".join(reading.unplaced_versions):
        yield f"left out, as it is not clear which package is meant (--set adds one): {unplaced}"
    yield from (conflict.detail for conflict in reading.conflicts)
    yield from (note for note in reading.notes if note.startswith("The log is large"))


def _release(key: str, text: str, accelerator: Accelerator, notes: list[str]) -> str:
    """A dev or local build becomes the release that it is named after."""
    if key == "python" and numbers(text)[:2] < (3, values.OLDEST_PYTHON):
        notes.append(f"the probes need Python 3.{values.OLDEST_PYTHON} or later, and the report has {text}")
        return f"3.{values.OLDEST_PYTHON}"
    if key not in (*components.core(), *components.add_ons()) or text == "latest":
        return values.version(key, text)
    public, _, local = text.partition("+")
    try:
        parsed = Parsed(public)
    except InvalidVersion:
        parsed = Parsed(".".join(map(str, numbers(public))))
        local = local or "unknown"
    release = str(parsed).partition(".dev")[0]
    if parsed.pre and parsed.pre[0] == "a":  # as NVIDIA's images and builds from source call theirs
        release = parsed.base_version
    build = re.match(r"(cpu|cu1\d\d)\b", local)
    fixed = accelerator.fixed_torch_build
    tag = f"+{build[1]}" if build and key == "torch" and not fixed else ""
    tag = "+empty" if key == "vllm" and accelerator.vllm_plugin and local.endswith("empty") else tag
    if release != str(parsed) or (local and tag != f"+{local}" and local != fixed):
        notes.append(f"{key} {text} is a dev or local build; the nearest release is used, {release}{tag}")
    return values.version(key, release + tag)


def _packages(listed: Mapping[str, str], nccl: str | None, whole: bool, notes: list[str]) -> dict[str, str]:
    """Those of a listing that no key of the stack stands for."""
    packages, local = {}, []
    for name, version in listed.items():
        by_key = name.startswith("nvidia-nccl-") and (not whole or version == nccl)
        if by_key or name.replace("-", "_") in COMPONENTS:
            continue
        try:
            public = Parsed(version).public
            packages[values.package_name(values.requirement(f"{name}=={public}"))] = public
        except ValueError:
            notes.append(f"{name} {version} is left out: not a name and version that an index could have")
            continue
        if "+" in version and name not in ("torchvision", "torchaudio"):  # those follow torch's build
            local.append(f"{name} {version}")
    if local:
        notes.append(f"local builds, for which the release is used: {', '.join(local)}")
    return packages


def _fill_in(
    versions: dict[str, str],
    nccl: str | None,
    packages: Mapping[str, str],
    accelerator: Accelerator,
    notes: list[str],
) -> None:
    """Give a stack that names no torch the likeliest one."""
    if set(components.core()) & set(versions):
        return
    if not accelerator.torch_plugin and (
        server := next((server for server in SERVERS if server in packages), None)
    ):
        notes.append(f"the report names no torch, so it is the one that {server} brings")
        return
    made = recipes.torch_npu_for(versions.get("cann", ""))
    older = [
        name
        for name, release in releases("torch").items()
        if nccl and () < numbers(release.pins.get("nccl", "")) <= numbers(nccl)
    ]
    key = accelerator.torch_plugin or "torch"
    if made:
        versions[key], why = made[-1], f"it was made for CANN {versions['cann']}"
    elif older:
        versions[key], why = older[-1], f"its NCCL is the nearest to {nccl}"
    elif any(distribution(name) in packages for name in components.add_ons()):
        versions[key], why = "latest", "that is, the newest when the report's packages were released"
    else:
        raise InputError(
            f"the report gives no version of torch, vLLM, NCCL or torch_npu that can be built. {ASK}"
            " If you know one, add it as in --set torch=2.8.0."
        )
    notes.append(f"the report names no torch, so {key} {versions[key]} is a guess: {why}")


def _choose_build(versions: dict[str, str], cuda: Version | None, notes: list[str]) -> None:
    """A report's CUDA is often the host's toolkit, so only torch's tag or the caller picks a build."""
    if not cuda or cuda.origin != "stated":
        return
    series = ".".join(map(str, numbers(cuda.value)[:2]))
    public, _, tag = versions.get("torch", "").partition("+")
    if cuda.evidence == BY_HAND:
        versions.update({"cuda": series} | ({"torch": public} if tag else {}))
        return
    own = next((pinned(key, versions[key], "cuda") for key in ("torch", "vllm") if key in versions), None)
    if not tag and own and own != series:
        notes.append(
            f"CUDA {cuda.value} may be the host's toolkit, so torch is its usual build, for CUDA {own};"
            f" --set cuda={series} asks for that build"
        )


def _follows(key: str, versions: Mapping[str, str]) -> bool:
    """Whether the resolver gives this version anyway. Naming it would only tie its hands."""
    if "vllm_ascend" in versions and key == "vllm":
        return numbers(versions[key]) == numbers(versions["vllm_ascend"])
    leader = next((name for name in components.core() if name in versions), None)
    pin = pinned(leader, versions[leader], key) if leader and leader != key else None
    return pin is not None and pin.partition(".dev")[0] == versions[key]


def _chip(text: str | None, notes: list[str]) -> str | None:
    try:
        return values.chip(text) if text else None
    except ValueError as error:
        notes.append(f"the chip is left out: {error}")
        return None


def _settings(reading: Reading, role: str, notes: list[str]) -> Iterator[tuple[str, str]]:
    """An interface of the reporter's machine would fail here for a reason of our own making.

    It is kept where it can work, and where the report shows that it did not work there either.
    """
    missing_there = bool(reading.failures) and reading.failures[0].id == "network-interface"
    foreign = []
    for name, value in reading.role_env.get(role, reading.env).items():
        if _INTERFACE.fullmatch(name):
            usable = value.lstrip("=") == "lo" and role == "stack"
            usable |= value.startswith("^") and not re.search(r"[\^=,](e|lo)", value)
            usable |= missing_there and value.lstrip("=") != "lo"
        else:
            usable = name != "NCCL_IB_HCA" and (name, value.lower()) != ("NCCL_NET", "ib")
        if usable:
            yield values.env_name(name), values.env_value(value)
        else:
            foreign.append(f"{name}={value}")
    if foreign:
        notes.append(
            f"{' '.join(foreign)} is not set: it describes the reporter's network, not that of a sandbox"
        )


def without_notes(request: StackRequest) -> StackRequest:
    """The request as it is compared: equal for two sides that need one stack."""
    return replace(request, notes=(), stated={}, build_by_hand=False)
