"""What `upgrade` is asked to move, as typed: vllm, vllm==0.19.1 or 'transformers>=5'."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet

from stackshake.catalogue.components import COMPONENTS, distribution
from stackshake.checking.question import is_package
from stackshake.errors import InputError
from stackshake.inputs.model import RequirementLine
from stackshake.questions.typed import key_of, read_typed
from stackshake.util.versions import specifier


@dataclass(frozen=True, kw_only=True)
class UpgradeTarget:
    """A package, and the releases of it that will do."""

    key: str
    allowed: str  # a specifier; empty for any

    @property
    def name(self) -> str:
        return distribution(self.key)

    @property
    def exact(self) -> str | None:
        return RequirementLine(name=self.name, specifier=self.allowed).exact

    def allows(self, version: str) -> bool:
        return SpecifierSet(self.allowed).contains(version, prereleases=True)

    def __str__(self) -> str:
        return self.name + self.allowed


def read_targets(words: Sequence[str]) -> list[UpgradeTarget]:
    """Raises InputError for a word that names no package."""
    typed = read_typed(" ".join(words))
    allowed = {}
    for key, version in typed.stated.items():
        # To people, torch 2.8 is any 2.8.x. Many other packages have releases with two numbers.
        allowed[key] = specifier("", version) if key in COMPONENTS and "+" not in version else f"=={version}"
    allowed |= typed.ranges
    for word in typed.other_words:
        try:
            allowed[bare_key(word)] = ""
        except InputError:
            raise InputError(
                f"{word!r} is no target such as vllm or vllm==0.19.1; name a file or folder with -r"
            ) from None
    if typed.repeats:
        raise InputError("a package is given twice")
    if typed.not_understood:
        raise InputError(typed.not_understood[0].reason)
    for key in allowed:
        if not is_package(key):
            raise InputError(f"{key} is no package on an index, so `upgrade` does not move it")
    return [UpgradeTarget(key=key, allowed=versions) for key, versions in allowed.items()]


def bare_key(word: str) -> str:
    """The key of a package's name."""
    if not re.fullmatch(r"[A-Za-z]([\w.-]*[A-Za-z0-9])?", word) or os.path.isfile(word):
        raise InputError(f"{word!r} is not the name of a package")
    return key_of(word)
