"""A lock, and its form on disk: a requirements file with hashes, and facts about it in comments."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from packaging.tags import Tag, compatible_tags, cpython_tags

from stackshake.accelerators import ACCELERATORS
from stackshake.errors import InputError
from stackshake.inputs.model import EnvironmentFile

FORMAT = 1
# The oldest glibc among the bases: CANN's Ubuntu 22.04. Debian 12 has 2.36.
GLIBC = "2.35"
OWN_INDEX = "own-index"  # the origin of a package that a file pins to a private index

_TITLE = re.compile(r"# stackshake lock, format (\d{1,9})\b")
_FACT = re.compile(r"# (\w+): (.*)")
_PIN = re.compile(
    r"(?P<name>[a-z0-9][a-z0-9-]*)==(?P<version>\d[\w.+!]*) --hash=sha256:(?P<sha256>[0-9a-f]{64})"
    r" +# (?P<filename>\w[\w.+!-]*) (?P<size>\d{1,15})(?: from (?P<origin>[\w:/+#%@.~-]+))?",
    re.ASCII,
)
_FACT_FORMS = {
    "inputs": r"[0-9a-f]+",
    "python": r"3\.\d\d?",
    "arch": "x86_64|aarch64",
    "glibc": r"2\.\d\d?",
    "as_of": r"[\w:-]+",
    "resolver": r"[\w. ]+",
    "torch_build": "|".join(("cpu", *filter(None, (kind.torch_builds for kind in ACCELERATORS.values())))),
    "from_torch_index": r"[a-z0-9][a-z0-9 -]*",
    "left_out": r"[a-z0-9][a-z0-9 -]*",
    "cann": r"[\w.]+",
    "substitute": "true",
    "bare": r"[0-9a-f]+",
    "added": r"[a-z0-9 -]+",
    "replaced": _PIN.pattern,
}


@dataclass(frozen=True, kw_only=True)
class Target:
    """The platform that a lock is for, whatever the host is."""

    python: str  # "3.11"
    arch: str
    glibc: str = GLIBC

    @cached_property
    def tags(self) -> dict[Tag, int]:
        """The wheel tags that install here, each with its rank: the lowest is best."""
        python = tuple(int(part) for part in self.python.split("."))
        old_names = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
        platforms = [
            f"{name}_{self.arch}"
            for minor in range(int(self.glibc.partition(".")[2]), 4, -1)
            for name in (f"manylinux_2_{minor}", old_names.get(minor))
            if name
        ] + [f"linux_{self.arch}"]
        interpreter = "cp" + self.python.replace(".", "")
        tags = [
            *cpython_tags(python, [interpreter], platforms),
            *compatible_tags(python, interpreter, platforms),
        ]
        return {tag: rank for rank, tag in enumerate(tags)}


@dataclass(frozen=True, kw_only=True)
class Pin:
    """One file of one package. It names no index: any that has the file will do."""

    name: str
    version: str
    sha256: str
    filename: str
    size: int  # 0 where the index does not say
    origin: str = ""  # for a file that a requirements file names directly: its source, and any commit

    @property
    def is_source(self) -> bool:
        return not self.filename.endswith(".whl")

    @property
    def requirement(self) -> str:
        return f"{self.name}=={self.version} --hash=sha256:{self.sha256}"

    @property
    def line(self) -> str:
        line = f"{self.requirement}  # {self.filename} {self.size}"
        return f"{line} from {self.origin}" if self.origin else line


@dataclass(frozen=True, kw_only=True)
class BareStack:
    """The pins of a stack without the packages that it adds. An image installs them first."""

    inputs: str
    pins: tuple[Pin, ...]


@dataclass(frozen=True, kw_only=True)
class Lock:
    """Every package of a stack, pinned for one platform."""

    inputs: str  # hash of the request; a lock whose request has changed is made again
    target: Target
    pins: tuple[Pin, ...]
    as_of: str  # a time, or "undated"
    resolver: str
    torch_build: str | None = None  # torch comes from this folder of the torch index
    # The packages that come from there. Empty in an earlier release's lock, which does not tell.
    from_torch_index: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()  # packages with no wheel, under `sources: skip`
    cann: str | None = None
    substitute: bool = False  # a CUDA build of torch stands in for +cpu
    notes: tuple[str, ...] = ()
    bare: BareStack | None = None
    # The stack's file, which may name indexes and hold credentials. It is never written down.
    file: EnvironmentFile | None = field(default=None, compare=False, repr=False)

    @cached_property
    def packages(self) -> dict[str, str]:
        return {pin.name: pin.version for pin in self.pins}

    @cached_property
    def hash(self) -> str:
        """A hash of what gets installed, so that resolving again to the same files keeps results valid."""
        return hashlib.sha256(requirements(self.pins).encode()).hexdigest()

    def text(self) -> str:
        facts = {
            "inputs": self.inputs,
            "python": self.target.python,
            "arch": self.target.arch,
            "glibc": self.target.glibc,
            "as_of": self.as_of,
            "resolver": self.resolver,
            "torch_build": self.torch_build,
            "from_torch_index": " ".join(self.from_torch_index),
            "left_out": " ".join(self.left_out),
            "cann": self.cann,
            "substitute": self.substitute and "true",
        }
        lines = [f"# stackshake lock, format {FORMAT}. Written by `stackshake lock`."]
        lines += [f"# {name}: {value}" for name, value in facts.items() if value]
        lines += [f"# note: {json.dumps(note)}" for note in self.notes]
        if self.bare:
            added = " ".join(pin.name for pin in self.pins if pin not in self.bare.pins)
            lines += [f"# bare: {self.bare.inputs}", *([f"# added: {added}"] if added else [])]
            lines += [f"# replaced: {pin.line}" for pin in self.bare.pins if pin not in self.pins]
        lines += [f"# packages: {len(self.pins)}", *(pin.line for pin in self.pins)]
        return "\n".join(lines) + "\n"


def requirements(pins: Iterable[Pin]) -> str:
    return "".join(f"{pin.requirement}\n" for pin in pins)


def _pin(found: re.Match[str]) -> Pin:
    return Pin(**{**found.groupdict(""), "size": int(found["size"])})  # type: ignore[arg-type]


def read_lock(path: Path) -> Lock:
    """The lock in a file. Every value is checked, as it ends up in a Dockerfile."""

    def damaged(number: int, problem: str) -> InputError:
        return InputError(f"{path}, line {number}: {problem}; delete the file to lock this stack again")

    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    if not lines or not (title := _TITLE.match(lines[0])):
        raise damaged(1, "not a stackshake lock")
    if int(title[1]) > FORMAT:
        raise InputError(f"{path} has lock format {title[1]}; upgrade stackshake to read it")
    facts, notes, pins, replaced = {}, [], [], []
    for number, line in enumerate(map(str.strip, lines), 1):
        if pin := _PIN.fullmatch(line):
            pins.append(_pin(pin))
        elif fact := _FACT.fullmatch(line):
            if fact[1] == "note":
                try:
                    notes.append(str(json.loads(fact[2])))
                except ValueError:
                    raise damaged(number, "a note that is not a quoted text") from None
            elif not re.fullmatch(_FACT_FORMS.get(fact[1], ".*"), fact[2], re.ASCII):
                raise damaged(number, f"a bad value for {fact[1]}")
            elif fact[1] == "replaced" and (pin := _PIN.fullmatch(fact[2])):
                replaced.append(_pin(pin))
            facts[fact[1]] = fact[2]
        elif line and not line.startswith("#"):
            raise damaged(number, "not a pinned package")
    if missing := [name for name in ("inputs", "python", "arch", "glibc", "as_of") if name not in facts]:
        raise damaged(1, f"{missing[0]} is missing")
    if facts.get("packages") != str(len(pins)):
        raise damaged(len(lines), f"{len(pins)} packages, which is not the number in its header")
    added = facts.get("added", "").split()
    below = sorted((*replaced, *(pin for pin in pins if pin.name not in added)), key=lambda pin: pin.name)
    return Lock(
        inputs=facts["inputs"],
        target=Target(python=facts["python"], arch=facts["arch"], glibc=facts["glibc"]),
        pins=tuple(pins),
        as_of=facts["as_of"],
        resolver=facts.get("resolver", ""),
        torch_build=facts.get("torch_build"),
        from_torch_index=tuple(facts.get("from_torch_index", "").split()),
        left_out=tuple(facts.get("left_out", "").split()),
        cann=facts.get("cann"),
        substitute="substitute" in facts,
        notes=tuple(notes),
        bare=BareStack(inputs=facts["bare"], pins=tuple(below)) if "bare" in facts else None,
    )
