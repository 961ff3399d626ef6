"""Why a cell is not probed: a fault on the way to its image, or a side that is broken by itself."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from stackshake.errors import RunnerError, Unbuildable, Untestable
from stackshake.locking.conflicts import Conflict
from stackshake.results.model import Cell, Verdict
from stackshake.results.versions import package_key

FAULTS = (Unbuildable, Untestable, RunnerError, OSError)
_STATES = {"fail": "fails by itself", "unbuildable": "cannot be built"}


@dataclass(frozen=True, kw_only=True)
class Obstacle:
    """Why nothing was probed."""

    verdict: Verdict
    detail: str
    log: str = ""
    lasting: bool = False  # the same request will meet it again
    known: str | None = None
    blames: tuple[str, ...] | None = None  # the packages that do not go together, if the resolver tells
    source_only: bool = False

    @classmethod
    def of(cls, error: BaseException) -> "Obstacle":
        if isinstance(error, Unbuildable):
            obstacle = cls(verdict="unbuildable", detail=str(error), log=error.log[-20000:])
            if not isinstance(error, Conflict):
                return obstacle
            reason = error.reason
            return replace(
                obstacle,
                lasting=_no_release_mends(error),
                blames=None if reason.kind == "other" else tuple(sorted(set(map(package_key, reason.names)))),
                source_only=reason.kind == "no-wheel" and not reason.text,
            )
        if isinstance(error, OSError):
            return cls(
                verdict="error", detail=f"{error.filename or 'this machine'}: {error.strerror or error}"
            )
        return cls(verdict="untested" if isinstance(error, Untestable) else "error", detail=str(error))


def _no_release_mends(conflict: Conflict) -> bool:
    """Whether exact releases disagree. Any other conflict may end once the index has one more file."""
    reason = conflict.reason
    exact = reason.kind in ("against-request", "clash", "python") and all(
        need.by.exact for need in reason.needs
    )
    return conflict.lasting and exact and not re.search(r"(?:is|are)\s+available", conflict.log)


def broken_side(role: str, cell: Cell | None) -> Obstacle | None:
    """What a side's own result, if it has one yet, means for a pair. A known failure does not stop it."""
    if not cell or cell.verdict in ("pass", "partial") or (cell.verdict == "fail" and cell.known):
        return None
    return Obstacle(
        verdict="error" if cell.verdict == "error" else "untested",
        detail=f"the {role}, {cell.id}, {_STATES.get(cell.verdict, 'could not be run')}: {cell.detail}",
        known=cell.known,
    )


def broken_pair(own_cells: Iterable[Cell | None]) -> Obstacle | None:
    """Why a pair is not probed, given the trainer's own result and the server's."""
    return next(filter(None, map(broken_side, ("trainer", "server"), own_cells)), None)
