"""The agent of one sandbox: it starts ranks, passes their reports to the host, and ends them.

    python -u agent.py [USER_PROBE_FILE...]

It speaks JSON lines on standard input and output, and never imports what is under test, so no fault of a
stack can hang it. It ends, with all that it started, when its input closes or the host's lease runs out.

    host to agent: renew, start, tell, inspect, kill, load
    agent to host: hello, listening, inspected, ended, load, and whatever a worker reports
"""

from __future__ import annotations

import contextlib
import os
import queue
import selectors
import shutil
import signal
import sys
import tempfile
import threading
import time

from inside import system
from inside.child import Child
from inside.wire import Lines, Message, encode

FIRST_LEASE = 120.0
UNKILLABLE_AFTER = 10.0


class Agent:
    """The workers of one sandbox, and the host's lease on them."""

    def __init__(self, probe_files: list[str]) -> None:
        self.probe_files = probe_files
        self.children: dict[int, Child] = {}
        self.lease = time.monotonic() + FIRST_LEASE
        self.selector = selectors.PollSelector()
        self.outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def serve(self) -> str | None:
        """Obey the host until it is done. Returns the reason for an end that it did not ask for."""
        # A thread writes, so that a host which has stopped reading cannot hold up the lease.
        threading.Thread(target=self._write, daemon=True).start()
        hello = {"event": "hello", "interfaces": system.interfaces(), "limits": system.limits()}
        self.outbox.put(b"\n" + encode(hello))
        wake, _ = system.wake_on_child_exit()
        self.selector.register(0, selectors.EVENT_READ)
        self.selector.register(wake, selectors.EVENT_READ)
        orders = Lines()
        while time.monotonic() < self.lease:
            hurried = any(child.port or child.stack_due for child in self.children.values())
            for key, _ in self.selector.select(0.005 if hurried else 0.5):
                if key.fd == 0:
                    chunk = os.read(0, 1 << 20)
                    if not chunk:
                        return None
                    for order in orders.feed(chunk):
                        self._obey(order)
                elif key.fd == wake:
                    os.read(wake, 4096)
                elif key.data.id in self.children:
                    self._read(key.data, key.fd)
            self._reap()
            self._watch()
        return "the host stopped renewing its lease"

    def end_everything(self) -> None:
        for child in self.children.values():
            child.kill()
        patience = time.monotonic() + 5
        while time.monotonic() < patience:
            system.reap()
            left = system.children()
            if not left:
                break
            for pid in left:
                system.send_signal(pid, signal.SIGKILL)
            time.sleep(0.005)

    def _write(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                data = self.outbox.get()
                while data:
                    data = data[os.write(1, data) :]

    def _report(self, number: int, message: Message) -> None:
        self.outbox.put(encode({**message, "id": number}))

    def _obey(self, order: Message) -> None:
        if order["op"] == "renew":
            self.lease = time.monotonic() + order["seconds"]
        elif order["op"] == "load":
            self.outbox.put(encode({"event": "load", **system.load()}))
        elif order["op"] == "start":
            self._start(order)
        elif child := self.children.get(order["id"]):
            if order["op"] == "tell":
                child.tell(order["message"])
                if "seconds" in order:
                    child.limit = time.monotonic() + order["seconds"]
            elif order["op"] == "inspect":
                child.ask_for_stack()
            elif order["op"] == "kill":
                self._kill(child)

    def _start(self, order: Message) -> None:
        try:
            parent = self.children[order["parent"]] if order.get("parent") else None
            child = Child(order["id"], parent, order["seconds"])
        except (KeyError, OSError) as error:
            self._report(order["id"], {"event": "ended", "code": None, "asked": False, "log": repr(error)})
            return
        self.children[child.id] = child
        for descriptor in (child.channel.fileno(), child.log_pipe, child.stack_pipe):
            self.selector.register(descriptor, selectors.EVENT_READ, child)
        child.tell({**order["spec"], "probe_files": self.probe_files})

    def _kill(self, child: Child) -> None:
        child.kill()
        child.limit = time.monotonic() + UNKILLABLE_AFTER

    def _read(self, child: Child, descriptor: int) -> None:
        if descriptor == child.channel.fileno():
            messages = child.messages()
            for message in messages or ():
                self._hear(child, message)
            is_open = messages is not None
        else:
            is_open = child.read_pipe(descriptor)
        if not is_open:
            self._forget(descriptor)

    def _forget(self, descriptor: int) -> None:
        with contextlib.suppress(KeyError):
            self.selector.unregister(descriptor)

    def _hear(self, child: Child, message: Message) -> None:
        event = message.get("event")
        if event == "port":
            child.port = message["port"]
        elif event == "forked" and (fork := self.children.get(message["child"])):
            fork.pid = message["pid"]
            if fork.killed:
                fork.kill()
        elif event == "reaped" and (fork := self.children.get(message["child"])):
            self._bury(fork, message["code"])
        elif event == "resident":
            child.limit = None
            child.read_pipe(child.log_pipe)
            self._report(child.id, {**message, "log": child.log.text()})
        else:
            self._report(child.id, message)

    def _reap(self) -> None:
        for pid, code in system.reap():
            for child in [child for child in self.children.values() if child.pid == pid]:
                # A fork comes to the agent only once the fork server that made it is dead.
                self._bury(child.parent or child, None if child.parent else code)
            self._kill_orphans()

    def _bury(self, child: Child, code: int | None) -> None:
        if self.children.pop(child.id, None) is None:
            return
        for message in child.messages() or ():
            self._hear(child, message)
        for descriptor in (child.channel.fileno(), child.log_pipe, child.stack_pipe):
            self._forget(descriptor)
        # A fork server's end is told before its forks', so that the host asks it for no more.
        self._report(child.id, child.last_words(code))
        for fork in [fork for fork in self.children.values() if fork.parent is child]:
            self._bury(fork, None)
        self._kill_orphans()

    def _kill_orphans(self) -> None:
        """A living rank adopts its own orphans, so those that reach the agent are a dead rank's."""
        for pid in set(system.children()) - {child.pid for child in self.children.values()}:
            system.send_signal(pid, signal.SIGKILL)

    def _watch(self) -> None:
        now = time.monotonic()
        for child in list(self.children.values()):
            if child.port and system.is_listening(child.port):
                self._report(child.id, {"event": "listening", "port": child.port})
                child.port = None
            if child.stack_due and now > child.stack_due:
                child.stack_due = None
                self._report(child.id, {"event": "inspected", "state": child.state})
            if child.limit and now > child.limit:
                if child.killed:
                    self._bury(child, None)
                else:
                    self._kill(child)


def main() -> str | None:
    system.adopt_orphans(True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    scratch, unpacked = None, os.environ.pop("STACKSHAKE_UNPACKED", None)  # by loader.py
    with contextlib.suppress(OSError):
        scratch = os.environ["STACKSHAKE_SCRATCH"] = tempfile.mkdtemp(prefix="stackshake-")
    home = os.environ.get("HOME", "")
    # A home that holds the user's own packages has to stay, even if it cannot be written.
    if scratch and not os.access(home, os.W_OK) and not os.path.isdir(os.path.join(home, ".local")):
        os.environ["HOME"] = scratch
    # torch asks for the user's name, which a container's uid may not have.
    os.environ.setdefault("LOGNAME", os.environ.get("USER") or f"uid{os.getuid()}")
    agent = Agent([os.path.abspath(path) for path in sys.argv[1:]])
    try:
        return agent.serve()
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        agent.end_everything()
        for folder in filter(None, (scratch, unpacked)):
            shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    sys.exit(main())
