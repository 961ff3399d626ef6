"""Single values as people type them, checked and put in one spelling.

All that may reach a Dockerfile, an installer or a path passes through here. Each function raises ValueError
with a message for the user.
"""

import re
from datetime import date

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from stackshake.util.text import did_you_mean

OLDEST_PYTHON = 9
_ACCELERATORS = {
    "cuda": "cuda",
    "gpu": "cuda",
    "nvidia": "cuda",
    "ascend": "ascend",
    "npu": "ascend",
    "cann": "ascend",
}
_ARCHES = {
    "x86_64": "x86_64",
    "amd64": "x86_64",
    "x86-64": "x86_64",
    "aarch64": "aarch64",
    "arm64": "aarch64",
}
_CHIPS = {"310p": "310p", "910": "910", "910b": "910b", "a2": "910b", "a3": "a3", "910c": "a3", "950": "950"}


def _match(pattern: str, text: str, wanted: str) -> re.Match[str]:
    found = len(text) <= 300 and re.fullmatch(pattern, text.strip(), re.ASCII | re.IGNORECASE)
    if not found:
        raise ValueError(f"{text[:80]!r} is not {wanted}")
    return found


def choice(text: str, spellings: dict[str, str]) -> str:
    word = text.strip().lower()
    if word not in spellings:
        raise ValueError(f"{text[:80]!r} is not known{did_you_mean(word, set(spellings.values()))}")
    return spellings[word]


def accelerator(text: str) -> str:
    return choice(text, _ACCELERATORS)


def arch(text: str) -> str:
    return choice(text, _ARCHES)


def chip(text: str) -> str:
    return choice(re.sub(r"^ascend ?|(?<=910b)\d|(?<=310p)\d", "", text.strip().lower()), _CHIPS)


def flag(text: str) -> bool:
    spellings = {"true": "true", "yes": "true", "on": "true", "false": "false", "no": "false", "off": "false"}
    return choice(text, spellings) == "true"


def name(text: str) -> str:
    wanted = "a name: up to 80 letters, digits, '.', '_' and '-', starting with a letter or digit"
    return _match(r"(?!.*\.\.)[a-z0-9][a-z0-9._-]{0,79}", text, wanted)[0]


def image(text: str) -> str:
    pattern = r"(?!.*\.\.)[a-z0-9][\w.:/-]*(@sha256:[0-9a-f]{64})?"
    return _match(pattern, text, "an image name such as example/train:2026-11")[0]


def as_of(text: str) -> str:
    if text.strip().lower() == "today":
        return "today"
    parts = _match(r"(2\d{3})[-/.](\d\d?)[-/.](\d\d?)", text, "a date such as 2025-10-06, or today").groups()
    return date(*map(int, parts)).isoformat()


def version(key: str, text: str) -> str:
    """The value of one of VERSION_KEYS."""
    if key == "python":
        found = _match(r"(?:python|py|v)? ?(3\.(\d\d?)(\.\d+)?)", text, "a Python version such as 3.11")
        if int(found[2]) < OLDEST_PYTHON:
            raise ValueError(f"the probes need Python 3.{OLDEST_PYTHON} or later, not {found[1]}")
        return found[1]
    if key == "cuda":
        found = _match(r"(?:cu(?:da)?|v)? ?(1\d)\.?(\d)(\.\d+)?", text, "a CUDA version such as 12.6")
        return f"{found[1]}.{found[2]}"
    if key == "cann":
        pattern = r"v?(\d+\.\d+)(?:(\.\d+)|[.-]?(rc\d+))((?:\.(?:alpha|beta|rc)?\d+)?)"
        found = _match(pattern, text, "a CANN version such as 8.2.RC1 or 8.5.0")
        return found[1] + (found[2] or f".{found[3].upper()}") + found[4].lower()
    if text.strip().lower() == "latest":
        return "latest"
    if key == "nccl":
        return _match(
            r"v?(\d+\.\d+(\.\d+)?(\.post\d+)?)(-\d)?(\+cu[\w.]+)?", text, "an NCCL version such as 2.27.3"
        )[1]
    try:
        parsed = Version(_match(r"(?:== ?)?([\w.+-]{1,60})", text, "a version such as 0.11.0, or latest")[1])
    except InvalidVersion:
        raise ValueError(f"{text[:80]!r} is not a version such as 0.11.0, or latest") from None
    if key == "torch" and parsed.local and not re.fullmatch(r"cpu|cu1\d\d", parsed.local):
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


def env_name(text: str) -> str:
    return _match(r"[a-z_]\w*", text, "the name of an environment variable")[0]


def env_value(text: str) -> str:
    if not text.isprintable() or len(text) > 8192:
        raise ValueError("the value must be one line of at most 8,192 printable characters")
    return text
