"""Reading a matrix file."""

import fnmatch
import os
from functools import cache, partial
from pathlib import Path

from stackshake.catalogue.probes import TOPOLOGIES, Topology
from stackshake.errors import InputError
from stackshake.frameworks import probe_names
from stackshake.matrix import values
from stackshake.matrix.model import KnownFailure, Matrix, Pair, Stack
from stackshake.matrix.stacks import expand, file_beside, keyed, parsed
from stackshake.util import resources
from stackshake.util.yaml_nodes import YamlNode, read_tree

FORMAT = 1
_KEYS = ("version", "defaults", "stacks", "exclude", "probes", "pairs", "known_failures", "topology")


def find_matrix(path: Path | None) -> Path:
    """The file that was named, else the working folder's, else the one in the package."""
    if path:
        return path
    present = [Path(name) for name in ("matrix.yaml", "matrix.yml") if os.path.lexists(name)]
    if len(present) > 1:
        raise InputError("both matrix.yaml and matrix.yml are here; remove one, or name it with -f")
    return present[0] if present else resources.MATRIX


def load_matrix(path: Path | None = None) -> Matrix:
    """Read a matrix file: by default ./matrix.yaml, else the one in the package."""
    path = find_matrix(path)
    root = read_tree(path)
    # The version is read first, as a newer file may hold keys that this release does not know.
    if version := root.mapping("the matrix file").get("version"):
        _check_version(version)
    top = keyed(root, "the matrix file", _KEYS, ignored=("x_", "_", "."))
    if "stacks" not in top:
        raise root.error("the key 'stacks' is missing")
    warnings: list[str] = []
    stacks = expand(top["stacks"], top.get("defaults"), top.get("exclude"), warnings.append)
    probes, files = _probes(top["probes"]) if "probes" in top else ((), ())
    known = top["known_failures"].sequence("known_failures") if "known_failures" in top else []
    topology = top.get("topology")
    return Matrix(
        folder=path.resolve().parent,
        stacks=stacks,
        probes=probes,
        probe_files=files,
        known_failures=tuple(_known_failure(node, files) for node in known),
        topology=_topology(topology) if topology else Matrix.topology,
        warnings=tuple(warnings),
        topology_stated=bool(topology),
        pairs=_pairs(top.get("pairs"), stacks),
    )


def _check_version(node: YamlNode) -> None:
    text = node.text("version").strip().removesuffix(".0")
    if text != str(FORMAT):
        newer = text.isdecimal() and text.strip("0")
        advice = "upgrade stackshake to read it" if newer else f"write version: {FORMAT}"
        raise node.error(f"version {text[:20]!r} is not a format that this release knows; {advice}")


def _topology(node: YamlNode) -> Topology:
    chosen = parsed(node, "topology", partial(values.choice, spellings={name: name for name in TOPOLOGIES}))
    return next(name for name in TOPOLOGIES if name == chosen)


def _probe_name(node: YamlNode, what: str, names: tuple[str, ...]) -> str:
    spellings = {spelt: name for name in names for spelt in (name, name.replace("-", "_"))}
    return parsed(node, what, partial(values.choice, spellings=spellings))


def _probes(node: YamlNode) -> tuple[tuple[str, ...], tuple[Path, ...]]:
    names, files = [], []
    for item in node.sequence("probes"):
        if item.text("a probe").endswith(".py"):
            files.append(file_beside(item, "probes"))
        else:
            names.append(_probe_name(item, "probes", probe_names()))
    return tuple(dict.fromkeys(names)), tuple(dict.fromkeys(files))


def _known_failure(node: YamlNode, probe_files: tuple[Path, ...]) -> KnownFailure:
    given = keyed(node, "a known failure", ("stack", "trainer", "server", "probe", "reason"))
    if {"stack", "trainer", "server"} & set(given) not in ({"stack"}, {"trainer", "server"}):
        raise node.error("a known failure names either a stack, or a trainer and a server")
    if "probe" not in given:
        raise node.error("a known failure names the probe that it excuses")
    if "reason" in given and given["reason"].value is None:
        del given["reason"]
    texts = {key: value.text(key).strip() for key, value in given.items()}
    if texts["probe"] not in (file.stem for file in probe_files):
        own = tuple(file.stem.replace("_", "-") for file in probe_files)
        texts["probe"] = _probe_name(given["probe"], "probe", (*probe_names(), "build", *own))
    texts["reason"] = " ".join(texts.get("reason", "").split()) or "listed in the matrix file"
    return KnownFailure(**texts)


def _pairs(node: YamlNode | None, stacks: tuple[Stack, ...]) -> tuple[Pair, ...]:
    by_id = {stack.id: stack for stack in stacks}
    matching = cache(lambda pattern: fnmatch.filter(by_id, pattern))
    if node is None or isinstance(node.value, str):
        spellings = {"all": "all", "none": "none", "neighbours": "neighbours", "neighbors": "neighbours"}
        rule = parsed(node, "pairs", partial(values.choice, spellings=spellings)) if node else "all"
        if rule == "none":
            return ()
        servers = _neighbours(stacks) if rule == "neighbours" else {trainer: set(by_id) for trainer in by_id}
    else:
        servers = {trainer: set() for trainer in by_id}
        if node.value is None:
            raise node.error(
                "pairs is empty; write all, neighbours, none or a list of {trainer: GLOB, server: GLOB}"
            )
        for item in node.sequence("pairs"):
            given = keyed(item, "a pair", ("trainer", "server"))
            if len(given) != 2:
                raise item.error("a pair names both a trainer and a server")
            sides = {role: matching(value.text(role)) for role, value in given.items()}
            for role, ids in sides.items():
                if not ids:
                    raise given[role].error(f"{role} {given[role].text(role)[:100]!r} matches no stack's id")
                if not any(by_id[name].plays(role) for name in ids):
                    raise given[role].error(
                        f"{ids[0]} has role: {by_id[ids[0]].role}, so it cannot be a {role}"
                    )
            kinds = [{by_id[name].accelerator for name in ids} for ids in sides.values()]
            if not kinds[0] & kinds[1]:
                raise item.error("the two sides of a pair must use one accelerator")
            for trainer in sides["trainer"]:
                servers[trainer].update(sides["server"])
    return tuple(
        Pair(trainer=trainer, server=server)
        for trainer in stacks
        for server in stacks
        if server.id in servers[trainer.id] and server.accelerator == trainer.accelerator
        if trainer.plays("trainer") and server.plays("server")
    )


def _neighbours(stacks: tuple[Stack, ...]) -> dict[str, set[str]]:
    """Each stack's partners: itself, and those listed next to it among the stacks of its accelerator."""
    partners: dict[str, set[str]] = {}
    for kind in {stack.accelerator for stack in stacks}:
        ids = [stack.id for stack in stacks if stack.accelerator == kind]
        partners |= {name: set(ids[max(0, place - 1) : place + 2]) for place, name in enumerate(ids)}
    return partners
