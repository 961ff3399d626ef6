"""A package index on loopback that holds made-up wheels, and can be told to misbehave.

with LocalIndex(password="open sesame") as index:
    index.add("torch", "2.8.0", requires=["nvidia-nccl-cu12==2.27.3"])
    cli("lock", env=index.env)
"""

import base64
import hashlib
import html
import io
import json
import os
import re
import ssl
import sys
import tarfile
import threading
import zipfile
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

USER = "builder"
_JSON = "application/vnd.pypi.simple.v1+json"
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")


@dataclass(frozen=True)
class File:
    name: str
    version: str
    filename: str
    data: bytes
    requires_python: str | None = None

    @property
    def sha256(self):
        return hashlib.sha256(self.data).hexdigest()


def make_wheel(name, version, requires=(), files=None, tag="py3-none-any", requires_python=None):
    """A wheel that installs, the same bytes each time. Without `files` it holds one package of its name."""
    module = re.sub(r"[-_.]+", "_", name).lower()
    info = f"{module}-{version}.dist-info"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += [f"Requires-Python: {requires_python}"] if requires_python else []
    metadata += [f"Requires-Dist: {requirement}" for requirement in requires]
    contents = {
        **({f"{module}/__init__.py": f'__version__ = "{version}"\n'} if files is None else files),
        f"{info}/METADATA": "\n".join(metadata) + "\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nGenerator: tests\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    buffer, record = io.BytesIO(), ""
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, content in contents.items():
            data = content.encode() if isinstance(content, str) else content
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
            record += f"{path},sha256={digest},{len(data)}\n"
            archive.writestr(zipfile.ZipInfo(path), data)
        archive.writestr(zipfile.ZipInfo(f"{info}/RECORD"), f"{record}{info}/RECORD,,\n")
    return File(name, version, f"{module}-{version}-{tag}.whl", buffer.getvalue(), requires_python)


_BACKEND = """
import glob, os, shutil
{first}
def build_wheel(folder, config_settings=None, metadata_directory=None):
    (wheel,) = glob.glob("*.whl")
    return os.path.basename(shutil.copy(wheel, folder))
"""


def source_tree(name, version, requires=(), first="", build_requires=()):
    """The files of a project that builds with no tools, after running `first`."""
    wheel = make_wheel(name, version, requires)
    system = f"requires = {json.dumps(list(build_requires))}\nbuild-backend = 'backend'\nbackend-path = ['.']"
    info = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    return {
        "pyproject.toml": f"[build-system]\n{system}\n".encode(),
        "backend.py": _BACKEND.format(first=first).encode(),
        "PKG-INFO": "\n".join([*info, *(f"Requires-Dist: {each}" for each in requires), ""]).encode(),
        wheel.filename: wheel.data,
    }


def make_source(name, version, requires=(), **options):
    """A source archive of `source_tree`."""
    return archive_of(name, version, source_tree(name, version, requires, **options))


def archive_of(name, version, files):
    stem, buffer = f"{name.replace('-', '_')}-{version}", io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for path, data in files.items():
            member = tarfile.TarInfo(f"{stem}/{path}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return File(name, version, f"{stem}.tar.gz", buffer.getvalue())


class LocalIndex:
    """Pages are at /simple/NAME/, files at /files/FILENAME, and builds of torch at /torch/BUILD/NAME/.

    A version with a suffix such as +cpu or +cu126 is listed under /torch/ alone. With `relays`, the others
    are listed there too, as on PyTorch's index.

    The switches: set `status` to answer it to everything, or `file_status` to files alone; and call
    `cut`, `stall` or `tamper` with a file that `add` returned.
    """

    def __init__(self, password=None, dates=False, hashes=True, html_only=False, certificate=None):
        self.password = password
        self.dates = dates
        self.hashes = hashes
        self.html_only = html_only
        self.ranges = True
        self.relays = False
        self.status = None
        self.file_status = None
        self.requests = []  # paths
        self.downloads = []  # (filename, first byte) of each GET of a file
        self.stalled = threading.Event()  # set once a download is being held
        self._released = threading.Event()
        self._files = {}
        self._uploaded = {}
        self._cuts = {}
        self._stalls = set()
        self._tampered = set()
        self._certificate = certificate  # a PEM file with the key and the chain: serve HTTPS

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.index = self
        if self._certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self._certificate)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *error):
        self.close()

    def close(self):
        """From now on, connections are refused."""
        self.release()
        self._server.shutdown()
        self._server.server_close()
        self._thread.join()

    def add(
        self, name, version, requires=(), files=None, tag="py3-none-any", requires_python=None, uploaded=None
    ):
        """`uploaded` is a date, or one as text: "2025-10-02"."""
        return self.add_file(make_wheel(name, version, requires, files, tag, requires_python), uploaded)

    def add_file(self, file, uploaded=None):
        self._files[file.filename] = file
        self._uploaded[file.filename] = f"{str(uploaded or '2020-01-01')[:10]}T12:00:00Z"
        return file

    def cut(self, file, times=1):
        """The next `times` downloads end after half of what was asked for."""
        self._cuts[file.filename] = times

    def stall(self, file):
        """Downloads stop half way until `release`. A resolver does not notice: it reads metadata apart."""
        self._released.clear()
        self._stalls.add(file.filename)

    def release(self):
        self._stalls.clear()
        self._released.set()

    def tamper(self, file):
        """Serve other bytes than the hash says."""
        self._tampered.add(file.filename)

    def root(self, credentials=True):
        login = f"{USER}:{quote(self.password, safe='')}@" if self.password and credentials else ""
        return f"{'https' if self._certificate else 'http'}://{login}127.0.0.1:{self._server.server_port}"

    @property
    def url(self):
        return f"{self.root()}/simple/"

    @property
    def env(self):
        """To be laid over os.environ. An empty value counts as unset for pip and stackshake."""
        ours = {
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": self.url,
            "PIP_EXTRA_INDEX_URL": "",
            "PIP_FIND_LINKS": "",
            "UV_NO_CONFIG": "1",
            "UV_DEFAULT_INDEX": self.url,
            "UV_HTTP_RETRIES": "0",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
            "STACKSHAKE_REGISTRY": "none",
            "STACKSHAKE_TORCH_INDEX": f"{self.root()}/torch",
        }
        instead = {
            **dict.fromkeys(("UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL"), self.url),
            **dict.fromkeys(("UV_FIND_LINKS", "PIP_PROXY", "PIP_CONSTRAINT", "PIP_NO_INDEX"), ""),
            **dict.fromkeys((*_PROXIES, *map(str.lower, _PROXIES)), ""),
            "UV_CONFIG_FILE": os.devnull,
        }
        return ours | {name: value for name, value in instead.items() if name in os.environ}


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, address):
        if not isinstance(sys.exc_info()[1], OSError):  # a client may hang up at any time
            super().handle_error(request, address)


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        # A whole URL in the request line is answered too, so that an index can stand in for a proxy.
        index, path = self.server.index, unquote(urlsplit(self.path).path)
        index.requests.append(path)
        login = "Basic " + base64.b64encode(f"{USER}:{index.password}".encode()).decode()
        parts = path.strip("/").split("/")
        if index.status:
            self._send(index.status)
        elif index.password and self.headers.get("Authorization") != login:
            self._send(401, headers={"WWW-Authenticate": 'Basic realm="index"'})
        elif parts[0] == "simple" and len(parts) == 2:
            self._page(index, parts[1], "")
        elif parts[0] == "torch" and len(parts) == 3:
            self._page(index, parts[2], parts[1])
        elif parts[0] == "files" and (file := index._files.get(parts[-1].removesuffix(".metadata"))):
            self._file(index, file, path.endswith(".metadata"))
        else:
            self._send(404)

    def _page(self, index, name, build):
        entries = [
            {
                "filename": file.filename,
                "url": f"/files/{quote(file.filename)}",
                "hashes": {"sha256": file.sha256} if index.hashes else {},
                "core-metadata": file.filename.endswith(".whl"),
                "requires-python": file.requires_python,
                "size": len(file.data),
                **({"upload-time": index._uploaded[file.filename]} if index.dates else {}),
            }
            for file in list(index._files.values())
            if re.sub(r"[-_.]+", "-", file.name).lower() == name
            and file.version.partition("+")[2] in (build, "" if index.relays else build)
        ]
        if not entries:
            self._send(404)
        elif _JSON in self.headers.get("Accept", "") and not index.html_only and not build:
            page = {"meta": {"api-version": "1.1"}, "name": name, "files": entries}
            self._send(200, json.dumps(page).encode(), {"Content-Type": _JSON})
        else:
            page = f"<!DOCTYPE html><html><body>{''.join(map(_link, entries))}</body></html>"
            self._send(200, page.encode(), {"Content-Type": "text/html"})

    def _file(self, index, file, metadata):
        if metadata:
            with zipfile.ZipFile(io.BytesIO(file.data)) as archive:
                name = next(name for name in archive.namelist() if name.endswith(".dist-info/METADATA"))
                return self._send(200, archive.read(name))
        if index.file_status:
            return self._send(index.file_status)
        data = file.data[::-1] if file.filename in index._tampered else file.data
        status, start, headers = 200, 0, {"Accept-Ranges": "bytes"} if index.ranges else {}
        if index.ranges and (asked := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))):
            start = int(asked[1]) if asked[1] else max(0, len(data) - int(asked[2]))
            end = min(int(asked[2]) + 1, len(data)) if asked[1] and asked[2] else len(data)
            if start >= len(data):
                return self._send(416)
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(data)}"
            status, data = 206, data[start:end]
        self._send(status, headers={**headers, "Content-Length": len(data)})
        if self.command == "GET":
            index.downloads.append((file.filename, start))
            self.wfile.write(data[: len(data) // 2])
            if index._cuts.get(file.filename):
                index._cuts[file.filename] -= 1
                return None
            if file.filename in index._stalls:
                index.stalled.set()
                index._released.wait()
            self.wfile.write(data[len(data) // 2 :])
        return None

    def _send(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {
            "Content-Length": len(body),
            "Cache-Control": "no-store",
            **(headers or {}),
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)


def _link(entry):
    fragment = "".join(f"#{kind}={value}" for kind, value in entry["hashes"].items())
    extras = ' data-core-metadata="true"' if entry["core-metadata"] else ""
    if entry["requires-python"]:
        extras += f' data-requires-python="{html.escape(entry["requires-python"])}"'
    return f'<a href="{entry["url"]}{fragment}"{extras}>{entry["filename"]}</a>\n'
