"""What a run is doing, on standard error: live bars on a terminal, plain lines anywhere else."""

import shutil
import sys
import textwrap
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

from stackshake.settings import show_size
from stackshake.util.redact import redact
from stackshake.util.text import count, line

if TYPE_CHECKING:
    import rich.progress

_LINE_EVERY = 15  # seconds between two plain lines about one task
_COUNT_EVERY = 0.2  # and between two counts of what it has done
_LONGEST_SILENCE = 30  # seconds after which a task without a bar says that it is still at work
_LONGEST_LINE = 4000


def printable(message: str) -> str:
    """One line with no credential in it, and no command for a terminal or a CI runner."""
    return line(redact(message), _LONGEST_LINE)


def wrapped(text: str, stream: TextIO) -> str:
    """The text broken between words for a terminal. A pipe gets whole lines, which grep can match."""
    if not stream.isatty():
        return text
    width = max(40, shutil.get_terminal_size().columns)
    wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
    rows = []
    for row in text.split("\n"):
        wrapper.subsequent_indent = " " * (len(row) - len(row.lstrip(" ")) + 2)
        rows.append(wrapper.fill(row))
    return "\n".join(rows)


class Task:
    """One piece of work that is under way: its bar, and a status beside that."""

    def __init__(self, progress: "Progress", title: str, total: int | None, unit: str | None) -> None:
        self._progress = progress
        self.title = printable(title)
        self.total = total
        self.done = 0
        self.status = ""
        self._unit = unit
        self._began = self._last_line = self._last_count = time.monotonic()

    def update(self, status: str, *, always: bool = False) -> None:
        """Set the status. Without a bar it is printed now and then, or with `always` at once."""
        self.status = printable(status)[:110]
        if self._progress.show(self):
            return
        if always or time.monotonic() - self._last_line > _LINE_EVERY:
            self._say(self.status)

    def advance(self, amount: int = 1) -> None:
        """Count bytes or, where the task has a unit, that many of those."""
        self.done += amount
        if time.monotonic() - self._last_count > _COUNT_EVERY:
            self._last_count = time.monotonic()
            self.update(self._amounts())

    def step(self, number: int, steps: int, what: str, *, quiet: bool = False) -> None:
        """Begin a step, counted from 1. A `quiet` one moves the bar, and gets no plain line of its own."""
        self.done, self.total = number - 1, steps
        self.update(f"step {number}/{steps}: {what}", always=not quiet)

    def break_silences(self, ended: threading.Event) -> None:
        """Print a line after each long silence, until the task has `ended`."""
        silence = _LONGEST_SILENCE
        while not ended.wait(self._last_line + silence - time.monotonic()):
            if time.monotonic() - self._last_line >= silence:
                minutes, seconds = divmod(int(time.monotonic() - self._began), 60)
                self._say(f"{self.status or 'still at work'} ({minutes}:{seconds:02} so far)")
                silence = min(2 * silence, 4 * _LONGEST_SILENCE)

    def _amounts(self) -> str:
        if self._unit and self.total:
            return f"{self.done:,} of {count(self.total, self._unit)}"
        if self._unit:
            return count(self.done, self._unit)
        if self.total:
            return f"{show_size(self.done)} of {show_size(self.total)}"
        return show_size(self.done)

    def _say(self, status: str) -> None:
        self._last_line = time.monotonic()
        self._progress.say(f"  {self.title}: {status}")


class Progress:
    """The messages and tasks of a run. It may be used from any thread."""

    def __init__(self, *, silent: bool = False) -> None:
        self._silent = silent
        self._lock = threading.RLock()
        self._bars: rich.progress.Progress | None = None
        self._ids: dict[Task, rich.progress.TaskID] = {}

    def say(self, line: str) -> None:
        line = wrapped(" " * (len(line) - len(line.lstrip(" "))) + printable(line), sys.stderr)
        with self._lock:
            if self._bars:
                self._bars.console.print(line, markup=False, highlight=False, emoji=False)
            elif not self._silent:
                print(line, file=sys.stderr, flush=True)

    def show(self, task: Task) -> bool:
        """Redraw a task's bar, if it has one."""
        with self._lock:
            if self._bars and task in self._ids:
                self._bars.update(
                    self._ids[task], total=task.total or None, completed=task.done, status=task.status
                )
            return task in self._ids

    @contextmanager
    def task(self, title: str, total: int | None = None, unit: str | None = None) -> Iterator[Task]:
        """Work that takes a while. `total` counts bytes, or things that `unit` names, such as "wheel"."""
        task, ended = Task(self, title, total, unit), threading.Event()
        with self._lock:
            if not self._silent and sys.stderr.isatty():
                self._bars = self._bars or _start_bars()
                self._ids[task] = self._bars.add_task(task.title, total=total or None, status="")
            elif not self._silent:
                self.say(task.title)
                threading.Thread(target=task.break_silences, args=(ended,), daemon=True).start()
        try:
            yield task
        finally:
            ended.set()
            with self._lock:
                if self._bars and task in self._ids:
                    self._bars.remove_task(self._ids.pop(task))
                    if not self._ids:
                        self._bars.stop()
                        self._bars = None


def _start_bars() -> "rich.progress.Progress":
    from rich import progress
    from rich.console import Console
    from rich.table import Column

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True)),
        progress.BarColumn(12, table_column=Column(no_wrap=True)),
        progress.TimeElapsedColumn(table_column=Column(no_wrap=True)),
        # The status gets what room is left.
        progress.TextColumn(
            "{task.fields[status]}", markup=False, table_column=Column(no_wrap=True, ratio=1)
        ),
        expand=True,
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    )
    bars.start()
    return bars
