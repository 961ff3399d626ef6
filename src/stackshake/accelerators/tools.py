"""Asking a vendor's tool about this machine's cards, and reading the variable that hides some of them."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from stackshake.accelerators.base import Card
from stackshake.errors import RunnerError


def ask(tool: str, *arguments: str, nodes: str, broken: str) -> str:
    """The tool's output. Empty where it is absent, or fails on a machine that has no such card.

    The machine has one if the glob `nodes` finds a file in /dev, or if the tool's error matches `broken`.
    """
    path = shutil.which(tool) or shutil.which(
        tool, path=os.pathsep.join(("/usr/local/bin", "/usr/local/sbin"))
    )
    if not path:
        return ""
    try:
        done = subprocess.run(
            [path, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=60,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RunnerError(f"{tool} does not answer: {error}") from None
    if done.returncode == 0:
        return done.stdout
    said = " ".join((done.stdout + done.stderr).split())[:300]
    if any(Path("/dev").glob(nodes)) or re.search(broken, said):
        raise RunnerError(f"{tool} fails, so this machine's devices cannot be used: {said}")
    return ""


def listed(cards: Sequence[Card], setting: str | None, names: Callable[[str, int, Card], bool]) -> list[Card]:
    """The cards in a variable such as CUDA_VISIBLE_DEVICES. Its list ends at the first entry that names none.

    `names` says whether an entry names a card, which comes with its position.
    """
    if setting is None:
        return list(cards)
    found: list[Card] = []
    for entry in map(str.strip, setting.split(",")):
        named = [card for position, card in enumerate(cards) if names(entry, position, card)]
        if len(named) != 1 or named[0] in found:
            break
        found += named
    return found
