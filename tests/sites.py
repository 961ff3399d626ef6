"""What the tests of every runtime share."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest

from stackshake.matrix.model import Stack
from stackshake.runtimes.base import InstallPlan
from stackshake.runtimes.sandbox import Environment
from stand_ins import small_stack, write


@dataclass(frozen=True)
class Site:
    """A runtime in the contract's tests. Its stack needs only a Python, and has `STACK_ENV`."""

    environment: Environment
    leftovers: Callable[[], list]  # the containers, jobs, pods or folders that its sandboxes still have


STACK_ENV = {"GREETING": "a 'quoted' $word, \"and\" more\nin two lines"}


def bare_plan(python, **keys):
    stack = Stack(id="bare", accelerator="cuda", versions={}, **{"env": STACK_ENV, **keys})
    return InstallPlan(stack=stack, name=keys.get("image", "bare"), python=python)


def lacking(reason):
    """Under .ci/run nothing may be missing."""
    if os.environ.get("STACKSHAKE_TEST_DOCKER") == "required":
        pytest.fail(reason)
    pytest.skip(reason)


def tiny_root(root):
    """The files of an image: this Python, off the PATH, and a `torch` that can do nothing."""
    python = os.path.realpath(sys.executable)
    library = Path(sysconfig.get_path("stdlib"))
    unused = shutil.ignore_patterns(
        "site-packages",
        "test",
        "idlelib",
        "config-*",
        "*.opt-?.pyc",
        "*tk*",
        "_test*",
        "ensurepip",
        "lib2to3",
    )
    inside = shutil.copytree(library, root / "opt/env/lib" / library.name, ignore=unused)
    programs = {"opt/env/bin/python": python, "bin/sh": "/bin/sh", "bin/find": shutil.which("find")}
    linked = subprocess.run(
        ["ldd", *programs.values(), *inside.rglob("*.so")], capture_output=True, text=True
    )
    programs |= {path[1:]: path for path in re.findall(r"\s(/\S+) \(0x", linked.stdout)}
    for name, source in programs.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / name)
    # Debian's Python looks for packages in a folder of another name.
    for packages in ("site-packages", "dist-packages"):
        small_stack(inside / packages)
    for name in ("passwd", "group", "hosts", "resolv.conf"):
        write(root / "etc" / name, "")
    return root
