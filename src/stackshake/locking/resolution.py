"""What an environment file resolves to, as values."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from stackshake.locking.conflicts import ConflictReason


@dataclass(frozen=True, kw_only=True)
class ResolvedPackage:
    """One package of an environment, and the file that its installer would take."""

    name: str
    version: str
    url: str  # without credentials: `Indexes.credentials` has those
    sha256: str  # empty where the index gives none
    filename: str
    size: int  # 0 where the index does not say
    required_by: tuple[str, ...] = ()
    # No index had this build, such as 2.8.0+cu126, so the file is the same release's usual build.
    is_other_build: bool = False

    @property
    def is_source(self) -> bool:
        return not self.filename.endswith(".whl")


@dataclass(frozen=True, kw_only=True)
class Unmet:
    """A requirement that cannot be met."""

    reason: ConflictReason  # its `needs` say who requires what
    packages: tuple[str, ...]  # those involved, the nearest to the cause first
    explanation: str  # uv's own words
    installs: bool = False  # the installer goes on regardless, as a later `pip install` does

    def __str__(self) -> str:
        return str(self.reason)


@dataclass(frozen=True, kw_only=True)
class Resolution:
    """An environment's packages, and all that stood in the way of finding them."""

    packages: Mapping[str, ResolvedPackage] = field(default_factory=dict)  # empty if nothing resolves
    conflicts: tuple[Unmet, ...] = ()
    unread: Mapping[str, str] = field(default_factory=dict)  # why a file or its dependencies are not known
    absent: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # from a freeze, and who requires it
    unreachable: str = ""  # why no index could be asked
    notes: tuple[str, ...] = ()

    @property
    def versions(self) -> dict[str, str]:
        return {name: package.version for name, package in self.packages.items()}
