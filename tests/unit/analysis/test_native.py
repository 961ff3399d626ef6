"""Whether a library would load, held against the real loader where that can be."""

import functools
import io
import random
import re
import shutil
import struct
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

from local_index import LocalIndex, make_wheel
from stackshake.analysis.files import Unreadable
from stackshake.analysis.installed import open_site_folders
from stackshake.analysis.native import NativeLibraries
from stackshake.analysis.native_overlaps import find_overlaps
from stackshake.analysis.symbols import ElfFile
from stackshake.analysis.wheels import open_pins
from stackshake.catalogue import release_index, torch_symbols
from stackshake.locking.index_client import IndexClient
from stackshake.locking.indexes import Indexes
from stackshake.util.versions import predates

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

OLD, NEW = "_ZN3c104cuda9SetDeviceEa", "_ZN3c104cuda9SetDeviceEab"
IMPORTS_NUMPY = b"module compiled against ABI version 0x%x but this version of numpy is 0x%x\0"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STACKSHAKE_CACHE", str(tmp_path / "cache"))


@functools.cache
def library(defines="", calls="", links="", weak="", style="gnu"):
    """A shared library. Each argument holds names with spaces between."""
    source = "".join(f"void {name}(void) {{}}\n" for name in defines.split())
    source += "".join(f"void {name}(void);\n" for name in calls.split())
    source += "".join(f"__attribute__((weak)) void {name}(void);\n" for name in weak.split())
    source += f"void run(void) {{ {''.join(f'{name}();' for name in f'{calls} {weak}'.split())} }}\n"
    with tempfile.TemporaryDirectory() as folder:
        for name in links.split():
            Path(folder, name).write_bytes(library())
        options = ["-shared", "-fPIC", f"-Wl,--no-as-needed,--hash-style={style}", "-L.", "-o", "out"]
        linked = [f"-l:{name}" for name in links.split()]
        subprocess.run(["cc", "-xc", "-", *options, *linked], input=source.encode(), cwd=folder, check=True)
        return Path(folder, "out").read_bytes()


def torch(version="2.8.0", cuda=True):
    files = {"torch/__init__.py": "", "torch/lib/libc10.so": library(defines=NEW)}
    if cuda:
        files["torch/lib/libtorch_cuda.so"] = library(calls="ncclCommRegister")
    return make_wheel("torch", version, ["nvidia-nccl-cu12==2.27.3"], files)


def extension(content, name="ext", version="1.0", requires=("torch",), **others):
    files = {f"{name}/{file}.so": data for file, data in {"_C": content, **others}.items()}
    return make_wheel(name, version, requires, {f"{name}/__init__.py": "", **files})


def unpack(wheels, site):
    for wheel in wheels:
        zipfile.ZipFile(io.BytesIO(wheel.data)).extractall(site)
    return open_site_folders([site])


@pytest.fixture(params=["installed", "on an index"])
def environment_of(request, tmp_path):
    with LocalIndex() as index:

        def on_index(*wheels):
            index.relays = True
            pins = {index.add_file(wheel).name: wheel.version for wheel in wheels}
            links = tmp_path / "links"
            links.mkdir()
            for wheel in wheels:
                if "+" in wheel.version:
                    (links / wheel.filename).write_bytes(wheel.data)
            indexes = Indexes(default=index.url, find_links=(str(links),))
            return open_pins(pins, python="3.11", client=IndexClient(indexes))

        yield (
            on_index if request.param == "on an index" else lambda *wheels: unpack(wheels, tmp_path / "site")
        )


def fault_in(environment, name="ext"):
    return NativeLibraries(environment).load_fault(environment.distribution(name), f"{name}/_C.so")


LOADS = {
    "its symbol is there": ({"calls": NEW, "links": "libc10.so"}, {}, None),
    "its symbol is gone": ({"calls": f"{OLD} {NEW}", "links": "libc10.so"}, {}, OLD),
    "a weak symbol": ({"weak": OLD, "links": "libc10.so"}, {}, None),
    "a library beside it has the symbol": ({"calls": OLD, "links": "libown.so"}, {"defines": OLD}, None),
    "a library beside it lacks one": ({"links": "libown.so"}, {"calls": OLD, "links": "libc10.so"}, OLD),
    "a build for CUDA on torch for CPU": ({"links": "libtorch_cuda.so"}, {}, "libtorch_cuda.so"),
}


@pytest.mark.parametrize("case", LOADS)
def test_the_verdict_is_the_loaders(case, environment_of, tmp_path):
    own, beside, absent = LOADS[case]
    wheels = torch(cuda=False), extension(library(**own), libown=library(**beside))
    fault = fault_in(environment_of(*wheels))
    assert (fault and fault.symbol) == absent

    unpack(wheels, tmp_path / "real")
    loaded = subprocess.run(
        [sys.executable, "-IS", "-c", "import ctypes; ctypes.CDLL('ext/_C.so')"],
        cwd=tmp_path / "real",
        env={"LD_LIBRARY_PATH": "torch/lib:ext"},
        capture_output=True,
        text=True,
    )
    assert absent in loaded.stderr if absent else not loaded.returncode


def test_the_libraries_of_an_indexed_torch_are_not_read(monkeypatch):
    shipped = torch_symbols.TorchSymbols(
        version="2.8.0", hashes=frozenset([torch_symbols.symbol_hash(NEW)]), from_nccl=()
    )
    monkeypatch.setattr(torch_symbols, "indexed", lambda key: shipped)
    damaged = {f"torch/lib/{name}": library()[:300] for name in ("libtorch.so", "libtorch_cpu.so")}
    with LocalIndex() as index:
        index.add("torch", "2.8.0", files={"torch/__init__.py": "", **damaged})
        index.add_file(extension(library(calls=f"{OLD} {NEW}", links="libtorch.so libtorch_cpu.so")))
        pins, client = {"torch": "2.8.0", "ext": "1.0"}, IndexClient(Indexes(default=index.url))
        assert fault_in(open_pins(pins, python="3.11", client=client)).symbol == OLD


def test_an_extension_that_does_not_declare_torch(environment_of):
    files = {"ext/__init__.py": "import torch\n", "ext/_C.so": library(calls=OLD, links="libc10.so")}
    assert fault_in(environment_of(torch(), make_wheel("ext", "1.0", files=files))).symbol == OLD


@pytest.mark.parametrize(("runtime", "absent"), [(None, None), (12, None), (13, "libcudart.so.12")])
def test_the_cuda_runtime_must_be_there_and_the_driver_need_not(environment_of, runtime, absent):
    wheels = [torch(), extension(library(calls="cuInit", links="libcudart.so.12 libcuda.so.1"))]
    if runtime:
        files = {f"nvidia/lib/libcudart.so.{runtime}": library()}
        wheels.append(make_wheel("nvidia-cuda-runtime", f"{runtime}.0", files=files))
    fault = fault_in(environment_of(*wheels))
    assert (fault and (fault.failure, fault.symbol)) == (absent and ("library-missing", absent))


@pytest.mark.parametrize(
    ("defines", "absent"), [("ncclSend", "ncclCommRegister"), ("ncclCommRegister", None)]
)
def test_an_older_nccl(environment_of, defines, absent):
    nccl = make_wheel("nvidia-nccl-cu12", "2.18.1", files={"nvidia/nccl/lib/libnccl.so.2": library(defines)})
    environment = environment_of(torch(), nccl)
    fault = NativeLibraries(environment).import_fault(environment.distribution("torch"))
    assert (fault and (fault.provider, fault.symbol)) == (absent and ("nvidia-nccl-cu12", absent))


@pytest.mark.parametrize(("indent", "fatal"), [("", True), ("if ops:\n    ", False)])
def test_torchvision_needs_the_library_whose_failure_it_catches(environment_of, indent, fatal):
    files = {
        "torchvision/_meta_registrations.py": f'{indent}@torch.library.register_fake("torchvision::nms")\n',
        "torchvision/_C.so": library(calls=OLD, links="libc10.so"),
    }
    environment = environment_of(torch(), make_wheel("torchvision", "0.21.0", files=files))
    assert bool(NativeLibraries(environment).import_fault(environment.distribution("torchvision"))) == fatal


@pytest.mark.parametrize(
    ("numpy", "texts", "exception"),
    [
        ("2.2.5", IMPORTS_NUMPY, "ImportError"),
        (
            "2.2.5",
            IMPORTS_NUMPY + b"flatiter\0size changed, may indicate binary incompatibility",
            "ValueError",
        ),
        ("2.2.5", IMPORTS_NUMPY + b"numpy._core._multiarray_umath", None),
        ("2.2.5", b"numpy.core.multiarray", None),
        ("1.26.4", IMPORTS_NUMPY, None),
    ],
)
def test_numpy_1_against_2(environment_of, numpy, texts, exception):
    built = extension(library() + texts, requires=["numpy>=1.21"])
    fault = fault_in(environment_of(make_wheel("numpy", numpy), built))
    assert (fault and fault.exception) == exception


@pytest.mark.parametrize(
    ("tag", "cause"), [("cu12torch2.6cxx11abitrue", "built-for-other-torch"), ("pt28", None)]
)
def test_a_build_tag_decides_where_the_symbols_cannot(environment_of, tag, cause):
    environment = environment_of(torch(), extension(library(calls=NEW), version=f"1.0+{tag}"))
    assert not fault_in(environment)
    environment.distribution("torch").is_other_build = True
    fault = fault_in(environment)
    assert (fault and fault.cause) == cause


@pytest.mark.parametrize(
    ("numpy", "opening", "refuses"),
    [("1.26.4", "if old:", True), ("2.0.0", "if old:", False), ("1.26.4", "def convert():", False)],
)
def test_a_cython_module_that_refuses_numpy_1(environment_of, numpy, opening, refuses):
    source = f'import os\n{opening}\n    raise ImportError(\n        f"ext requires NumPy 2.0 or newer")\n'
    built = make_wheel("ext", "1.0", files={"ext/_C.so": library(), "ext/_C.pyx": source})
    assert bool(fault_in(environment_of(make_wheel("numpy", numpy), built))) == refuses


def test_a_damaged_library_is_unreadable(environment_of):
    with pytest.raises(Unreadable, match=r"ext/_C\.so of ext 1\.0"):
        fault_in(environment_of(torch(), extension(library()[:300])))


@pytest.mark.parametrize("style", ["gnu", "both", "sysv"])
def test_every_way_to_the_tables_gives_the_same(style):
    data, wanted = library(NEW, OLD, "libc10.so", style=style), re.compile(b"_Z")
    on_disk, streamed = (ElfFile(io.BytesIO(data), is_stream=is_stream) for is_stream in (False, True))
    tables = on_disk.tables(wanted)
    assert (tables.defined, tables.undefined, tables.needed[0]) == ((NEW,), (OLD,), "libc10.so")
    assert streamed.tables(wanted) == tables
    assert streamed.tables_at_start(wanted) == (None if style == "sysv" else tables)


def test_mangled_tables_raise_only_what_is_caught():
    rng, refused = random.Random(0), 0
    for _ in range(400):
        data = bytearray(library(NEW, OLD, "libc10.so"))
        for _ in range(30):
            data[rng.randrange(6, 1500)] = rng.choice((0, 255, rng.randrange(256)))
        elf = ElfFile(io.BytesIO(data), is_stream=rng.random() < 0.5)
        try:
            _ = elf.tables_at_start(re.compile(b"")) or elf.tables(re.compile(b""))
        except (ValueError, struct.error):
            refused += 1
    assert refused


def test_the_shipped_symbols_cover_every_torch_and_know_a_real_break():
    keys = {version: key for key, version in torch_symbols.versions().items()}
    assert set(keys) >= {
        version for version in release_index.releases("torch") if not predates(version, "2.1")
    }
    older, newer = (torch_symbols.indexed(keys[version]) for version in ("2.6.0", "2.8.0"))
    assert older.defines(OLD) and not newer.defines(OLD) and newer.defines(NEW)
    assert "ncclCommRegister" in newer.from_nccl


def test_wheels_that_overwrite_each_other(environment_of):
    def wheel(name, content):
        files = {"cv2/cv2.so": content, "cv2/same.py": "", "cv2/__init__.py": name, "tests/test.py": name}
        return make_wheel(name, "1.0", files=files | {"build_backend.py": name})

    overlaps = find_overlaps(environment_of(wheel("full", "a"), wheel("headless", "b"), wheel("twin", "b")))
    assert [(overlap.packages, overlap.paths) for overlap in overlaps] == [
        (("full", "headless"), ("cv2/cv2.so",)),
        (("full", "twin"), ("cv2/cv2.so",)),
    ]
