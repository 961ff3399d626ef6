"""Rules between two sides: differences that are known to break a trainer and a server.

A run uses them to predict what a probe that could not run would show, and `explain` to read a report.
"""

from collections.abc import Callable
from dataclasses import dataclass

from stackshake.util.versions import numbers

# From this release on, NCCL's src/init.cc compares the version of every rank.
VERSION_CHECK_SINCE = (2, 23, 4)
_BARRIER_CHANGED = (0, 9)
_ON_CARDS = ("nccl", "weight-sync", "weight-transfer")


@dataclass(frozen=True, kw_only=True)
class PairRule:
    """One value in which two sides must not differ. Each function takes the trainer's and the server's."""

    failure: str  # its id in the catalogue
    key: str  # a component's key or, with `is_setting`, an environment variable
    is_setting: bool = False  # then an unset one is given as ""
    probes: tuple[str, ...]  # those in which it shows
    clashes: Callable[[str, str], bool] = str.__ne__
    claim: Callable[[str, str], str]  # what is predicted, and why
    # Whether a failure on cards that shows no cause of its own is put down to this.
    explains_any_failure: Callable[[str, str], bool] = lambda *_: False
    common_value: Callable[[str, str], str] | None = None  # the one that both sides can have
    label: str  # its name in a message
    suffix: str = ""  # and in the name of a stack that is changed to fit


def _nccl_checks_versions(trainer: str, server: str) -> bool:
    return max(numbers(trainer), numbers(server)) >= VERSION_CHECK_SINCE


PAIR_RULES = (
    PairRule(
        failure="nccl-version-mismatch",
        key="nccl",
        probes=_ON_CARDS,
        claim=lambda *versions: (
            "predicted to fail: NCCL refuses a peer of another version"
            if _nccl_checks_versions(*versions)
            else "predicted to be at risk: these releases do not check that their messages match"
        ),
        # Most pairs of unequal NCCLs hang or garble a message before they come to compare versions.
        explains_any_failure=_nccl_checks_versions,
        common_value=lambda *versions: max(versions, key=numbers),
        label="NCCL",
        suffix="nccl",
    ),
    PairRule(
        failure="cumem-mismatch",
        key="NCCL_CUMEM_ENABLE",
        is_setting=True,
        probes=_ON_CARDS,
        claim=lambda *_: "predicted to fail: NCCL_CUMEM_ENABLE differs after imports",
        # Older vLLM sets 0 on import whatever the user says, so 0 is what both sides can have.
        common_value=lambda trainer, server: "0" if "0" in (trainer, server) else trainer or server,
        label="NCCL_CUMEM_ENABLE",
        suffix="cumem",
    ),
    PairRule(
        failure="barrier-mismatch",
        key="vllm",
        probes=("stateless-group",),
        clashes=lambda *versions: len({numbers(version) >= _BARRIER_CHANGED for version in versions}) > 1,
        claim=lambda *_: "predicted to fail: vLLM 0.9 changed the protocol of its barrier",
        label="vLLM",
    ),
)
