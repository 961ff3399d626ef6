"""Write the index of releases that `stackshake explain` reads, from the real wheels.

    python scripts/build_index.py [--cache DIR] [--quick]

No wheel is stored. What each one gave is cached, so a later run reads only new releases. The first full
run streams many gigabytes, nearly all for three large libraries; --quick leaves out those not yet cached.
The format is described in src/stackshake/catalogue/release_index.py.
"""

import argparse
import ast
import io
import itertools
import json
import re
import sys
import tarfile
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from email.parser import HeaderParser
from pathlib import Path, PurePosixPath
from typing import Any

import platformdirs
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from remote_wheel import configured_index, dynamic_symbols, open_wheel, project_files, session

from stackshake.catalogue.line_hashes import BLANK, first_word, line_mark
from stackshake.util.files import write_atomic

OUTPUT = Path(__file__).resolve().parents[1] / "src/stackshake/catalogue/release_index.zip"
# Package: its first indexed release, and the files that tracebacks of a handshake pass through.
PACKAGES = {
    "torch": (
        "2.0",
        r"__init__|_ops|cuda/(__init__|memory|nccl)|nn/modules/module|nn/parallel/distributed|utils/_contextlib"
        r"|distributed/(distributed_c10d|rendezvous|c10d_logger|run|launch|utils|device_mesh|launcher/api"
        r"|elastic/agent/server/api|elastic/multiprocessing/(api|errors/__init__)"
        r"|elastic/rendezvous/(static_tcp|c10d)_rendezvous\w*)",
    ),
    "vllm": (
        "0.3",
        r"__init__|utils|utils/(__init__|network_utils)|_custom_ops|platforms/(__init__|cuda)|scripts"
        r"|distributed/(\w+|weight_transfer/\w+|device_communicators/(pynccl\w*|cuda_\w+|shm_broadcast|custom_all_reduce))"
        r"|model_executor/parallel_utils/\w+|engine/(\w*llm_engine|multiprocessing/engine)|executor/\w+"
        r"|worker/(worker|worker_base|model_runner)|entrypoints/(llm|openai/api_server|cli/main|cli/serve)"
        r"|v1/(engine/(core|core_client|llm_engine|async_llm|utils)|executor/\w+|worker/(gpu_worker|worker_base))",
    ),
    "vllm_ascend": (
        "0",
        r"__init__|utils|platform|communicator|attention|attention/attention(_v1)?|worker|model_runner"
        r"|worker/(worker\w*|model_runner(_v1)?)|distributed/(\w+|device_communicators/\w+|weight_transfer/\w+)",
    ),
    "torch_npu": (
        "2.0",
        r"__init__|npu/(__init__|utils)|utils/_?module|distributed/\w+|contrib/transfer_to_npu",
    ),
}
# Ascend hosts are mostly aarch64, and CUDA hosts x86_64.
LIBRARIES = {
    "torch": (
        ("aarch64", "libc10.so"),
        *(("x86_64", f"lib{name}.so") for name in ("c10", "c10_cuda", "torch_cuda", "torch_cpu")),
    ),
    "torch_npu": (("aarch64", "libtorch_npu.so"),),
}
LARGE = ("libtorch_cuda.so", "libtorch_cpu.so", "libtorch_npu.so")
SYMBOLS = re.compile(
    r"c10::(Error::Error|detail::torch\w+Fail|cuda::c10_cuda_check\w+)$"
    r"|c10d(_npu)?::(ProcessGroup[NH]CCL|[NH]CCLComm|TCPStore|PrefixStore|ProcessGroupGloo::ProcessGroupGloo)"
)
LOG_CALL = re.compile(
    r"""\blogger\.(debug|info|warning|error|exception|critical|fatal)(?:_once)?\(\s*(?:f?["']+(.{0,12}))?"""
)
LEVELS = {"exception": "E", "fatal": "C"}


@dataclass(frozen=True)
class Release:
    package: str
    version: str
    files: list[dict[str, Any]]

    def wheel(self, arch: str) -> dict[str, Any] | None:
        fitting = [file for file in self.files if re.search(rf"linux.*{arch}.*\.whl$", file["filename"])]
        return min(fitting, key=lambda file: "cp310" not in file["filename"], default=None)

    @property
    def main_file(self) -> dict[str, Any] | None:
        sdist = next((file for file in self.files if file["filename"].endswith(".tar.gz")), None)
        return self.wheel("x86_64") or self.wheel("aarch64") or sdist


def list_releases(index: str, package: str) -> list[Release]:
    grouped = defaultdict(list)
    for file in project_files(index, package.replace("_", "-")):
        if found := re.search(r"-(\d[^-]*?)(?:-|\.tar\.gz)", file["filename"]):
            grouped[Version(found[1])].append(file)
    first = Version(PACKAGES[package][0])
    releases = [Release(package, str(v), grouped[v]) for v in sorted(grouped) if v >= first]
    return [release for release in releases if release.main_file]


def sources(release: Release, file: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """The metadata, and each Python file that is indexed or may log, by its path inside the package."""

    def wanted(name: str) -> str | None:
        if re.fullmatch(r"[^/]+\.dist-info/METADATA|PKG-INFO", name):
            return "METADATA"
        top, _, path = name.partition("/")
        if top != release.package or not path.endswith(".py"):
            return None
        logs = top.startswith("vllm") and not re.search(r"(^|/)(models|third_party)/", path)
        return path if logs or path == "version.py" or re.fullmatch(PACKAGES[top][1], path[:-3]) else None

    if file["filename"].endswith(".whl"):
        wheel = open_wheel(file["url"])
        for info in sorted(wheel.infolist(), key=lambda info: info.header_offset):
            if path := wanted(info.filename):
                yield path, wheel.read(info).decode(errors="replace")
        return
    with tarfile.open(fileobj=io.BytesIO(session().get(file["url"], timeout=300).content)) as archive:
        for member in archive:
            if (path := wanted(member.name.partition("/")[2])) and (stream := archive.extractfile(member)):
                yield path, stream.read().decode(errors="replace")


def outline(source: str) -> list[list[str]]:
    """The file as runs of lines: the function that owns them, and a mark for each."""
    lines = source.split("\n")
    owners = ["<module>"] * len(lines)
    marks = [line_mark(line) if line.strip()[:1] not in ("", "#") else BLANK for line in lines]

    def visit(node: ast.AST) -> None:
        for field in ("body", "orelse", "handlers", "finalbody", "cases"):
            for child in getattr(node, field, ()):
                if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                    start, end = child.body[0].lineno - 1, child.end_lineno or 0
                    owners[start:end] = [child.name] * (end - start)
                elif isinstance(child, ast.Expr) and isinstance(child.value, ast.Constant):
                    start, end = child.lineno - 1, child.end_lineno or 0
                    marks[start:end] = BLANK * (end - start)
                visit(child)

    visit(ast.parse(source))
    runs = itertools.groupby(zip(owners, marks, strict=True), key=lambda pair: pair[0])
    return [[owner, "".join(mark for _, mark in run)] for owner, run in runs]


def log_calls(source: str) -> list[str]:
    calls = []
    for call in LOG_CALL.finditer(source):
        line = source.count("\n", 0, call.start()) + 1
        calls.append(f"{line}{LEVELS.get(call[1], call[1][0].upper())}{first_word(call[2] or '')}")
    return calls


def pins(metadata: str) -> dict[str, str]:
    """What the release pins exactly on x86_64 Linux, under the names that a reading uses."""
    machine = {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": "x86_64", "extra": ""}
    found = {}
    for text in HeaderParser().parsestr(metadata).get_all("Requires-Dist", []):
        requirement = Requirement(text)
        name = re.sub(r"nvidia-nccl-cu\d+", "nccl", canonicalize_name(requirement.name)).replace("-", "_")
        exact = [spec.version for spec in requirement.specifier if spec.operator == "=="]
        applies = not requirement.marker or requirement.marker.evaluate(machine)
        if name in ("torch", "torch_npu", "nccl") and exact and applies:
            found[name] = exact[0].partition("+")[0]
    return found


def read_python(release: Release) -> dict[str, Any]:
    file = release.main_file
    assert file
    record: dict[str, Any] = {"pins": {}, "frames": {}, "logs": {}}
    for path, text in sources(release, file):
        if path == "METADATA":
            record["pins"].update(pins(text))
            continue
        if path == "version.py" and (cuda := re.search(r"^cuda\b.*= '([\d.]+)'", text, re.M)):
            record["pins"]["cuda"] = cuda[1]
        if re.fullmatch(PACKAGES[release.package][1], path[:-3]):
            record["frames"][path] = outline(text)
        if release.package.startswith("vllm") and (calls := log_calls(text)):
            record["logs"].setdefault(PurePosixPath(path).name, []).extend(calls)
    return record


def qualified_name(mangled: str) -> str:
    """`c10::Error::Error` from `_ZN3c105ErrorC2E...`: the nested name, without parameters."""
    start = re.match("_ZNK?", mangled)
    rest, parts = mangled[start.end() :] if start else "", []
    while length := re.match(r"\d+", rest):
        end = length.end() + int(length[0])
        parts.append(rest[length.end() : end])
        rest = rest[end:]
    if parts and rest[:1] in ("C", "D"):
        parts.append(parts[-1] if rest[0] == "C" else f"~{parts[-1]}")
    return "::".join(parts)


def read_library(release: Release, url: str, library: str) -> dict[str, list[int]]:
    wheel, name = open_wheel(url), f"{release.package}/lib/{library}"
    found = defaultdict(set)
    for mangled, address in dynamic_symbols(wheel, name) if name in wheel.namelist() else ():
        if mangled.startswith(("_ZN3c10", "_ZN4c10d", "_ZNK4c10d", "_ZN8c10d_npu", "_ZNK8c10d_npu")):
            symbol = qualified_name(mangled)
            if SYMBOLS.match(symbol):
                found[symbol].add(address % 4096)
    return {symbol: sorted(offsets) for symbol, offsets in found.items()}


def cached(path: Path, read: Callable[..., Any], *arguments: object) -> Any:
    if not path.exists():
        write_atomic(path, json.dumps(read(*arguments)))
        print(f"read {path.stem}", file=sys.stderr)
    return json.loads(path.read_text())


def read_release(release: Release, cache: Path, quick: bool) -> dict[str, Any]:
    stem = f"{release.package}-{release.version}"
    record: dict[str, Any] = cached(cache / f"{stem}.json", read_python, release)
    record["symbols"] = {}
    for arch, library in LIBRARIES.get(release.package, ()):
        path, wheel = cache / f"{stem}-{arch}-{library}.json", release.wheel(arch)
        if wheel and (path.exists() or not (quick and library in LARGE)):
            for symbol, addresses in cached(path, read_library, release, wheel["url"], library).items():
                record["symbols"].setdefault(library, {}).setdefault(symbol, []).extend(addresses)
    return record


def summary(release: Release, record: dict[str, Any]) -> dict[str, Any]:
    tags = {tag for file in release.files for tag in re.findall(r"-cp3(\d+)-cp.*linux", file["filename"])}
    return {
        "date": min(file.get("upload-time") or "" for file in release.files)[:10],
        "pins": record["pins"],
        "pythons": [f"3.{minor}" for minor in sorted(map(int, tags))],
        "withdrawn": all(file.get("yanked") for file in release.files),
    }


def write_index(records: list[tuple[Release, dict[str, Any]]]) -> None:
    releases: dict[str, dict[str, Any]] = defaultdict(dict)
    members: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for release, record in records:
        releases[release.package][release.version] = summary(release, record)
        for kind in ("frames", "logs", "symbols"):
            for name, content in record[kind].items():
                text = json.dumps(content, separators=(",", ":"), sort_keys=True)
                members[f"{release.package}/{kind}/{name}"][text].append(release.version)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo("releases.json"), json.dumps(releases), zipfile.ZIP_DEFLATED)
        for name, variants in sorted(members.items()):
            lines = "".join(f"{' '.join(versions)}\t{text}\n" for text, versions in variants.items())
            archive.writestr(zipfile.ZipInfo(name), lines, zipfile.ZIP_DEFLATED, 9)
    write_atomic(OUTPUT, buffer.getvalue())
    print(f"{OUTPUT}: {len(records)} releases, {buffer.tell() / 1e6:.1f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cache", type=Path, default=platformdirs.user_cache_path("stackshake-index"))
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # old sources hold invalid escapes
    index = configured_index()
    releases = [release for package in PACKAGES for release in list_releases(index, package)]
    with ThreadPoolExecutor(4) as pool:
        records = pool.map(lambda release: read_release(release, options.cache, options.quick), releases)
        write_index(list(zip(releases, records, strict=True)))


if __name__ == "__main__":
    main()
