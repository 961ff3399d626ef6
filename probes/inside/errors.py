"""How a probe ends other than by passing."""

from __future__ import annotations


class ProbeFailure(Exception):
    """A fault that the probe itself can describe, with its id in the catalogue if it knows that."""

    def __init__(self, failure: str | None, detail: str) -> None:
        super().__init__(detail)
        self.failure = failure


class RunnerFault(Exception):
    """A fault of the machine, not of the stack."""


class Skipped(Exception):
    """The reason why the probe cannot run here."""
