"""Removing what stackshake made."""

import shutil
from collections.abc import Iterator

from stackshake.dockerfiles import names
from stackshake.errors import RunnerError
from stackshake.locking.indexes import Indexes
from stackshake.locking.wheel_cache import WheelCache
from stackshake.runtimes import venv
from stackshake.runtimes.docker.engine import Engine, build_turn
from stackshake.settings import cache_folder, show_size
from stackshake.util import owners
from stackshake.util.progress import Progress
from stackshake.util.text import count


def clean(where: str | None, keep_bases: bool, progress: Progress) -> Iterator[str]:
    """Yields a line for each thing that it did."""
    try:
        engine = Engine(where)
    except RunnerError as error:
        if where:
            raise
        yield f"no images were removed: {error}"
    else:
        yield f"removed {count(engine.sweep(), 'container')} that an ended run had left"
        with build_turn(engine, progress):
            for repository in (names.REPOSITORY, *([] if keep_bases else [names.BASE_REPOSITORY])):
                for tag in engine.own_images(repository):
                    yield f"removed {tag}" if engine.remove_image(tag) else f"kept {tag}, which is in use"
            engine.prune()
            shutil.rmtree(cache_folder("tools"), ignore_errors=True)

    with venv.turn():
        for name in venv.stored():
            yield f"removed the environment {name}" if venv.evict(name) else f"kept {name}, which is in use"
        for part in ("conda", "contents", "resolver", *([] if venv.stored() else ["pythons"])):
            shutil.rmtree(cache_folder(part), ignore_errors=True)
    owners.sweep_scratch()
    yield f"removed {show_size(WheelCache(Indexes(), progress).trim(0))} of downloads"
