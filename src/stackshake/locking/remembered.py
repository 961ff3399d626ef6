"""Answers that do not change, kept between runs: what a source archive declares, and how pins resolve."""

from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from stackshake.inputs.model import without_credentials
from stackshake.locking.indexes import Indexes
from stackshake.settings import cache_folder
from stackshake.util.files import digest, write_atomic

FOLDER = "resolutions"
ENTRIES = r"[0-9a-f]{32}\.json"
_FORMAT = 1
_MOST_ENTRIES = 500

Answer = TypeVar("Answer")


def entry(indexes: Indexes, *question: object) -> Path:
    """Where the answer of these indexes to a question is kept."""
    urls = list(map(without_credentials, indexes.urls))
    pinned = {name: without_credentials(index.url) for name, index in indexes.pinned.items()}
    key = digest(_FORMAT, urls, pinned, indexes.strategy, indexes.no_index, *question)
    return cache_folder(FOLDER) / f"{key[:32]}.json"


def recall(path: Path, kind: type[Answer]) -> Answer | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (OSError, msgspec.DecodeError):
        return None


def remember(path: Path, answer: object) -> None:
    with suppress(OSError):  # a cache that is full or read-only costs only time
        write_atomic(path, msgspec.json.encode(answer))
        kept = sorted(path.parent.glob("[0-9a-f]" * 32 + ".json"), key=lambda file: file.stat().st_mtime)
        for oldest in kept[:-_MOST_ENTRIES]:
            oldest.unlink()
