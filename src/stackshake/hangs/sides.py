"""What two processes must share, or must not, to form a communicator."""

from collections.abc import Sequence

from stackshake.catalogue.pair_rules import PAIR_RULES, clash
from stackshake.hangs.launch import VISIBLE_DEVICES
from stackshake.hangs.model import Process


def clash_between(
    one: Process, other: Process, names: tuple[str, str], at_barrier: bool = False
) -> tuple[str, str] | None:
    """The failure of the first pair rule that two processes break, and their two values in words."""
    for rule in sorted(PAIR_RULES, key=lambda rule: ("stateless-group" in rule.probes) != at_barrier):
        if "stateless-group" in rule.probes and not at_barrier:
            continue
        if rule.topology == "one-host" and (one.host != other.host or not one.devices):
            continue
        own, others = (
            (side.settings if rule.is_setting else side.versions).get(rule.key, "") for side in (one, other)
        )
        if clash(rule, own, others, (one.versions, other.versions)):
            shown = f"{names[0]} has {own or 'none'} and {names[1]} has {others or 'none'}"
            return rule.failure, f"they differ in {rule.label}: {shown}"
    return None


def shared_device(trainer: Process, workers: Sequence[Process], count: int) -> str | None:
    """The device of a trainer's rank, if it is among the first `count` that a server's processes see."""
    own = _devices_of(trainer)
    index = int(trainer.launch.get("LOCAL_RANK", 0))
    for worker in workers:
        if worker.host != trainer.host or index >= len(own):
            continue
        if worker.container != trainer.container:
            # Each container counts from 0, so only the device files compare.
            if len(trainer.devices) == 1 and trainer.devices == worker.devices:
                return trainer.devices[0]
        elif own[index] in _devices_of(worker, has_devices=bool(trainer.devices))[:count]:
            return f"{'NPU' if VISIBLE_DEVICES[1] in trainer.settings else 'GPU'} {own[index]}"
    return None


def _devices_of(process: Process, has_devices: bool = False) -> list[str]:
    for name in VISIBLE_DEVICES:
        if name in process.settings:
            listed = [entry.strip() for entry in process.settings[name].split(",")]
            return [entry for entry in listed if entry and entry not in ("-1", "none", "void")]
    return [str(number) for number in range(16)] if process.devices or has_devices else []
