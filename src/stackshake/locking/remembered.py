"""Answers that do not change, kept between runs, such as how pins resolve and what their source shows."""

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
    return entry_of(urls, pinned, indexes.strategy, indexes.no_index, *question)


def entry_of(*question: object) -> Path:
    """Where the answer to a question is kept."""
    return cache_folder(FOLDER) / f"{digest(_FORMAT, *question)[:32]}.json"


def recall(path: Path, kind: type[Answer]) -> Answer | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (OSError, msgspec.DecodeError):
        return None


def remember(path: Path, answer: object) -> None:
    with suppress(OSError, UnicodeError):  # a cache that is full or read-only costs only time
        write_atomic(path, msgspec.json.encode(answer))
        kept = sorted(path.parent.glob("[0-9a-f]" * 32 + ".json"), key=lambda file: file.stat().st_mtime)
        for oldest in kept[:-_MOST_ENTRIES]:
            oldest.unlink()
