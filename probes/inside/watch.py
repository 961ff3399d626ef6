"""Following the output of a real engine and its trainer, to find the first error and its owner."""

from __future__ import annotations

import queue
import re
import signal
import time
from collections.abc import Callable
from typing import Any

from inside import system
from inside.errors import ProbeFailure, RunnerFault, Skipped
from inside.protocol import blame, output

# A server may log an error and go on. It has not, if nothing is achieved within this many seconds of one.
GRACE = 20.0
_SLOWEST = 5  # on overbooked cores the grace is up to so many times as long, which is still within a deadline
_TICK = 0.25
_TAKES_WEIGHTS = re.compile(r"load_weights|update_\w*(param|weight)s?")


class Watch:
    """What the programs of one run have told, and their errors since the run last made progress."""

    def __init__(self, on_cpu: bool, versions: str) -> None:
        self.stage = "import the engine"
        self.engine_is_up = False
        self.has_generated = False
        self.is_asked_to_generate = False
        self._on_cpu = on_cpu
        self._versions = versions
        self._events: queue.SimpleQueue[tuple[str, str, Any]] = queue.SimpleQueue()
        self._load = system.LoadMeter()
        self._told: list[tuple[str, Any]] = []
        self._errors: dict[str, list[output.Error]] = {"server": [], "trainer": []}
        self._mock_error: output.Error | None = None  # the trainer's first, which it may have hidden

    @property
    def is_starting(self) -> bool:
        """Whether the engine is at work that the stand-ins are not yet known to fit."""
        return not self.has_generated and (self.is_asked_to_generate or not self.engine_is_up)

    def reader(self, side: str) -> Callable[[str], None]:
        """A function that takes the lines of one side's output. Any thread may call it."""
        tracebacks = output.Tracebacks()

        def read(line: str) -> None:
            if told := output.told(line):
                self.tell(side, *told)
            elif error := tracebacks.feed(line):
                self.tell(side, "error", error)

        return read

    def tell(self, side: str, what: str, value: Any = None) -> None:
        self._events.put((side, what, value))

    def until(self, *wanted: str) -> tuple[str, Any]:
        """The next of these events, or "broken" once an error has stopped the run."""
        left = self._patience()
        while left > 0:
            began = time.monotonic()
            what, value = self._take()
            if what in wanted:
                return what, value
            load = self._load.sample()
            left -= (time.monotonic() - began) / min(max(1, load["runnable"] / load["cores"]), _SLOWEST)
            left = min(left, self._patience())
        return "broken", None

    def flush(self, ask: Callable[[], None]) -> None:
        """Read all that a program has printed so far. `ask` calls its `flush`."""
        ask()
        while self._take()[0] != "flushed":
            pass

    def collect(self, what: str) -> list[Any]:
        """The values of the events of this kind that have been read, and not yet collected."""
        values = [value for kind, value in self._told if kind == what]
        self._told = [event for event in self._told if event[0] != what]
        return values

    def progress(self) -> None:
        """Forget the errors that the programs have proved to survive."""
        self._mock_error = None
        for errors in self._errors.values():
            if not any(error.fatal for error in errors):
                errors.clear()

    def first_error(self) -> Exception | None:
        """The verdict on the first error. The server's comes first, as the trainer's follow from it."""
        if self._mock_error:
            return self._untested(f"the trainer met {blame.describe(self._mock_error)}")
        side = "server" if self._errors["server"] else "trainer"
        errors = self._errors[side]
        if not errors:
            return None
        raised = [error for error in errors if error.frames] or errors
        if side == "trainer" or not self.engine_is_up:  # imports log errors that are dealt with
            raised = [error for error in raised if error.fatal] or raised[-1:]
        return self.verdict(side, raised[0])

    def verdict(self, side: str, error: output.Error) -> Exception:
        said = f"the {side} failed: {blame.describe(error)}"
        starting = self.is_starting or (side == "trainer" and not self.has_generated)
        if not self._on_cpu and blame.needs_compiler(error):
            return Skipped(f"{blame.NEEDS_TOOLKIT}: {said}")
        if blame.is_probes_own(error, self._on_cpu, starting):
            return self._untested(said)
        if not error.frames:
            return self.failure("rank-died", said)
        in_sync = self._on_cpu and side == "server" and not starting
        return self.failure(blame.failure(error, starting=not in_sync), said)

    def failure(self, failure: str | None, detail: str) -> Exception:
        return ProbeFailure(failure, f"{detail} ({self._versions})")

    def _untested(self, said: str) -> Skipped:
        cause = "the mocked GPU" if self._on_cpu else "the probe's own settings"
        return Skipped(f"this may come only of {cause}: {self.stage}: {said} ({self._versions})")

    def _patience(self) -> float:
        if any(error.fatal for errors in self._errors.values() for error in errors):
            return 1  # for the rest of a chain of exceptions
        if self._mock_error or (self._errors["server"] and self.engine_is_up):
            return GRACE
        return float("inf")

    def _take(self) -> tuple[str, Any]:
        try:
            side, what, value = self._events.get(timeout=_TICK)
        except queue.Empty:
            return "", None
        errors = self._errors[side]
        if what == "error":
            if value.replaces:
                del errors[-1:]
            # No run survives this, though the server's processes may.
            value.fatal |= any(_TAKES_WEIGHTS.fullmatch(name) for _, name in value.frames)
            errors.append(value)
        elif what == "mock-error":
            self._mock_error = self._mock_error or output.Error(**value)
        elif what in ("exit", "died"):
            killed = value["oom"] if what == "died" else value == -signal.SIGKILL
            if killed and not errors:
                raise RunnerFault(f"the {side} was killed from outside, as for lack of memory")
            text = f"its {value['name']} died" if what == "died" else f"it exited with status {value}"
            errors.append(output.Error(text, fatal=True))
        else:
            self.is_asked_to_generate |= what == "weights"
            self._told.append((what, value))
        return what, value
