"""Serving the source of installed packages to the host, which reads it. Nothing is imported."""

from __future__ import annotations

import base64
import os

from inside.distributions import installed, source_of
from inside.rank import Rank
from inside.wire import Message


def serve(rank: Rank) -> Message:
    """Say where the top-level `modules` are, then answer each request for a folder or file until killed."""
    sources = {name: source_of(name) for name in rank.arguments["modules"]}
    folders = {}
    for name, source in sources.items():
        if source and (source.is_dir() or source.name == "__init__.py"):
            folders[name] = str(source if source.is_dir() else source.parent)
    versions = {name: distribution.version for name, distribution in installed().items()}
    answer: Message = {"folders": folders, "versions": versions}
    while True:
        rank._channel.send("done", data=answer)
        request = rank._channel.receive()
        try:
            answer = _listing(request["list"]) if "list" in request else _content(request["read"])
        except OSError as error:
            answer = {"error": str(error)}


def _listing(folder: str) -> Message:
    """The size and date of each entry. A folder's name ends in a slash."""
    entries = {}
    for entry in os.scandir(folder):
        if entry.is_file():
            entries[entry.name] = [entry.stat().st_size, entry.stat().st_mtime_ns]
        elif entry.is_dir() and entry.name != "__pycache__":
            entries[f"{entry.name}/"] = [0, 0]
    return {"entries": entries}


def _content(path: str) -> Message:
    with open(path, "rb") as file:
        return {"content": base64.b64encode(file.read()).decode()}
