"""The layout: one home for each vendor, and a reuse key that covers what decides results."""

import ast
import os
import shutil
import subprocess
import sys

import pytest

from stackshake.accelerators import ACCELERATORS
from stackshake.util.resources import PROBES, ROOT

PACKAGE = ROOT / "src/stackshake"
# The readers meet these words as the names of images and packages in other people's files.
READERS = (PACKAGE / "reports", PACKAGE / "inputs")
HOMES = (PACKAGE / "accelerators", PROBES / "inside/devices", PACKAGE / "locking", *READERS)
VENDOR_WORDS = {
    word for each in ACCELERATORS.values() for word in (each.name, each.library, each.torch_backend)
}


def vendor_comparisons(source):
    tests = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Compare | ast.MatchValue))
    operands = (
        part
        for node in tests
        for child in ast.iter_child_nodes(node)
        for part in getattr(child, "elts", [child])
    )
    return [part.lineno for part in operands if isinstance(part, ast.Constant) and part.value in VENDOR_WORDS]


def test_no_vendor_is_compared_by_name_outside_its_home():
    assert vendor_comparisons("a == 'cuda'\nb in ('gloo', 'hccl')\nc == 'gloo'") == [1, 2]
    files = (path for top in (PACKAGE, PROBES) for path in top.rglob("*.py"))
    found = {
        str(path.relative_to(ROOT)): lines
        for path in files
        if not any(map(path.is_relative_to, HOMES)) and (lines := vendor_comparisons(path.read_text()))
    }
    assert found == {}


@pytest.fixture(scope="module")
def fingerprint_after(tmp_path_factory):
    """The hash in the reuse key, in a copy of the project in which one file has gained a line."""
    copy = tmp_path_factory.mktemp("project")
    for part in ("src", "probes"):
        shutil.copytree(ROOT / part, copy / part)
    code = "from stackshake.probing.values import ProbeOptions; print(ProbeOptions().fingerprint())"
    env = {**os.environ, "PYTHONPATH": str(copy / "src")}

    def after(changed):
        with (copy / changed).open("a") as file:
            file.write("# changed\n")
        return subprocess.check_output([sys.executable, "-c", code], env=env)

    return after


def test_the_reuse_key_covers_what_decides_a_result(fingerprint_after):
    deciding = [
        "probes/inside/devices/cuda.py",
        "src/stackshake/accelerators/ascend.py",
        "src/stackshake/catalogue/failures.yaml",
        "src/stackshake/frameworks/trl.py",
        "src/stackshake/runtimes/docker/container.py",
    ]
    hashes = [fingerprint_after(path) for path in ("src/stackshake/site/page.py", *deciding)]
    assert len(set(hashes)) == len(hashes)
    assert fingerprint_after("src/stackshake/site/page.py") == hashes[-1]
