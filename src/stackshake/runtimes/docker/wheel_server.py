"""Offering downloaded wheels to a build as an index that needs no credentials.

The index is a container on the build's own network, under a fixed name. So nothing of it enters a layer or a
cache key, and it works on a remote engine too.
"""

import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from platform import machine
from urllib.parse import quote

from stackshake.dockerfiles.render import UV_IN_IMAGES
from stackshake.errors import RunnerError, Unbuildable
from stackshake.locking.indexes import user_indexes
from stackshake.locking.lockfile import Pin, Target
from stackshake.locking.resolver import Resolver, uv_program, uv_version
from stackshake.locking.wheel_cache import WheelCache
from stackshake.runtimes.docker.attached import Attached
from stackshake.runtimes.docker.engine import Engine
from stackshake.settings import cache_folder
from stackshake.util.files import write_atomic

# pip trusts a plain-HTTP index only if it is local; PIP_TRUSTED_HOST says that this one is.
HOST = "stackshake-wheels"
URL = f"http://{HOST}:8000/simple"
_SERVER = """
import http.server, os, sys, threading
class Handler(http.server.SimpleHTTPRequestHandler):
    def copyfile(self, source, _):
        self.connection.sendfile(source)
    def log_message(self, *_):
        pass
class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 256
os.chdir("/wheels")
threading.Thread(target=Server(("", 8000), Handler).serve_forever, daemon=True).start()
print("ready", flush=True)
sys.stdin.read()
"""


def uv_wheel(target: Target, wheels: WheelCache) -> tuple[Pin, Path]:
    """The installer that the Dockerfile asks for."""
    if path := _host_uv_wheel(target.arch):
        return Pin(name="uv", version=UV_IN_IMAGES, sha256="", filename=path.name, size=0), path
    try:
        release = Resolver(user_indexes(), target).release(f"uv=={UV_IN_IMAGES}")
    except Unbuildable as error:
        raise RunnerError(f"the package index lacks the installer: {error}") from None
    return release.pin, wheels.fetch(release)


def _host_uv_wheel(arch: str) -> Path | None:
    """The host's own uv as a wheel, where an image can run it. This spares a download."""
    if (sys.platform, machine(), uv_version()) != ("linux", arch, UV_IN_IMAGES):
        return None
    if "manylinux" not in (metadata.distribution("uv").read_text("WHEEL") or ""):
        return None
    path = cache_folder("tools") / f"uv-{UV_IN_IMAGES}-py3-none-linux_{arch}.whl"
    if not path.exists():
        info = f"uv-{UV_IN_IMAGES}.dist-info"
        with tempfile.TemporaryFile() as file:
            with zipfile.ZipFile(file, "w") as wheel:
                wheel.write(uv_program(), f"uv-{UV_IN_IMAGES}.data/scripts/uv")
                wheel.writestr(
                    f"{info}/METADATA", f"Metadata-Version: 2.1\nName: uv\nVersion: {UV_IN_IMAGES}\n"
                )
                wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: false\n")
                wheel.writestr(f"{info}/RECORD", "")
            file.seek(0)
            write_atomic(path, file.read())
    return path


def write_index(folder: Path, pins: Sequence[Pin]) -> None:
    """Pages for the files that lie in `folder`, with each wheel's metadata so that none is read twice."""
    pages: dict[str, str] = {}
    for pin in pins:
        listed = ""
        with suppress(zipfile.BadZipFile, StopIteration), zipfile.ZipFile(folder / pin.filename) as wheel:
            names = (name for name in wheel.namelist() if name.endswith(".dist-info/METADATA"))
            member = next(name for name in names if name.count("/") == 1)
            (folder / f"{pin.filename}.metadata").write_bytes(wheel.read(member))
            listed = ' data-core-metadata="true"'
        link = f"../../{quote(pin.filename)}" + (f"#sha256={pin.sha256}" if pin.sha256 else "")
        pages[pin.name] = pages.get(pin.name, "") + f'<a href="{link}"{listed}>{pin.filename}</a>\n'
    for name, links in pages.items():
        write_atomic(folder / "simple" / name / "index.html", f"<!DOCTYPE html>{links}")


@contextmanager
def serving(engine: Engine, image: str, python: str, folder: Path) -> Iterator[Attached]:
    network = engine.network(internal=False)

    def create(**host: object) -> Attached:
        aliases = {network: engine.api.create_endpoint_config(aliases=[HOST])}
        return Attached(
            engine,
            image,
            "wheels",
            [python, "-c", _SERVER],
            {"network_mode": network, "security_opt": ["label=disable"], **host},
            user="0",
            networking_config=engine.api.create_networking_config(aliases),
        )

    server = None
    if engine.is_local:
        # Refused where the engine does not see our files, as when we run in a container ourselves.
        with suppress(RunnerError):
            server = create(
                mounts=[{"Type": "bind", "Source": str(folder), "Target": "/wheels", "ReadOnly": True}]
            )
    try:
        if server is None:
            server = create(mounts=[{"Type": "volume", "Target": "/wheels"}])
            with engine.errors("take the wheels"):
                engine.api.put_archive(server.id, "/wheels", _streamed_archive(folder))
        server.start()
        if not server.read():
            raise RunnerError(
                f"the container that offers wheels to the build ended with {server.post_mortem()}"
            )
        yield server
    finally:
        if server:
            server.close()


def _streamed_archive(folder: Path) -> Iterator[bytes]:
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        item = tarfile.TarInfo(str(path.relative_to(folder)))
        item.size = path.stat().st_size
        yield item.tobuf()
        with path.open("rb") as file:
            while chunk := file.read(1 << 20):
                yield chunk
        if item.size % tarfile.BLOCKSIZE:
            yield bytes(-item.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)
