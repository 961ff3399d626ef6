"""Reading single files of a wheel on a package index, by HTTP range requests."""

import io
import os
import re
import struct
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from typing import Any
from urllib.parse import urljoin

import requests
from requests.adapters import HTTPAdapter, Retry

_KEEP = 40 << 20


def configured_index() -> str:
    """The index that uv or pip would ask. pip's help shows the default that its configuration gives."""
    if url := os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("PIP_INDEX_URL"):
        return url
    command = [sys.executable, "-m", "pip", "index", "--help"]
    text = subprocess.check_output(command, text=True, env={**os.environ, "COLUMNS": "1000"})
    found = re.search(r"--index-url.*?\(default:? (http[^\s)]+)", text, re.S)
    if not found:
        raise SystemExit("pip names no index; set PIP_INDEX_URL")
    return found[1]


def session() -> requests.Session:
    made = requests.Session()
    retry = Retry(total=5, backoff_factor=1, status_forcelist=(429, 500, 502, 503, 504))
    made.mount("https://", HTTPAdapter(max_retries=retry))
    return made


def project_files(index: str, project: str) -> list[dict[str, Any]]:
    accept = {"Accept": "application/vnd.pypi.simple.v1+json"}
    response = session().get(f"{index.rstrip('/')}/{project}/", headers=accept, timeout=120)
    response.raise_for_status()
    return [{**file, "url": urljoin(response.url, file["url"])} for file in response.json()["files"]]


class _RemoteFile(io.RawIOBase):
    def __init__(self, url: str) -> None:
        self._session, self._url, self._position = session(), url, 0
        self._size = int(self._get(0, 1).headers["content-range"].rpartition("/")[2])

    def _get(self, start: int, end: int) -> requests.Response:
        response = self._session.get(self._url, headers={"Range": f"bytes={start}-{end - 1}"}, timeout=300)
        if response.status_code != 206:
            raise OSError(f"the index answered a range request with {response.status_code}")
        return response

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = (0, self._position, self._size)[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        end = min(self._size, self._position + len(buffer))
        data = self._get(self._position, end).content if end > self._position else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def open_wheel(url: str) -> zipfile.ZipFile:
    return zipfile.ZipFile(io.BufferedReader(_RemoteFile(url), 1 << 20))


def dynamic_symbols(wheel: zipfile.ZipFile, name: str) -> Iterator[tuple[str, int]]:
    """The name and address of each function that a 64-bit ELF library exports.

    A linker puts the tables at the start of the file and patchelf moves them to its end, so the whole
    library is inflated and both ends are kept.
    """
    size = wheel.getinfo(name).file_size
    with wheel.open(name) as stream:
        head, tail = stream.read(_KEEP), b""
        while block := stream.read(_KEEP):
            tail = tail[-_KEEP:] + block

    def part(offset: int, length: int) -> bytes:
        if size <= len(head) + len(tail):
            return (head + tail)[offset : offset + length]
        if offset + length <= len(head):
            return head[offset : offset + length]
        if offset < size - len(tail):
            raise OSError(f"{name}: a symbol table lies in the middle of the file")
        return tail[offset - size + len(tail) :][:length]

    (table,), (count,) = struct.unpack_from("<Q", head, 40), struct.unpack_from("<H", head, 60)
    sections = list(struct.iter_unpack("<IIQQQQIIQQ", part(table, count * 64)))
    dynsym = next(section for section in sections if section[1] == 11)
    strings = part(*sections[dynsym[6]][4:6])
    for start, info, _, defined, address, _ in struct.iter_unpack("<IBBHQQ", part(*dynsym[4:6])):
        if defined and info & 0xF == 2:
            yield strings[start : strings.index(0, start)].decode(), address
