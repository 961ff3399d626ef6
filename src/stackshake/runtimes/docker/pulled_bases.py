"""The usual bases that stackshake pulled, which carry no label of ours."""

import json
from contextlib import suppress

from stackshake.runtimes.docker.engine import Engine
from stackshake.settings import cache_folder
from stackshake.util.files import digest, write_atomic


class PulledBases:
    """A record for one engine, by which the disk budget counts them and `clean` removes them."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._folder = cache_folder("ledger", digest(engine.identity, "bases")[:12])

    def record(self, name: str, image_id: str) -> None:
        write_atomic(self._folder / f"{digest(name)[:24]}.json", json.dumps([name, image_id]))

    def sizes(self) -> dict[str, int]:
        """By name. One that the user has since pulled or built anew is theirs."""
        found = {}
        for path in sorted(self._folder.glob("*.json")):
            with suppress(OSError, ValueError, TypeError):
                name, image_id = json.loads(path.read_text())
                if (image := self._engine.image(name)) and image["Id"] == image_id:
                    found[name] = int(image["Size"])
        return found
