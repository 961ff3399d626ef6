"""Which layers each stored image or environment holds, and when it was last used."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from stackshake.settings import cache_folder
from stackshake.util.files import digest, write_atomic


class LayerUsage:
    """A record of each installed stack's layers. It only guides estimates and eviction, so it may be lost."""

    def __init__(self, scope: str) -> None:
        self._folder = cache_folder("ledger", digest(scope)[:12])

    def record(self, name: str, sizes: Mapping[str, int]) -> None:
        write_atomic(self._path(name), json.dumps(sizes))

    def forget(self, name: str) -> None:
        self._path(name).unlink(missing_ok=True)

    def layers(self, names: Iterable[str]) -> dict[str, int]:
        sizes: dict[str, int] = {}
        for name in names:
            with suppress(OSError, ValueError, TypeError):
                sizes.update(json.loads(self._path(name).read_text()))
        return sizes

    def last_used(self, name: str) -> float:
        try:
            return self._path(name).stat().st_mtime
        except OSError:
            return 0

    def _path(self, name: str) -> Path:
        return self._folder / f"{digest(name)[:24]}.json"
