"""What starts the agent where nothing of stackshake is installed.

The host sends this source as the first line of input. Then come its orders, each a length and JSON:

    unpack   write the probes to a temporary folder, and describe this machine
    run      run a command, such as the tool that lists the cards
    agent    become the agent, under these variables

Python 3.6 must be able to read this file, so that it can say that it is too old.
"""

import json
import os
import platform
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

PATIENCE = 120  # seconds for the host's next order


def orders() -> "Iterator[dict[str, Any]]":
    """Read unbuffered, as what follows the last order is the agent's."""
    with open(0, "rb", 0, closefd=False) as source:
        while True:
            signal.alarm(PATIENCE)
            size, line = int(source.readline() or 0), b""
            while len(line) < size:
                chunk = source.read(size - len(line))
                if not chunk:
                    return
                line += chunk
            if not line:
                return
            yield json.loads(line.decode())


def unpack(folder: str, files: "dict[str, str]") -> "dict[str, Any]":
    for name, text in files.items():
        path = os.path.join(folder, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.write(text.encode("latin-1"))
    sys.dont_write_bytecode = True
    sys.path.insert(0, os.path.join(folder, "probes"))
    from inside import system

    try:
        named = socket.gethostbyname(socket.gethostname())
    except OSError:
        named = None
    routes = [line.split() for line in system.read("/proc/net/route").splitlines()]
    return {
        "hostname": socket.gethostname(),
        "arch": platform.machine(),
        "interfaces": system.interfaces(),
        "named_address": named,
        "default_interface": next((row[0] for row in routes if row[1:2] == ["00000000"]), None),
        "variables": dict(os.environ),
    }


def run(command: "list[str]", variables: "dict[str, str]") -> "dict[str, Any]":
    try:
        done = subprocess.run(
            command,
            env=dict(os.environ, **variables),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=60,
        )
    except FileNotFoundError:
        return {"code": None, "output": ""}
    except (OSError, subprocess.TimeoutExpired) as error:
        return {"code": 1, "output": str(error)}
    return {"code": done.returncode, "output": done.stdout.decode(errors="replace")}


def become_agent(folder: str, order: "dict[str, Any]") -> None:
    variables = dict(os.environ, **order["variables"])
    variables.pop("PYTHONSAFEPATH", None)  # the agent imports from its own folder
    variables["STACKSHAKE_UNPACKED"] = folder
    paths = [os.path.join(folder, name) for name in ["probes/agent.py", *order["probe_files"]]]
    signal.alarm(0)
    os.execve(sys.executable, [sys.executable, *order["arguments"], "-u", *paths], variables)


def main() -> None:
    if sys.version_info[:2] < (3, 9):  # noqa: UP036
        sys.exit(sys.executable + " is Python " + platform.python_version() + "; the probes need 3.9")
    signal.signal(signal.SIGALRM, lambda *_: sys.exit("the host has gone silent"))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    folder = tempfile.mkdtemp(prefix="stackshake-")
    try:
        for order in orders():
            if order["op"] == "agent":
                become_agent(folder, order)
            answer = (
                unpack(folder, order["files"])
                if order["op"] == "unpack"
                else run(order["command"], order["variables"])
            )
            sys.stdout.write("\nstackshake-loader " + json.dumps(answer) + "\n")
            sys.stdout.flush()
    finally:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()
