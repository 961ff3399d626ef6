"""Removing what stackshake made."""

from collections.abc import Iterator

from stackshake.dockerfiles import names
from stackshake.errors import RunnerError
from stackshake.locking import remembered, resolver
from stackshake.locking.indexes import Indexes
from stackshake.locking.wheel_cache import WheelCache
from stackshake.runtimes import conda, image_files, venv
from stackshake.runtimes.docker.bases import PulledBases
from stackshake.runtimes.docker.engine import Engine, build_turn
from stackshake.runtimes.podman import engine as podman
from stackshake.runtimes.venv_files import size_of_own_files
from stackshake.settings import cache_folder, show_size
from stackshake.util import owners
from stackshake.util.progress import Progress
from stackshake.util.text import count


def _clean_engine(engine: Engine, keep_bases: bool, progress: Progress) -> Iterator[str]:
    place = " in Podman" if podman.is_podman(engine) else ""
    yield f"removed {count(engine.sweep(), 'container')} that an ended run had left{place}"
    with build_turn(engine, progress):
        bases = [] if keep_bases else [names.BASE_REPOSITORY]
        for repository in (names.PUSH_REPOSITORY, names.REPOSITORY, *bases):
            for tag in engine.own_images(repository):
                yield f"removed {tag}" if engine.remove_image(tag) else f"kept {tag}, which is in use"
        engine.prune()
        if not keep_bases:
            for name in PulledBases(engine).sizes():
                yield f"removed {name}" if engine.remove_image(name) else f"kept {name}, which is in use"
        owners.remove_matching(cache_folder("tools"), r"uv-[\d.]+-py3-none-linux_\w+\.whl")


def clean(where: str | None, keep_bases: bool, progress: Progress) -> Iterator[str]:
    """Remove what stackshake made, and yield a line for each thing that was done."""
    engines = {"": where}
    if not where and podman.was_used():
        engines = {" from Docker": None, " from Podman": podman.NAME}
    for place, name in engines.items():
        try:
            engine = podman.open_engine(name, or_podman=False)
        except RunnerError as error:
            if where:
                raise
            yield f"no images were removed{place}: {error}"
        else:
            yield from _clean_engine(engine, keep_bases, progress)

    with venv.turn():
        for name in venv.stored():
            size = show_size(size_of_own_files(cache_folder("venvs") / name))
            if venv.evict(name):
                yield f"removed the environment {name}, which freed {size}"
            else:
                yield f"kept {name}, which is in use"
        image_files.remove_converted()
        conda.remove_downloads()
        owners.remove_matching(cache_folder("contents"), r"[0-9a-f]{24}\.json")
        owners.remove_matching(cache_folder(remembered.FOLDER), remembered.ENTRIES)
        for name in ("archives", "index-pages", "libraries"):  # what `check` has fetched and read
            owners.remove_matching(cache_folder(name), r"[0-9a-f]{64}")
        owners.remove_matching(cache_folder("outlines"), r"[0-9a-f]{12}")
        if (cache_folder("resolver") / "CACHEDIR.TAG").exists():
            owners.remove_matching(cache_folder("resolver"), resolver.CACHE_ENTRIES)
        if not venv.stored():
            venv.remove_pythons()
    owners.sweep_scratch()
    yield f"removed {show_size(WheelCache(Indexes(), progress).trim(0))} of downloads"
