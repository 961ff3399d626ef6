"""What the index of releases holds of one release, read from its wheels."""

import ast
import itertools
import re
import struct
from collections import defaultdict
from pathlib import PurePosixPath
from typing import Any

from packaging.utils import canonicalize_name

from stackshake.analysis.files import DistributionFiles
from stackshake.analysis.symbols import ElfFile
from stackshake.analysis.wheels import open_file
from stackshake.catalogue.line_hashes import BLANK, first_word, line_mark
from stackshake.locking.index_client import IndexClient, IndexFile, ListedRelease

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
SYMBOLS = re.compile(
    r"c10::(Error::Error|detail::torch\w+Fail|cuda::c10_cuda_check\w+)$"
    r"|c10d(_npu)?::(ProcessGroup[NH]CCL|[NH]CCLComm|TCPStore|PrefixStore|ProcessGroupGloo::ProcessGroupGloo)"
)
LOG_CALL = re.compile(
    r"""\blogger\.(debug|info|warning|error|exception|critical|fatal)(?:_once)?\(\s*(?:f?["']+(.{0,12}))?"""
)
LEVELS = {"exception": "E", "fatal": "C"}


def wheel_for(release: ListedRelease, arch: str) -> IndexFile | None:
    fitting = [file for file in release.files if re.search(rf"linux.*{arch}.*\.whl$", file.filename)]
    return min(fitting, key=lambda file: "cp310" not in file.filename, default=None)


def main_file(release: ListedRelease) -> IndexFile | None:
    source = next((file for file in release.files if file.is_source), None)
    return wheel_for(release, "x86_64") or wheel_for(release, "aarch64") or source


def read_release(client: IndexClient, package: str, release: ListedRelease) -> dict[str, Any]:
    """Its pins, and its content of the members under frames/, logs/ and symbols/."""
    file = main_file(release)
    assert file
    record = read_python(package, open_file(client, file))
    record["symbols"] = {}
    for arch, library in LIBRARIES.get(package, ()):
        if wheel := wheel_for(release, arch):
            for symbol, offsets in read_library(open_file(client, wheel), f"{package}/lib/{library}").items():
                record["symbols"].setdefault(library, {}).setdefault(symbol, []).extend(offsets)
    return record


def read_python(package: str, wheel: DistributionFiles) -> dict[str, Any]:
    record: dict[str, Any] = {"pins": pins(wheel), "frames": {}, "logs": {}}
    for installed in wheel.paths:
        top, _, path = installed.partition("/")
        if top != package or not path.endswith(".py"):
            continue
        has_frames = re.fullmatch(PACKAGES[package][1], path[:-3])
        logs = package.startswith("vllm") and not re.search(r"(^|/)(models|third_party)/", path)
        if not (has_frames or logs or path == "version.py"):
            continue
        text = wheel.read(installed).decode(errors="replace")
        if path == "version.py" and (cuda := re.search(r"^cuda\b.*= '([\d.]+)'", text, re.M)):
            record["pins"] = {"cuda": cuda[1], **record["pins"]}
        if has_frames:
            record["frames"][path] = outline(text)
        if package.startswith("vllm") and (calls := log_calls(text)):
            record["logs"].setdefault(PurePosixPath(path).name, []).extend(calls)
    return record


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


def pins(wheel: DistributionFiles) -> dict[str, str]:
    """What the release pins exactly on x86_64 Linux, under the names that a reading uses."""
    machine = {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": "x86_64", "extra": ""}
    found = {}
    for requirement in wheel.metadata.requirements:
        name = re.sub(r"nvidia-nccl-cu\d+", "nccl", canonicalize_name(requirement.name)).replace("-", "_")
        exact = [spec.version for spec in requirement.specifier if spec.operator == "=="]
        applies = not requirement.marker or requirement.marker.evaluate(machine)
        if name in ("torch", "torch_npu", "nccl") and exact and applies:
            found[name] = exact[0].partition("+")[0]
    return found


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


def read_library(wheel: DistributionFiles, path: str) -> dict[str, list[int]]:
    """The addresses, within their pages, of the functions that backtraces of a handshake show."""
    if not wheel.has(path):
        return {}
    with wheel.open(path) as library:
        _, symbols, strings = ElfFile(library, is_stream=True).raw_tables()
    found = defaultdict(set)
    for start, info, section, address in struct.iter_unpack("<IBxHQ8x", symbols):
        mangled = strings[start : strings.index(0, start)].decode()
        is_function = section and info & 0xF == 2
        if is_function and mangled.startswith(
            ("_ZN3c10", "_ZN4c10d", "_ZNK4c10d", "_ZN8c10d_npu", "_ZNK8c10d_npu")
        ):
            symbol = qualified_name(mangled)
            if SYMBOLS.match(symbol):
                found[symbol].add(address % 4096)
    return {symbol: sorted(offsets) for symbol, offsets in found.items()}
