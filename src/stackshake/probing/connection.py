"""The host's end of the wire to one sandbox's agent."""

import contextlib
import itertools
import json
import queue
import threading

from stackshake.errors import RunnerError
from stackshake.probing.messages import Message, Operation, RankSpec
from stackshake.runtimes.sandbox import Sandbox

Inbox = queue.SimpleQueue[Message]

# Seconds for which an agent outlives a host that has gone silent. One that holds cards gets less.
LEASE, LEASE_ON_CARDS = 60.0, 30.0
START_DEADLINE = 120.0
_worker_ids = itertools.count(1)


class AgentConnection:
    """A connection to one agent. It renews the lease, and sorts reports into each worker's inbox."""

    def __init__(self, sandbox: Sandbox, lease: float) -> None:
        self.sandbox = sandbox
        self._lease = lease
        self.interfaces: dict[str, str] = {}
        self.limits: dict[str, int] = {}
        self.crowded = False  # its machine had no core to spare when `load` was last sent
        self._inboxes: dict[int, Inbox] = {}
        self._writing = threading.Lock()
        self._greeted, self._over = threading.Event(), threading.Event()
        self._closed = False
        try:
            for work in (self._listen, self._renew):
                threading.Thread(target=work, daemon=True).start()
        except RuntimeError as error:
            self.close()
            raise RunnerError(f"this machine allows no more threads (ulimit -u): {error}") from None

    @property
    def alive(self) -> bool:
        return not self._over.is_set()

    @property
    def interface(self) -> str:
        """The network interface at which this sandbox is reached."""
        return self.interfaces.get(self.sandbox.address) or next(iter(self.interfaces.values()), "lo")

    def wait_for_agent(self) -> None:
        if not self._greeted.wait(START_DEADLINE):
            raise RunnerError(f"the probes' agent did not start within {START_DEADLINE:.0f} s")
        if not self.alive:
            raise self.loss()

    def start(self, inbox: Inbox, spec: RankSpec, parent: int | None, seconds: float) -> int:
        """Start a worker, which the agent kills by itself after `seconds`. Returns its id."""
        worker = next(_worker_ids)
        self._inboxes[worker] = inbox
        self.send("start", id=worker, spec=spec, parent=parent, seconds=seconds)
        if not self.alive:
            inbox.put({"id": worker, "event": "lost"})
        return worker

    def is_running(self, worker: int) -> bool:
        return self.alive and worker in self._inboxes

    def send(self, op: Operation, **fields: object) -> None:
        # A broken pipe needs no answer here: the listener meets the same end and tells every inbox.
        with self._writing, contextlib.suppress(OSError):
            self.sandbox.write(json.dumps({"op": op, **fields}).encode() + b"\n")

    def loss(self) -> RunnerError:
        if self._closed:
            return RunnerError("probing was stopped")
        return RunnerError(f"the probes' agent ended, with {self.sandbox.post_mortem()}")

    def close(self) -> None:
        self._closed = True
        self._end()
        self.sandbox.close()

    def _end(self) -> None:
        self._over.set()
        self._greeted.set()
        for worker, inbox in self._inboxes.copy().items():
            inbox.put({"id": worker, "event": "lost"})

    def _renew(self) -> None:
        self._greeted.wait()
        while self.alive:
            self.send("renew", seconds=self._lease)
            self._over.wait(self._lease / 10)

    def _listen(self) -> None:
        rest = b""
        try:
            while chunk := self.sandbox.read():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    self._deliver(line)
        finally:
            self._end()

    def _deliver(self, line: bytes) -> None:
        try:
            message: Message = json.loads(line)
        except ValueError:
            return  # an entrypoint or a sitecustomize had something to say
        if not isinstance(message, dict):
            return
        if message.get("event") == "hello":
            self.interfaces = message["interfaces"]
            self.limits = message.get("limits", {})
            self._greeted.set()
        elif message.get("event") == "load":
            self.crowded = message["runnable"] >= message["cores"]
        elif inbox := self._inboxes.get(message.get("id", 0)):
            if message["event"] == "ended":
                del self._inboxes[message["id"]]
            inbox.put(message)
