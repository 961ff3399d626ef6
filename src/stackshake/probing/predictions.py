"""The rules between two sides, applied to a pair: predictions, which no verdict counts, and causes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import yaml

from stackshake.accelerators import ACCELERATORS
from stackshake.catalogue import components
from stackshake.catalogue.components import COMPONENTS
from stackshake.catalogue.pair_rules import PAIR_RULES, Clash, PairRule, clash
from stackshake.catalogue.probes import Role, Topology
from stackshake.catalogue.signatures import fold, traits
from stackshake.catalogue.variables import shown_env
from stackshake.probing.fork_server import ForkServer, Sides
from stackshake.results.model import Prediction, ProbeResult

_BAD_CALL = re.compile(r"\b(?:Type|Attribute|Name)Error\b")


def predict(
    trainer: ForkServer, server: ForkServer, rungs: Sequence[str], topology: Topology | None = None
) -> list[Prediction]:
    """What the rules say of the probes named in `rungs`. Each thing is said once, of the first such probe.

    With a `topology`, the rules that do not hold in it are left out.
    """
    found: dict[str, Prediction] = {}
    for probe in rungs:
        for rule in PAIR_RULES:
            holds = probe in rule.probes and (topology is None or rule.topology in (None, topology))
            if holds and (difference := _clash(rule, trainer, server, probe)):
                cause = f"{difference.why} ({_shown(difference)})"
                detail = f"{difference.claim}: {cause}"
                prediction = Prediction(
                    probe=probe,
                    failure=rule.failure,
                    detail=detail,
                    fix=_fix(difference, trainer, server),
                    claim=difference.claim,
                    cause=cause,
                )
                found.setdefault(detail, prediction)
    return list(found.values())


def notes_on_other_topology(sides: Sides, probes: Sequence[str], topology: Topology) -> list[str]:
    """A note for each difference between a pair's sides that these probes cannot show in their topology."""
    both = sides["trainer"], sides["server"]
    shown = predict(*both, probes, topology)
    return [
        f"{each.detail}. This pair's topology, {topology}, cannot show that; to align the sides: {each.fix}"
        for each in predict(*both, probes)
        if each not in shown
    ]


def libraries_differ(sides: Sides, probe: str) -> bool:
    """Whether a pair's sides load different releases of the accelerator's library in a probe."""
    library = ACCELERATORS[sides["server"].accelerator].library
    rules = (rule for rule in PAIR_RULES if rule.key == library)
    return any(_clash(rule, sides["trainer"], sides["server"], probe) for rule in rules)


def with_known_difference(
    result: ProbeResult, sides: Sides, settings: Mapping[Role, Mapping[str, str]], topology: Topology | None
) -> ProbeResult:
    """A failed handshake on cards, read in the light of how its sides differ.

    `settings` holds the variables that each side's rank had.
    """
    for rule in PAIR_RULES:
        if rule.is_setting:
            result = _by_setting(result, rule, sides, settings, topology)
        elif "stack" not in sides and COMPONENTS[rule.key].accelerator:
            result = _by_version(result, rule, sides)
    return result


def _by_version(result: ProbeResult, rule: PairRule, sides: Sides) -> ProbeResult:
    if not (difference := _clash(rule, sides["trainer"], sides["server"], result.name)):
        return result
    own = traits(result.failure)
    has_own_cause = own.no_switch_helps or result.failure == "wrong-values" or _BAD_CALL.search(result.detail)
    # A root that has quit over a garbled message looks like a fault of the network to its peer.
    too_early = own.before_communicator and not _shows(rule.failure, result.log)
    named = rule.explains_any_failure and difference.certain and not (has_own_cause or too_early)
    detail = f"{result.detail} ({rule.label}: {_shown(difference)})"
    return replace(result, failure=rule.failure if named else result.failure, detail=detail)


def _by_setting(
    result: ProbeResult,
    rule: PairRule,
    sides: Sides,
    settings: Mapping[Role, Mapping[str, str]],
    topology: Topology | None,
) -> ProbeResult:
    """Two failures print the same lines. What the ranks really had set tells them apart."""
    if not rule.otherwise or result.failure not in (rule.failure, rule.otherwise):
        return result
    if "stack" not in sides and rule.topology in (None, topology):
        values = settings["trainer"].get(rule.key, ""), settings["server"].get(rule.key, "")
        if difference := clash(rule, *values, (sides["trainer"].versions, sides["server"].versions)):
            detail = f"{result.detail} ({rule.label}: {_shown(difference)})"
            return replace(result, failure=rule.failure, detail=detail)
    if result.failure == rule.otherwise:
        return result
    return replace(result, failure=rule.otherwise if _shows(rule.otherwise, result.log) else None)


def _shows(failure: str, log: str) -> bool:
    folded = fold(log)
    return any(signature.locate(folded) for signature in traits(failure).signatures)


def _shown(difference: Clash) -> str:
    return f"trainer {difference.trainer or 'unset'}, server {difference.server or 'unset'}"


def value_in(side: ForkServer, rule: PairRule, probe: str) -> str:
    """The value that a side has in a probe, or nothing."""
    if rule.is_setting:
        return side.inventory["settings"].get(rule.key, "")
    library = ACCELERATORS[side.accelerator].library
    # vLLM can be pointed at another library than torch's.
    own = rule.key == library != probe and side.inventory.get("vllm_nccl")
    return own or side.versions.get(rule.key, "")


def _clash(rule: PairRule, trainer: ForkServer, server: ForkServer, probe: str) -> Clash | None:
    if traits(rule.failure).accelerator not in (None, server.accelerator):
        return None
    values = value_in(trainer, rule, probe), value_in(server, rule, probe)
    return clash(rule, *values, (trainer.versions, server.versions))


def _fix(difference: Clash, trainer: ForkServer, server: ForkServer) -> str:
    rule = difference.rule
    if not rule.common_value:
        return ""
    values = (
        rule.effective(difference.trainer, trainer.versions),
        rule.effective(difference.server, server.versions),
    )
    value = rule.common_value(*values)
    side = server if values[0] == value else trainer
    if rule.is_setting:
        return _entry(side, rule.suffix + value, {}, {rule.key: value})
    return _entry(side, rule.suffix + value, {rule.key: value}, {})


def _entry(side: ForkServer, suffix: str, versions: Mapping[str, str], env: Mapping[str, str]) -> str:
    """The item for `stacks:` that is this side with one change."""
    entry = dict(side.subject.entry or {})
    if not entry or ({"image", "interpreter"} & entry.keys() and versions):  # these take no versions
        key = next((key for key in components.core() if key in side.versions), "torch")
        python = ".".join(side.versions["python"].split(".")[:2])
        entry = {"python": python, key: side.versions.get(key, "").partition("+")[0]}
    entry.pop("name", None)
    entry = {"name": f"{side.subject.id}-{suffix}", **entry, **versions}
    if env or "env" in entry:
        entry["env"] = shown_env({**side.subject.env, **env})
    return "- " + yaml.safe_dump(entry, default_flow_style=True, sort_keys=False, width=10**6).strip()
