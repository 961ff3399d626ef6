"""Single values as people type them, checked and put in one spelling.

All that may reach a Dockerfile, an installer or a path passes through here. Each function raises ValueError
with a message for the user.
"""

import posixpath
import re
from collections.abc import Mapping
from datetime import date
from typing import get_args

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from stackshake.accelerators import ACCELERATORS, owner_of_build
from stackshake.catalogue.components import COMPONENTS
from stackshake.catalogue.probes import StackRole
from stackshake.util.text import did_you_mean

SOURCES = ("container", "skip")
OLDEST_PYTHON = 9
_ARCHES = {
    "x86_64": "x86_64",
    "amd64": "x86_64",
    "x86-64": "x86_64",
    "aarch64": "aarch64",
    "arm64": "aarch64",
}


def _match(pattern: str, text: str, wanted: str) -> re.Match[str]:
    found = len(text) <= 300 and re.fullmatch(pattern, text.strip(), re.ASCII | re.IGNORECASE)
    if not found:
        raise ValueError(f"{text[:80]!r} is not {wanted}")
    return found


def choice(text: str, spellings: Mapping[str, str]) -> str:
    word = text.strip().lower()
    if word not in spellings:
        raise ValueError(f"{text[:80]!r} is not known{did_you_mean(word, set(spellings.values()))}")
    return spellings[word]


def accelerator(text: str) -> str:
    return choice(
        text, {word: name for name, kind in ACCELERATORS.items() for word in (name, *kind.spellings)}
    )


def arch(text: str) -> str:
    return choice(text, _ARCHES)


def chip(text: str) -> str:
    for kind in ACCELERATORS.values():
        if kind.chips:
            text = kind.chip_spelling(text)
    return choice(text, {word: name for kind in ACCELERATORS.values() for word, name in kind.chips.items()})


def role(text: str) -> str:
    return choice(text, {word: word for word in get_args(StackRole)})


def sources(text: str) -> str:
    return choice(text, {word: word for word in SOURCES})


def flag(text: str) -> bool:
    spellings = {"true": "true", "yes": "true", "on": "true", "false": "false", "no": "false", "off": "false"}
    return choice(text, spellings) == "true"


def name(text: str) -> str:
    wanted = "a name: up to 80 letters, digits, '.', '_' and '-', starting with a letter or digit"
    return _match(r"(?!.*\.\.)[a-z0-9][a-z0-9._-]{0,79}", text, wanted)[0]


def image(text: str) -> str:
    pattern = r"(?!.*\.\.)[a-z0-9][\w.:/-]*(@sha256:[0-9a-f]{64})?"
    return _match(pattern, text, "an image name such as example/train:2026-11")[0]


def is_image_file(text: str) -> bool:
    return text.lower().endswith((".sif", ".sqsh", ".squashfs"))


def image_or_file(text: str) -> str:
    return relative_path(text) if is_image_file(text.strip()) else image(text)


def interpreter(text: str) -> str:
    if not text.strip() or text.strip().startswith("-"):
        raise ValueError(f"{text!r} is not the path of a Python, or of a virtual environment")
    return env_value(text).strip()


def as_of(text: str) -> str:
    if text.strip().lower() == "today":
        return "today"
    parts = _match(r"(2\d{3})[-/.](\d\d?)[-/.](\d\d?)", text, "a date such as 2025-10-06, or today").groups()
    return date(*map(int, parts)).isoformat()


def version(key: str, text: str) -> str:
    """The version of a component or, for any other `key`, of a Python package."""
    if key == "python":
        found = _match(r"(?:python|py|v)? ?(3\.(\d\d?)(\.\d+)?)", text, "a Python version such as 3.11")
        if int(found[2]) < OLDEST_PYTHON:
            raise ValueError(f"the probes need Python 3.{OLDEST_PYTHON} or later, not {found[1]}")
        return found[1]
    component, latest = COMPONENTS.get(key), text.strip().lower() == "latest"
    if component and (form := component.form) and not (latest and component.replaceable):
        return form.spell(_match(form.pattern, text, form.example))
    if latest:
        return "latest"
    try:
        parsed = Version(_match(r"(?:== ?)?([\w.+-]{1,60})", text, "a version such as 0.11.0, or latest")[1])
    except InvalidVersion:
        raise ValueError(f"{text[:80]!r} is not a version such as 0.11.0, or latest") from None
    if key == "torch" and parsed.local not in (None, "cpu") and not owner_of_build(parsed.local or ""):
        raise ValueError(f"{text!r}: the builds of torch are +cpu and those like +cu126")
    return str(parsed)


def requirement(text: str) -> str:
    wanted = "a package name with a version, such as trl==0.26.0 (no URL, path, marker or option)"
    try:
        parsed = Requirement(_match(r"(?!.*===)[a-z0-9][\w.,<>=!~*+\[\] -]*", text, wanted)[0])
    except InvalidRequirement:
        raise ValueError(f"{text[:80]!r} is not {wanted}") from None
    if re.search(r"\.(whl|zip|tar|tgz|gz|bz2|xz|txt|toml)$", parsed.name, re.IGNORECASE):
        raise ValueError(f"{text[:80]!r} is not {wanted}")
    parsed.name = canonicalize_name(parsed.name)
    return str(parsed)


def package_name(requirement: str) -> str:
    """The name in a requirement that `requirement` above has put in its one spelling."""
    return re.split(r"[^a-z0-9-]", requirement, maxsplit=1)[0]


def relative_path(text: str) -> str:
    """A path in one spelling, also if it was typed on Windows."""
    return posixpath.normpath(env_value(text).strip().replace("\\", "/"))


def extra(text: str) -> str:
    return canonicalize_name(
        _match(r"[a-z0-9][\w.-]*", text, "the name of an extra or a dependency group")[0]
    )


def env_name(text: str) -> str:
    return _match(r"[a-z_]\w*", text, "the name of an environment variable")[0]


def env_value(text: str) -> str:
    if not text.isprintable() or len(text) > 8192:
        raise ValueError("the value must be one line of at most 8,192 printable characters")
    return text
