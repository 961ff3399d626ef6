"""Wheels and source archives, read from an index on loopback."""

import io
import multiprocessing
import random
import struct
import tarfile
import zipfile
from dataclasses import replace

import pytest

from local_index import File, LocalIndex, archive_of, make_wheel
from stackshake.analysis import archives, archives_source
from stackshake.analysis.archives_cache import archives_folder, trim_cache
from stackshake.analysis.files import Unreadable
from stackshake.analysis.wheels import open_pins, open_resolved
from stackshake.locking import index_session
from stackshake.locking.index_client import IndexClient
from stackshake.locking.indexes import Indexes
from stackshake.locking.lockfile import Target
from stackshake.locking.resolution import ResolvedPackage

PASSWORD = "open sesame/9"
NOISE = random.Random(0).randbytes(3 << 20)
LARGE = {
    "big/__init__.py": "FIRST = 1",
    "big/_C.so": NOISE,
    "big/last.py": "LAST = 2",
    "big/weights.bin": NOISE,
    "big-1.0.data/purelib/extra.py": "",
    "big-1.0.data/scripts/tool.py": "",
}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STACKSHAKE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(index_session, "_PAUSE", 0)
    return tmp_path / "cache"


@pytest.fixture
def index():
    with LocalIndex(dates=True) as index:
        yield index


def client_of(index, offline=False, **settings):
    return IndexClient(Indexes(default=index.url, **settings), offline=offline)


def opened(client, **pins):
    return open_pins(pins, python="3.11", client=client)


def source_of(environment, name):
    module = environment.find_module(name)
    return module.distribution.read(module.path)


@pytest.mark.parametrize("options", [{}, {"html_only": True}, {"hashes": False}, {"password": PASSWORD}])
def test_only_the_sources_are_fetched_and_they_are_kept(options, cache):
    with LocalIndex(**options) as index:
        file = index.add("big", "1.0", ["torch>=2"], LARGE)
        client = client_of(index)
        environment = opened(client, Big="1.0.0")
        assert source_of(environment, "big.last") == b"LAST = 2"
        assert environment.distribution("big").metadata.requires == ("torch>=2",)
        assert environment.find_module("extra") and not environment.find_module("tool")
        assert client.session.traffic.bytes < len(file.data) / 8
        assert client.session.traffic.requests == len(index.requests) <= 7

        index.requests.clear()
        assert source_of(opened(client_of(index, offline=True), big="1.0"), "big") == b"FIRST = 1"
        if index.hashes:
            assert source_of(opened(client_of(index), big="1.0"), "big") == b"FIRST = 1"
        assert not index.requests
    assert not any(b"sesame" in path.read_bytes() for path in cache.rglob("*") if path.is_file())


def test_an_index_without_ranges(index):
    index.ranges = False
    index.add("big", "1.0", files=LARGE)
    assert source_of(opened(client_of(index), big="1.0"), "big.last") == b"LAST = 2"
    assert len(index.downloads) == 1
    index.tamper(index.add("big", "2.0", files=LARGE))
    assert "hash differs" in opened(client_of(index), big="2.0").unread["big"]


def test_a_library_is_streamed_and_can_be_sought_in(index):
    index.add("big", "1.0", files=LARGE)
    with opened(client_of(index), big="1.0").distribution("big").open("big/_C.so") as library:
        for offset in (2 << 20, 5):
            library.seek(offset)
            assert library.read(300_000) == NOISE[offset : offset + 300_000]


def test_a_file_without_a_hash_that_is_replaced_is_read_anew():
    with LocalIndex(hashes=False) as index:
        for text in ("A = 1", "A = 2"):
            index.add("own", "1.0", files={"own.py": text})
            assert source_of(opened(client_of(index), own="1.0"), "own") == text.encode()


def test_offline_what_is_not_cached_is_unread(index):
    index.add("big", "1.0", files=LARGE)
    index.add("small", "1.0")
    opened(client_of(index), big="1.0")
    index.requests.clear()
    environment = opened(client_of(index, offline=True), big="1.0", small="1.0")
    assert "offline" in environment.unread["small"]
    with pytest.raises(Unreadable, match="offline"):
        source_of(environment, "big")
    assert not index.requests


@pytest.mark.parametrize("fault", ["closed", 503, 401, "stalled"])
def test_an_index_that_is_down_leaves_all_unread_after_few_requests(fault, monkeypatch):
    monkeypatch.setattr(index_session, "TIMEOUT", (2, 0.3))
    pins = {f"package{number}": "1.0" for number in range(100)}
    with LocalIndex(password=PASSWORD) as index:
        client = client_of(index)
        if fault == "stalled":
            for name in pins:
                index.stall(index.add(name, "1.0"))
        elif fault == "closed":
            index.close()
        else:
            index.status = fault
        environment = opened(client, **pins)
    assert environment.unread.keys() == pins.keys()
    assert all("package index" in reason and "sesame" not in reason for reason in environment.unread.values())
    assert client.session.traffic.requests <= 100


def test_a_cut_connection_is_tried_again(index):
    index.cut(index.add("big", "1.0", files=LARGE), times=2)
    assert source_of(opened(client_of(index), big="1.0"), "big") == b"FIRST = 1"


def test_a_damaged_or_trimmed_cache_mends_itself(index):
    index.add("big", "1.0", files=LARGE)
    environment = opened(client_of(index), big="1.0")
    source_of(environment, "big")
    assert not trim_cache() and trim_cache(0)
    assert source_of(environment, "big") == b"FIRST = 1"
    (first,) = archives_folder().glob("*/0-*")
    first.write_bytes(first.read_bytes().replace(b"FIRST", b"WRONG"))
    with pytest.raises(Unreadable):
        source_of(opened(client_of(index), big="1.0"), "big")
    assert source_of(opened(client_of(index), big="1.0"), "big") == b"FIRST = 1"


def read_in_process(url):
    return source_of(opened(IndexClient(Indexes(default=url)), big="1.0"), "big.last")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_processes_share_the_cache(index):
    index.add("big", "1.0", files=LARGE)
    results = multiprocessing.get_context("fork").SimpleQueue()
    processes = [
        multiprocessing.get_context("fork").Process(target=lambda: results.put(read_in_process(index.url)))
        for _ in range(4)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join(60)
        assert process.exitcode == 0
    assert [results.get() for _ in processes] == [b"LAST = 2"] * 4


def test_releases_and_the_file_for_a_platform(index):
    index.add("pack", "1.10", uploaded="2025-03-01", requires_python=">=3.12")
    index.add("pack", "1.9", uploaded="2025-02-01")
    index.add("pack", "1.9", tag="cp311-cp311-manylinux_2_28_x86_64", uploaded="2025-02-02")
    index.add("pack", "1.9", tag="2-cp311-cp311-manylinux_2_28_x86_64", uploaded="2025-02-03")
    index.add("pack", "1.9", tag="cp38-abi3-manylinux2014_aarch64", uploaded="2025-02-02")
    older, newer = client_of(index).releases("Pack")
    assert (str(older.version), f"{older.uploaded:%F}", older.yanked) == ("1.9", "2025-02-01", False)
    assert not newer.file_for(Target(python="3.11", arch="x86_64"))
    for python, arch, tag in (
        ("3.11", "x86_64", "2-cp311"),
        ("3.12", "x86_64", "py3"),
        ("3.12", "aarch64", "cp38"),
    ):
        assert older.file_for(Target(python=python, arch=arch)).filename.startswith(f"pack-1.9-{tag}-")
    assert client_of(index).releases("absent") == []


def test_a_release_newer_than_the_cached_page_is_found(index):
    index.add("pack", "1.0")
    assert opened(client_of(index), pack="2.0").unread == {"pack": "no index has pack 2.0"}
    index.add("pack", "2.0")
    assert not opened(client_of(index), pack="2.0").unread


def test_several_indexes_a_folder_and_builds_of_torch(index, tmp_path):
    index.add("pack", "2.0")
    index.add("torch", "2.8.0+cu126")
    wheel = make_wheel("local", "1.0")
    (tmp_path / wheel.filename).write_bytes(wheel.data)
    with LocalIndex() as private:
        private.add("pack", "1.0")
        settings = {"extra": (private.url,), "find_links": (str(tmp_path),), "torch": f"{index.root()}/torch"}
        pins = {"pack": "2.0", "local": "1.0", "torch": "2.8.0+cu126"}
        assert list(opened(client_of(index, **settings), **pins).unread) == ["pack"]
        assert not opened(client_of(index, **settings, strategy="unsafe-best-match"), **pins).unread


def test_a_resolution_is_read_from_its_urls(index):
    file = index.add("pack", "1.0")
    package = ResolvedPackage(
        name="pack",
        version="1.0",
        url=f"{index.root()}/files/{file.filename}",
        sha256=file.sha256,
        filename=file.filename,
        size=0,
    )
    from_git = replace(package, name="other", url="git+https://example.invalid/other", filename="other")
    environment = open_resolved([package, from_git], python="3.11", client=client_of(index))
    assert environment.find_module("pack") and list(environment.unread) == ["other"]
    assert index.requests == [f"/files/{file.filename}"]


def test_a_source_archive_is_read_and_not_built(index, tmp_path):
    files = {
        "setup.py": f"open({str(tmp_path / 'built')!r}, 'w')",
        "PKG-INFO": "Name: flash\nVersion: 1.0\n\nA description.",
        "src/flash.egg-info/PKG-INFO": "",
        "src/flash.egg-info/top_level.txt": "flash\nflash_cuda\n",
        "src/flash.egg-info/requires.txt": "torch\n",
        "src/flash/__init__.py": "import flash_cuda",
        "tests/__init__.py": "",
    }
    index.add_file(archive_of("flash", "1.0", {path: text.encode() for path, text in files.items()}))
    environment = opened(client_of(index), flash="1.0")
    flash = environment.distribution("flash")
    assert source_of(environment, "flash") == b"import flash_cuda"
    assert environment.find_module("flash_cuda").kind == "extension" and not environment.find_module("tests")
    assert flash.metadata.requires == ("torch",) and not flash.complete
    assert not (tmp_path / "built").exists()


def zipped(files, change=lambda data: data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, content in {**files, "bad-1.0.dist-info/METADATA": "Name: bad"}.items():
            archive.writestr(path, content)
    return File("bad", "1.0", "bad-1.0-py3-none-any.whl", change(buffer.getvalue()))


def with_first_entry(offset, value):
    """A change to a field of the first entry in a zip file's directory."""

    def change(data):
        start = data.index(b"PK\x01\x02") + offset
        return data[:start] + struct.pack("<I", value) + data[start + 4 :]

    return change


def with_long_header():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("bad-1.0/" + "a" * (17 << 20)))
    return File("bad", "1.0", "bad-1.0.tar.gz", buffer.getvalue())


REFUSED = {
    "leads out": lambda: zipped({"../../evil.py": ""}),
    "'/etc/evil.py' leads out": lambda: zipped({"/etc/evil.py": ""}),
    "nested deeper": lambda: zipped({"a/" * 100 + "b.py": ""}),
    "limit of 50 files": lambda: zipped({f"{number}.py": "" for number in range(60)}),
    "directory is over": lambda: zipped({f"{number}{'a' * 60_000}": "" for number in range(20)}),
    "overlap": lambda: zipped({"bad.py": ""}, with_first_entry(20, 1 << 30)),
    "not a zip file": lambda: zipped({}, lambda data: b"<html>Please log in</html>"),
    "a header is over": with_long_header,
    "inflates to more": lambda: archive_of("bad", "1.0", {"zeros": bytes(30 << 20), "bad.py": b""}),
    "only building it": lambda: archive_of("bad", "1.0", {"setup.py": b""}),
    "evil.py' leads out": lambda: archive_of("bad", "1.0", {"../../evil.py": b""}),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_hostile_archive_is_refused(index, reason, monkeypatch):
    monkeypatch.setattr(archives, "MOST_MEMBERS", 50)
    monkeypatch.setattr(archives, "LARGEST_DIRECTORY", 1 << 20)
    monkeypatch.setattr(archives_source, "LARGEST_INFLATED", 20 << 20)
    index.add_file(REFUSED[reason]())
    assert reason in opened(client_of(index), bad="1.0").unread["bad"]


def test_a_bomb_is_not_inflated(index):
    zeros = bytes(20 << 20)
    index.add_file(zipped({"liar.py": zeros, "bomb.py": zeros}, with_first_entry(24, 10)))
    bad = opened(client_of(index), bad="1.0").distribution("bad")
    with pytest.raises(Unreadable, match="limit of 16 MiB"):
        bad.read("bomb.py")
    with pytest.raises(Unreadable, match="200 times"):
        bad.open("bomb.py")
    with pytest.raises(Unreadable, match="CRC"):
        bad.read("liar.py")
