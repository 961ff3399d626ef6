"""A program that shuts itself in with Linux's Landlock, and then asks a source's build back end a question.

It is run by its path with the standard library alone, in the source's folder. Its argument is a folder with
question.json and the build tools. Only that folder and the system's programs and libraries stay in reach.
"""

import ctypes
import importlib
import json
import os
import site
import struct
import sys
from contextlib import suppress
from functools import reduce
from pathlib import Path

NO_LANDLOCK = 77  # the exit code
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # system calls, on every architecture
_NO_NEW_PRIVILEGES = 38
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_FOLDER = 1, 2, 4, 8
_TCP = _SIGNALS_AND_SOCKETS = 3
# Each release of Landlock knows more rights over files. The first that the kernel takes is used.
_RULESETS = (
    (17, _TCP, _SIGNALS_AND_SOCKETS),
    (16, _TCP, _SIGNALS_AND_SOCKETS),
    (15, _TCP, 0),
    (15, 0, 0),
    (14, 0, 0),
    (13, 0, 0),
)
_PROGRAM_FOLDERS = ("bin", "sbin", "lib", "lib64", "libexec", "include", "share")
_SYSTEM_FILES = (
    "/etc/ld.so.cache",
    "/etc/os-release",
    "/etc/localtime",
    "/etc/passwd",
    "/proc/cpuinfo",
    "/dev/urandom",
)


def _confine(folder: Path) -> bool:
    """False where the kernel cannot do it."""
    if sys.platform != "linux":
        return False
    libc = ctypes.CDLL(None)
    for rights, network, scopes in _RULESETS:
        everything = (1 << rights) - 1
        handled = struct.pack("QQQ", everything, network, scopes)
        ruleset = libc.syscall(_CREATE_RULESET, handled, ctypes.c_size_t(len(handled)), 0)
        if ruleset >= 0:
            break
    else:
        return False
    allowed = dict.fromkeys(_SYSTEM_FILES, _READ_FILE)
    for root in ("/", "/usr", "/usr/local", sys.base_prefix):
        for name in _PROGRAM_FOLDERS:
            allowed[os.path.join(root, name)] = _EXECUTE | _READ_FILE | _READ_FOLDER
    allowed |= {os.devnull: _READ_FILE | _WRITE_FILE, str(folder): everything}
    for path, access in allowed.items():
        with suppress(OSError):
            descriptor = os.open(path, os.O_PATH)
            libc.syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", access, descriptor), 0)
            os.close(descriptor)
    unused = ctypes.c_ulong(0)
    libc.prctl(_NO_NEW_PRIVILEGES, ctypes.c_ulong(1), unused, unused, unused)
    return bool(libc.syscall(_RESTRICT_SELF, ruleset, 0) == 0)


def _ask(folder: Path) -> None:
    question = json.loads((folder / "question.json").read_text())
    site.addsitedir(str(folder / "tools"))
    sys.path[:0] = map(os.path.abspath, question["backend_path"])
    module, _, attributes = question["backend"].partition(":")
    backend = reduce(getattr, filter(None, attributes.split(".")), importlib.import_module(module))
    if question["hook"] == "tools":
        tools: list[str] = getattr(backend, "get_requires_for_build_wheel", list)()
        (folder / "tools.json").write_text(json.dumps(tools))
    elif hasattr(backend, "prepare_metadata_for_build_wheel"):
        backend.prepare_metadata_for_build_wheel(str(folder / "out"))
    else:
        backend.build_wheel(str(folder / "out"))


if __name__ == "__main__":
    if not _confine(Path(sys.argv[1])):
        sys.exit(NO_LANDLOCK)
    _ask(Path(sys.argv[1]))
