"""What a reading of an environment finds."""

from dataclasses import dataclass
from typing import Literal

# module: no installed package has the module. import: a package lacks a module or name that is imported.
# attribute: it lacks one that is used. call: a signature does not fit. guard: the code itself refuses.
# native: a compiled library does not load.
Kind = Literal["module", "import", "attribute", "call", "guard", "native"]
_FAILURES = {"module": "import-error", "guard": "import-error", "native": "abi-mismatch"}


@dataclass(frozen=True, kw_only=True)
class Problem:
    """A place at which a run would fail."""

    kind: Kind
    certain: bool  # otherwise it lies behind a condition that could not be decided, or the failure is caught
    package: str | None  # the distribution whose line fails; None for the user's code
    provider: str | None  # the distribution that lacks the symbol, if there is one
    symbol: str  # "transformers.HybridCache"; "vllm.LLM(worker_cls)" for a keyword; a module for a guard
    file: str  # below site-packages, or the user's file as it was named
    line: int
    reached_from: tuple[str, ...] = ()  # "train.py:1", then each import or call that leads on from there
    moved_to: str | None = None  # the dotted name under which the provider has it now
    message: str = ""  # a guard's or the loader's own words, or how a call misfits: "takes no keyword x"
    condition: str = ""  # "file:line" of the undecided condition, if the problem is not certain
    cause: str = ""  # of a native one, as `LoadFault` has it

    @property
    def failure(self) -> str:
        """Its id in the catalogue of failures."""
        if self.cause == "missing-library":
            return "library-missing"
        return _FAILURES.get(self.kind, "api-mismatch")


@dataclass(frozen=True, kw_only=True)
class UnreadSource:
    """A package or file that a run reaches, and that could not be read."""

    package: str | None
    file: str  # empty for a whole package
    reason: str


@dataclass(frozen=True, kw_only=True)
class Analysis:
    """The outcome of one reading. Anything in `unread` leaves the answer open."""

    problems: tuple[Problem, ...]  # the certain ones first
    packages: tuple[str, ...]  # the distributions of which a module was read
    modules: int
    unread: tuple[UnreadSource, ...]
    only_imports: bool = False  # the user's files are the whole run, and do nothing but import
