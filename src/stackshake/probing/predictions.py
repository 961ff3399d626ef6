"""The rules between two sides, applied to a pair: predictions, which no verdict counts, and causes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import yaml

from stackshake.accelerators import ACCELERATORS
from stackshake.catalogue import components
from stackshake.catalogue.components import COMPONENTS
from stackshake.catalogue.pair_rules import PAIR_RULES, PairRule
from stackshake.catalogue.signatures import traits
from stackshake.probing.fork_server import ForkServer, Sides
from stackshake.results.model import Prediction, ProbeResult
from stackshake.util.redact import redact_env


def predict(trainer: ForkServer, server: ForkServer, rungs: Sequence[str]) -> list[Prediction]:
    """What the rules say of the probes named in `rungs`. Each thing is said once, of the first such probe."""
    found: dict[str, Prediction] = {}
    for probe in rungs:
        for rule in PAIR_RULES:
            if probe in rule.probes and (values := _clash(rule, trainer, server, probe)):
                detail = (
                    f"{rule.claim(*values)} (trainer {values[0] or 'unset'}, server {values[1] or 'unset'})"
                )
                fix = _fix(rule, trainer, server, values)
                found.setdefault(
                    detail, Prediction(probe=probe, failure=rule.failure, detail=detail, fix=fix)
                )
    return list(found.values())


def with_known_difference(result: ProbeResult, sides: Sides) -> ProbeResult:
    """A failure on cards with the versions of the sides' libraries, if those differ."""
    for rule in PAIR_RULES if "stack" not in sides else ():
        of_cards = not rule.is_setting and COMPONENTS[rule.key].accelerator
        if of_cards and (values := _clash(rule, sides["trainer"], sides["server"], result.name)):
            own = traits(result.failure)
            vague = not (own.no_switch_helps or own.before_communicator)
            result = replace(
                result,
                failure=rule.failure if vague and rule.explains_any_failure(*values) else result.failure,
                detail=f"{result.detail} ({rule.label}: trainer {values[0]}, server {values[1]})",
            )
    return result


def value_in(side: ForkServer, rule: PairRule, probe: str) -> str:
    """The value that a side has in a probe, or nothing."""
    if rule.is_setting:
        return side.inventory["settings"].get(rule.key, "")
    library = ACCELERATORS[side.accelerator].library
    # vLLM can be pointed at another library than torch's.
    own = rule.key == library != probe and side.inventory.get("vllm_nccl")
    return own or side.versions.get(rule.key, "")


def _clash(rule: PairRule, trainer: ForkServer, server: ForkServer, probe: str) -> tuple[str, str] | None:
    values = value_in(trainer, rule, probe), value_in(server, rule, probe)
    applies = traits(rule.failure).accelerator in (None, server.accelerator) and (
        rule.is_setting or all(values)
    )
    return values if applies and rule.clashes(*values) else None


def _fix(rule: PairRule, trainer: ForkServer, server: ForkServer, values: tuple[str, str]) -> str:
    if not rule.common_value:
        return ""
    value = rule.common_value(*values)
    side, change = server if values[0] == value else trainer, {rule.key: value}
    return _entry(side, rule.suffix + value, *(({}, change) if rule.is_setting else (change, {})))


def _entry(side: ForkServer, suffix: str, versions: Mapping[str, str], env: Mapping[str, str]) -> str:
    """The item for `stacks:` that is this side with one change."""
    entry = dict(side.subject.entry or {})
    if not entry or ("image" in entry and versions):  # an image takes no versions
        key = next((key for key in components.core() if key in side.versions), "torch")
        python = ".".join(side.versions["python"].split(".")[:2])
        entry = {"python": python, key: side.versions.get(key, "").partition("+")[0]}
    entry.pop("name", None)
    entry = {"name": f"{side.subject.id}-{suffix}", **entry, **versions}
    if env or "env" in entry:
        entry["env"] = redact_env({**side.subject.env, **env})
    return "- " + yaml.safe_dump(entry, default_flow_style=True, sort_keys=False, width=10**6).strip()
