"""Made-up cells for the tests of the commands that read results. None of them was measured."""

import json
from dataclasses import replace

from stackshake.results.model import Cell, CellSide, Hardware, Prediction, ProbeResult, document

A100 = Hardware(arch="x86_64", accelerator="cuda", model="A100", count=2, driver="570.86")
H100 = replace(A100, model="H100")
CPU = Hardware(arch="x86_64")

_PROBES = {
    "pass": {"gloo": "pass", "nccl": "pass"},
    "partial": {"gloo": "pass", "nccl": "untested"},
    "fail": {"gloo": "pass", "nccl": "fail"},
}


def probes(statuses, **failed):
    details = {
        "fail": {"detail": "rank 1 never came", **failed},
        "untested": {"detail": "no GPU on this runner"},
    }
    return tuple(ProbeResult(name=name, status=s, **details.get(s, {})) for name, s in statuses.items())


def stack(name, verdict="pass", statuses=None, **fields):
    results = probes(_PROBES.get(verdict, {}) if statuses is None else statuses)
    defaults = {"accelerator": "cuda", "hardware": A100, "probes": results}
    return Cell(**{"kind": "stack", "id": name, "verdict": verdict, **defaults, **fields})


def pair(trainer, server, verdict="pass", statuses=None, **fields):
    return stack(
        f"{trainer}+{server}", verdict, statuses, kind="pair", trainer=trainer, server=server, **fields
    )


def write(path, *cells):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document(cells)))
    return path


def table():
    """Three stacks whose old and newer vLLMs do not pair, one that does not build, and a second runner."""
    releases = {
        "old": {"vllm": "0.8.5.post1", "torch": "2.6.0+cu124", "nccl": "2.21.5", "python": "3.11.9"},
        "mid": {"vllm": "0.11.0", "torch": "2.8.0+cu128", "nccl": "2.27.3", "python": "3.11.9"},
        "new": {"vllm": "0.35.0", "torch": "2.14.0", "nccl": "2.30.1", "python": "3.11.9"},
    }
    dated = {"time": "2026-03-04T05:06:07Z"}
    cells = [stack("conflict", "unbuildable", detail="vllm 0.11.0 needs torch 2.8.0", **dated)]
    cells.append(stack("mid", "partial", versions=releases["mid"], hardware=CPU, **dated))
    for name, versions in releases.items():
        side = CellSide(
            stack=name, entry={"vllm": versions["vllm"]}, packages={"numpy": "2.2.6"}, lock=f"lock-{name}"
        )
        cells.append(stack(name, versions=versions, sides={"stack": side}, **dated))
        for server in releases:
            if name != server and "old" in (name, server):
                results = {"store": "pass", "stateless-group": "fail", "nccl": "untested"}
                broken = probes(results, failure="rendezvous-timeout", log="[rank 0] waiting in barrier()")
                cells.append(pair(name, server, "fail", probes=broken, **dated))
            elif (name, server) == ("new", "mid"):
                rule = Prediction(
                    probe="nccl", failure="nccl-version-mismatch", detail="NCCL 2.30.1 meets 2.27.3"
                )
                cells.append(pair(name, server, "partial", predictions=(rule,), **dated))
            else:
                cells.append(pair(name, server, **dated))
    return cells


def lookalikes():
    """Stacks of one vLLM that differ in a component, a package that one names, or one that none does."""
    usual = {"transformers": "4.57.1", "numpy": "2.2.6", "six": "1.17.0", "nvidia-nccl-cu12": "2.27.3"}
    changes = {"a": {}, "b": {"transformers": "5.0.0"}, "c": {"peft": "0.17.0"}, "d": {"numpy": "2.3.0"}}
    entries = {"c": {"packages": ["peft"]}}
    return [
        stack(
            name,
            versions={"vllm": "0.11.0", "torch": "2.8.0"},
            sides={"stack": CellSide(stack=name, entry=entries.get(name, {}), packages=usual | changed)},
        )
        for name, changed in changes.items()
    ]


def neighbours(releases, breaks):
    """A stack for each release of vLLM, paired with itself and its neighbours.

    `breaks` names, by release, the probe that fails between it and the one before.
    """
    cells = [stack(f"v{release}", versions={"vllm": release}) for release in releases]
    for place, trainer in enumerate(releases):
        for server in releases[max(0, place - 1) : place + 2]:
            probe = trainer != server and breaks.get(max(trainer, server, key=releases.index))
            outcome = ("fail", {probe: "fail"}) if probe else ("pass",)
            cells.append(pair(f"v{trainer}", f"v{server}", *outcome))
    return cells


def with_trl(trl, vllm, verdict, **statuses):
    return stack(f"trl{trl}-vllm{vllm}", verdict, statuses, versions={"trl": trl, "vllm": vllm})
