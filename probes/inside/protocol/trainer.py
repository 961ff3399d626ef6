"""The trainer's rank: it runs each of the client's calls, and watches both sides while that lasts."""

from __future__ import annotations

import inspect
import queue
import re
import signal
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, Optional, TypeVar

from inside import programs
from inside.errors import RunnerFault
from inside.protocol import blame, output, requests_log
from inside.protocol.requests_log import HttpCall
from inside.protocol.sides import STARTING, Endpoint
from inside.rank import Rank
from inside.stand_ins import communicator, cuda, errors

T = TypeVar("T")
_Phase = tuple[str, Optional[str], float]  # its name, the failure that a hang in it is, and its patience
# A client may put up with a refusal, and a server with an error. A call that has not ended this many
# seconds after one, with no answer since, is waiting for a server that will not come.
CPU_GRACE, CARD_GRACE = 10.0, 30.0


class Trainer(Endpoint):
    """Rank 1, whose client is in the first of `client_places` that exists."""

    STOOD_IN = "engine and communicator mocked"
    module: Any = None

    def __init__(self, rank: Rank, packages: tuple[str, ...], *client_places: str) -> None:
        super().__init__(rank, packages)
        self.calls: list[HttpCall] = []
        self.told: list[tuple[str, Any]] = []  # by the server's stand-ins
        self._events: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self._errors: list[output.Error] = []  # the server's, since it last proved to be well
        self._mock_error: output.Error | None = None  # the client's first in this step, which it may hide
        self._step: _Phase = ("", None, 1)
        self._in_barrier: dict[str, bool] = {}  # by role
        self._place: _Phase = self._step  # the step, as exactly as it is known
        self.prepare(*client_places)

    def prepare(self, *client_places: str) -> None:
        """Load the client, and watch its requests."""
        self.module = self.load(*client_places)
        requests_log.watch(self.sent, self.answered)

    def stand_in(self) -> None:
        communicator.install()
        communicator.watch_barriers(lambda waits: self._events.put(("barrier", ("trainer", waits))))
        cuda.install()

    def sent(self, call: HttpCall) -> None:
        self.calls.append(call)
        self._events.put(("sent", call))

    def answered(self, call: HttpCall) -> None:
        self._events.put(("answered", call))

    def wait_for_server(self) -> None:
        if self.on_cpu:
            with self.rank.phase("put the mocks in place", patience=10), self.judging(starting=True):
                self.stand_in()
        self.peer.send("start")
        started = self.peer.receive()
        self.port, self.group_port = started["port"], started["group_port"]
        threading.Thread(target=self._listen, daemon=True).start()
        self.step(STARTING, lambda: programs.wait_for_listener(self.rank.host, self.port), None, patience=10)
        self.forgive()

    def step(
        self, name: str, call: Callable[[], T], hang: str | None = "protocol-mismatch", patience: float = 1
    ) -> T:
        """Run one of the client's calls, and judge how it ends.

        In a thread, as the client may be held in a rendezvous when the server refuses to join it.
        """
        self._step = (name, hang if self.on_cpu or hang != "protocol-mismatch" else None, patience)
        self.enter(*self._step)
        self._mock_error = None
        first = len(self.calls)
        threading.Thread(target=self._run, args=(call,), daemon=True).start()
        outcome, value = self._until("returned", "raised")
        self.flush()
        self.enter(*self._step)
        if outcome == "returned":
            result: T = value
            return result
        raise self._explain(self.calls[first:], value)

    def enter(self, name: str, hang: str | None, patience: float) -> None:
        super().enter(name, hang, patience)
        self._place = (name, hang, patience)
        self.peer.send("enter", name=name, hang=hang, patience=patience)

    def flush(self) -> None:
        """Wait until the server's rank has done what it was asked, and all that it printed has been read."""
        self.peer.send("flush")
        while self._take(None)[0] != "flushed":
            pass

    def forgive(self) -> None:
        self._errors.clear()

    def server_error(self) -> Exception | None:
        return self._explain([], None) if self._errors else None

    def _until(self, *outcomes: str) -> tuple[str, Any]:
        starting = self._step[0] == STARTING
        grace = CPU_GRACE if self.on_cpu else CARD_GRACE
        due = time.monotonic() + 1 if any(error.fatal for error in self._errors) else None
        while True:
            kind, value = self._take(due)
            if kind in (*outcomes, "late"):
                return kind, value
            if kind == "error" and value.fatal:
                due = time.monotonic() + 1  # for the rest of a chain of exceptions
            elif (kind in ("error", "mock-error") and not starting) or (kind == "answered" and value.refused):
                due = due or time.monotonic() + grace
            elif kind == "answered" and due:
                due = time.monotonic() + grace

    def _take(self, due: float | None) -> tuple[str, Any]:
        try:
            kind, value = self._events.get(timeout=due and max(due - time.monotonic(), 0))
        except queue.Empty:
            return "late", None
        if kind == "exit":
            if value == -signal.SIGKILL:
                raise RunnerFault("the server was killed from outside, as for lack of memory")
            kind, value = "error", output.Error(f"it exited with status {value}", fatal=True)
        if kind == "error":
            if value.replaces:
                del self._errors[-1:]
            self._errors.append(value)
        elif kind == "mock-error":
            self._mock_error = self._mock_error or value
        elif kind in ("loaded", "sampling"):
            self.told.append((kind, value))
        elif kind in ("sent", "barrier"):
            if kind == "barrier":
                role, waits = value
                self._in_barrier[role] = waits
            self._say_where()
        return kind, value

    def _say_where(self) -> None:
        """So that a hang names its route. Two releases' barriers may never meet, a failure of its own."""
        name, hang, patience = self._step
        place: _Phase = (f"{name}, after {self.calls[-1]}", hang, patience)
        if any(self._in_barrier.values()):
            place = ("the barrier after a tensor", "barrier-mismatch", 0.5)
        if place != self._place:
            self.enter(*place)

    def _explain(self, calls: list[HttpCall], raised: BaseException | None) -> Exception:
        """The cause comes before its effects: a refusal or the server's error, then the client's."""
        refusal = next((call for call in calls if call.refused), None)
        last = refusal or next(reversed(self.calls), None)
        if refusal and refusal.status in (404, 405):
            return self.failure("protocol-mismatch", self._no_such_route(refusal))
        if self._mock_error and not (refusal or self._errors):
            return self.untested(f"the client met {blame.describe(self._mock_error)}")
        if self._errors and not (refusal and refusal.status == 422):
            context = f"the server failed on {last}: " if last else "the server does not start: "
            return self.verdict(self._errors[0], context, starting=not last)
        if refusal:
            error = output.Error(refusal.reason())
            if self.on_cpu and blame.is_stand_ins(error, starting=False):
                return self.verdict(error)
            detail = f"the server answers {refusal} with {refusal.status}: {error.text[:240]}"
            return self.failure("protocol-mismatch", detail)
        assert raised
        error = output.of_exception(raised)
        if calls and (field := re.search(r"KeyError(?:: |\()('\w+')", error.text)):
            detail = f"the client needs the field {field[1]}, which the server's answer to {last} lacks"
            return self.failure("protocol-mismatch", detail)
        return self.verdict(error, f"the client failed after {last}: " if calls else "the client failed: ")

    def _no_such_route(self, call: HttpCall) -> str:
        url = f"http://{self.rank.host}:{self.port}"
        lacking = requests_log.routes_lacking(url, inspect.getsource(self.module) if self.module else "")
        others = [route for route in lacking if route != call.route]
        more = f", and also lacks {', '.join(others[:5])}" if others else ""
        if len(others) > 5:
            more += " and more"
        return f"the server answers {call} with {call.status}{more}"

    def _run(self, call: Callable[[], Any]) -> None:
        try:
            if not self.on_cpu:  # each thread has a current card of its own
                import torch

                getattr(torch, self.rank.device.partition(":")[0]).set_device(self.rank.card)
            elif self.module:
                package = self.module.__name__.partition(".")[0]
                errors.watch(package, lambda error: self._events.put(("mock-error", error)))
            value = call()
            self.rank.synchronize()
            self._events.put(("returned", value))
        except BaseException as error:
            traceback.print_exc()
            self._events.put(("raised", error))

    def _listen(self) -> None:
        tracebacks = output.Tracebacks()
        while True:
            line = self.peer.receive()["line"]
            if told := output.told(line):
                self._events.put(told)
            elif error := tracebacks.feed(line):
                self._events.put(("error", error))
