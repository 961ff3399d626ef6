"""What rules known from NCCL's source say of rungs that could not run. Never part of a verdict."""

from collections.abc import Mapping, Sequence

import yaml

from stackshake.probing.fork_server import ForkServer
from stackshake.results.model import Prediction
from stackshake.util.redact import redact_env
from stackshake.util.versions import numbers

# From this release on, NCCL's src/init.cc compares the version of every rank.
VERSION_CHECK_SINCE = (2, 23, 4)


def nccl_versions(sides: Sequence[ForkServer], rung: str) -> list[str]:
    """The NCCL that each side uses in this rung. vLLM can be pointed at another than torch's."""
    return [
        (rung != "nccl" and side.inventory["vllm_nccl"]) or side.versions.get("nccl", "") for side in sides
    ]


def predict(trainer: ForkServer, server: ForkServer, rungs: Sequence[str]) -> list[Prediction]:
    found = []
    for rung in [rung for rung in rungs if rung in ("nccl", "weight-sync", "weight-transfer")]:
        versions = nccl_versions([trainer, server], rung)
        if all(versions) and versions[0] != versions[1]:
            newer = max(versions, key=numbers)
            older_side = server if versions[0] == newer else trainer
            rule = "predicted to fail: NCCL refuses a peer of another version"
            if numbers(newer) < VERSION_CHECK_SINCE:
                rule = "predicted to be at risk: these releases do not check that their messages match"
            found.append(
                Prediction(
                    probe=rung,
                    failure="nccl-version-mismatch",
                    detail=f"{rule} (trainer {versions[0]}, server {versions[1]})",
                    fix=_entry(older_side, f"nccl{newer}", {"nccl": newer}),
                )
            )
        values = [side.inventory["settings"].get("NCCL_CUMEM_ENABLE") for side in (trainer, server)]
        if values[0] != values[1]:
            # Older vLLM sets 0 on import whatever the user says, so 0 is what both sides can have.
            value = "0" if "0" in values else values[0] or values[1]
            side = server if values[0] == value else trainer
            found.append(
                Prediction(
                    probe=rung,
                    failure="cumem-mismatch",
                    detail="predicted to fail: NCCL_CUMEM_ENABLE differs after imports "
                    f"(trainer {values[0] or 'unset'}, server {values[1] or 'unset'})",
                    fix=_entry(side, f"cumem{value}", {"env": {"NCCL_CUMEM_ENABLE": value}}),
                )
            )
    # Each is said once, of the lowest rung that it is true of.
    return [each for n, each in enumerate(found) if each.detail not in [other.detail for other in found[:n]]]


def _entry(side: ForkServer, suffix: str, change: Mapping[str, object]) -> str:
    """The item for `stacks:` that is this side with one change."""
    entry = dict(side.subject.entry or {})
    if not entry or ("image" in entry and "nccl" in change):  # an image takes no versions
        key = "vllm" if "vllm" in side.versions else "torch"
        python = ".".join(side.versions["python"].split(".")[:2])
        entry = {"python": python, key: side.versions.get(key, "").partition("+")[0]}
    entry.pop("name", None)
    entry = {"name": f"{side.subject.id}-{suffix}", **entry, **change}
    if "env" in entry:
        env = change.get("env", {})
        assert isinstance(env, dict)
        entry["env"] = redact_env({**side.subject.env, **env})
    return "- " + yaml.safe_dump(entry, default_flow_style=True, sort_keys=False, width=10**6).strip()
