"""Rules between two sides: differences that are known to break a trainer and a server.

`check`, `explain` and a run's predictions all apply them through `clash`.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from stackshake.catalogue.probes import Topology
from stackshake.util.versions import agree, numbers

# From this release on, NCCL's src/init.cc compares the version of every rank.
VERSION_CHECK_SINCE = (2, 23, 4)
_BARRIER_CHANGED = (0, 9)
_ON_CARDS = ("nccl", "weight-sync", "weight-transfer", "weight-update", "rollout")


@dataclass(frozen=True, kw_only=True)
class PairRule:
    """One value in which two sides must not differ. Each function takes the trainer's and the server's."""

    failure: str  # its id in the catalogue
    key: str  # a component's key or, with `is_setting`, an environment variable
    is_setting: bool = False  # then an unset one is given as ""
    probes: tuple[str, ...]  # those in which it shows
    clashes: Callable[[str, str], bool] = str.__ne__
    # A side's value as it takes effect, given the side's versions.
    effective: Callable[[str, Mapping[str, str]], str] = lambda value, versions: value
    topology: Topology | None = None  # the only one in which it shows
    otherwise: str | None = None  # the failure that the same log means between sides that do not differ
    why: str
    certain: Callable[[str, str], bool] = lambda *_: True  # otherwise the pair is only at risk
    why_at_risk: str = ""
    # Whether a failure on cards that shows no cause of its own is put down to a certain clash.
    explains_any_failure: bool = False
    common_value: Callable[[str, str], str] | None = None  # the one that both sides can have
    label: str  # its name in a message
    suffix: str = ""  # and in the name of a stack that is changed to fit


@dataclass(frozen=True, kw_only=True)
class Clash:
    """Two values that break a rule."""

    rule: PairRule
    trainer: str
    server: str

    @property
    def certain(self) -> bool:
        return self.rule.certain(self.trainer, self.server)

    @property
    def why(self) -> str:
        return self.rule.why if self.certain else self.rule.why_at_risk

    @property
    def claim(self) -> str:
        if not self.certain:
            return "predicted to be at risk"
        return "predicted to fail on one host" if self.rule.topology == "one-host" else "predicted to fail"


def clash(
    rule: PairRule,
    trainer: str,
    server: str,
    versions: tuple[Mapping[str, str], Mapping[str, str]] = ({}, {}),
) -> Clash | None:
    """How the two sides' values break the rule, if they do. Their `versions` decide what a setting does."""
    if not rule.is_setting and (not trainer or not server or agree(trainer, server)):
        return None
    if not rule.clashes(rule.effective(trainer, versions[0]), rule.effective(server, versions[1])):
        return None
    return Clash(rule=rule, trainer=trainer, server=server)


def _nccl_cannot_connect(trainer: str, server: str) -> bool:
    """Of two unequal releases. Only those of one minor version from before the check were seen to connect."""
    one, other = numbers(trainer), numbers(server)
    return one[:2] != other[:2] or max(one, other) >= VERSION_CHECK_SINCE


def _cumem_on(value: str) -> bool:
    """As NCCL reads it: by its leading number, where -2 and no value mean "if the card supports it"."""
    number = re.match(r"\s*[+-]?\d{1,18}", value)
    return not value or bool(number and (int(number[0]) > 0 or int(number[0]) == -2))


def _effective_cumem(value: str, versions: Mapping[str, str]) -> str:
    """cuMem came with NCCL 2.18, and is on by default from 2.19."""
    nccl = numbers(versions.get("nccl", ""))
    off = () < nccl < ((2, 18) if value else (2, 19))
    return "1" if _cumem_on(value) and not off else "0"


PAIR_RULES = (
    PairRule(
        failure="nccl-version-mismatch",
        key="nccl",
        probes=_ON_CARDS,
        why="NCCL does not connect to a peer of another version, and usually hangs",
        certain=_nccl_cannot_connect,
        why_at_risk="these releases do not check that their messages match",
        # Most pairs of unequal NCCLs hang or garble a message before they come to compare versions.
        explains_any_failure=True,
        common_value=lambda *versions: max(versions, key=numbers),
        label="NCCL",
        suffix="nccl",
    ),
    PairRule(
        failure="cumem-mismatch",
        key="NCCL_CUMEM_ENABLE",
        is_setting=True,
        probes=_ON_CARDS,
        clashes=lambda trainer, server: _cumem_on(trainer) != _cumem_on(server),
        effective=_effective_cumem,
        # Only NCCL's P2P and shared-memory transports read a peer's buffer.
        topology="one-host",
        otherwise="p2p-failure",
        why="NCCL_CUMEM_ENABLE differs after imports",
        # Older vLLM sets 0 on import whatever the user says, so 0 is what both sides can have.
        common_value=lambda *_: "0",
        label="NCCL_CUMEM_ENABLE",
        suffix="cumem",
    ),
    PairRule(
        failure="barrier-mismatch",
        key="vllm",
        probes=("stateless-group",),
        clashes=lambda *versions: len({numbers(version) >= _BARRIER_CHANGED for version in versions}) > 1,
        why="vLLM 0.9 changed the protocol of its barrier",
        label="vLLM",
    ),
)
