"""Images as files, in real Apptainer. Their `torch` can do nothing, so each stack is recorded as `fail`."""

import hashlib
import json
import os
import shutil

import pytest

from local_index import LocalIndex
from small_runs import Project, statuses
from stackshake.errors import RunnerError
from stackshake.runtimes.docker.attached import archive_of
from stackshake.runtimes.squashfs import compression_of, write_squashfs
from stand_ins import write

OUTSIDE = os.path.expanduser("~/.apptainer")  # Apptainer makes it, in a home that no container may see
SEEN = """
import os, sys
RANKS = 1

def run(rank):
    names = ("APPTAINER_NAME", "OF_THE_USER", "OF_THE_STACK", "PATH")
    variables = {{name: os.environ.get(name) for name in names}}
    return {{"python": sys.executable, "sees": os.path.exists({outside!r}), **variables}}
"""


def seen(cell):
    return next(probe["data"] for probe in cell["probes"] if probe["name"] == "seen")


def test_auto_takes_apptainer_for_a_sif_file_and_reuses_its_result_until_it_changes(sif, cli, tmp_path):
    copy = tmp_path / "project/images/train.sif"
    write(copy, "").write_bytes(sif.read_bytes())
    write(tmp_path / "project/seen.py", SEEN.format(outside=OUTSIDE))
    stacks = "[{name: a, image: images/train.sif, env: {OF_THE_STACK: b}}, {name: gone, image: gone.sif},"
    stacks += " {name: damaged, image: damaged.sif}]"
    write(tmp_path / "project/damaged.sif", "no image")
    write(tmp_path / "project/matrix.yaml", f"stacks: {stacks}\npairs: none\nprobes: [seen.py]")

    def run():
        env = {
            "STACKSHAKE_CACHE": str(tmp_path / "cache"),
            "OF_THE_USER": "1",
            "APPTAINERENV_OF_THE_USER": "1",
        }
        done = cli("matrix", "-f", "project/matrix.yaml", "--json", env=env)
        assert "runtime: apptainer, because images/train.sif is an image's file" in done.stderr
        return json.loads(done.stdout)["cells"]

    cell, gone, damaged = run()
    assert (cell["versions"]["torch"], cell["sides"]["stack"]["runtime"]) == ("2.6.0+cu124", "apptainer")
    assert cell["sides"]["stack"]["image"] == f"sha256:{hashlib.sha256(copy.read_bytes()).hexdigest()}"
    inside = seen(cell)
    assert (inside["python"], inside["APPTAINER_NAME"]) == ("/opt/env/bin/python", "train.sif")
    assert (inside["sees"], inside["OF_THE_USER"], inside["OF_THE_STACK"]) == (False, None, "b")
    assert (gone["verdict"], gone["detail"]) == ("untested", f"there is no file {tmp_path}/project/gone.sif")
    assert (damaged["verdict"], "image format not recognized" in damaged["detail"]) == ("error", True)
    assert run()[0]["cached"]
    with copy.open("ab") as file:
        file.write(bytes(4096))
    assert not run()[0]["cached"]
    copy.unlink()


@pytest.mark.docker
def test_an_engine_builds_a_locked_stack_and_apptainer_runs_its_file(sif, engine, tmp_path):
    with LocalIndex() as index:
        project = Project(tmp_path, index, engine)
        project.runtime = "apptainer"
        project.add_torch("2.8.0")
        write(tmp_path / "seen.py", SEEN.format(outside=OUTSIDE))
        project.write("[{name: a, torch: 2.8.0}]", more="probes: [seen.py]")
        cell = project.run("--set", "compression=lz4").cells["a"]
    image = engine.client.images.get(cell["sides"]["stack"]["image"])
    (file,) = (tmp_path / "cache/images").iterdir()
    file.unlink()
    engine.client.images.remove(image.id)
    assert (statuses(cell)["imports"], seen(cell)["APPTAINER_NAME"]) == ("pass", file.name)
    assert f"PATH={seen(cell)['PATH']}" in image.attrs["Config"]["Env"]
    assert not os.listdir(tmp_path / "cache/scratch")


def test_a_file_that_mksquashfs_damages_is_the_runners_fault(sif, tmp_path, monkeypatch):
    tar, compression = [archive_of({"library.so": str(list(range(99999)))})], compression_of({})
    write_squashfs(tar, tmp_path / "whole", compression)
    damage = 'dd if=/dev/zero of="$2" bs=1k seek=4 count=1 conv=notrunc status=none'
    write(tmp_path / "bin/mksquashfs", f'#!/bin/sh\n{shutil.which("mksquashfs")} "$@" && {damage}').chmod(
        0o755
    )
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    with pytest.raises(RunnerError, match=r"wrote a file that cannot be read.*library\.so"):
        write_squashfs(tar, tmp_path / "damaged", compression)
