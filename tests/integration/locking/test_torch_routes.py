"""A build of torch is reached through a mirror or through uv's --torch-backend. A lock holds on both."""

import json
import os
import subprocess
import sys
import venv
from dataclasses import replace

import pytest

from local_index import LocalIndex
from stackshake import cli
from stackshake.dockerfiles.layers import layers_of
from stackshake.dockerfiles.render import render
from stackshake.locking import uv_command
from stackshake.locking.indexes import user_indexes
from stackshake.locking.lockfile import read_lock
from stackshake.locking.wheel_cache import WheelCache
from stackshake.matrix.load import load_matrix
from stackshake.util.progress import Progress

STACK = "{name: a, vllm: 0.11.0, cuda: 12.6}"
ROUTES = ("mirror", "backend")
# uv, with PyTorch's index on loopback. As uv does, it prefers that index for all that it has.
UV = """#!/bin/sh
for word; do
    shift
    case $last$word in
    --torch-backend) set -- "$@" --index; last=$word ;;
    --torch-backend*) set -- "$@" "{root}/torch/$word"; last= ;;
    *) set -- "$@" "$word" ;;
    esac
done
exec {uv} "$@"
"""


@pytest.fixture
def files(index, monkeypatch, tmp_path):
    """The files that a lock must hold. Each index also has a rival of the same name."""
    with LocalIndex(hashes=False) as pytorch:
        pytorch.relays = True
        uv = tmp_path / "uv"
        uv.write_text(UV.format(root=pytorch.root(), uv=uv_command.uv_program()))
        uv.chmod(0o755)
        monkeypatch.setattr(uv_command, "uv_program", lambda: str(uv))
        monkeypatch.setenv("MIRROR", f"{pytorch.root()}/torch")
        index.add("torch", "2.8.0", ["triton==3.4.0"])
        index.add("torchaudio", "2.8.0")
        pytorch.add("xformers", "0.0.32+cu126")
        yield (
            {
                "vllm": index.add(
                    "vllm", "0.11.0", ["torch==2.8.0", "torchaudio==2.8.0", "xformers==0.0.32"]
                ),
                "triton": index.add("triton", "3.4.0"),
                "xformers": index.add("xformers", "0.0.32"),
                "torch": pytorch.add("torch", "2.8.0+cu126", ["triton==3.4.0"]),
                "torchaudio": pytorch.add("torchaudio", "2.8.0", files={"torchaudio/own.py": ""}),
            },
            pytorch.add("triton", "3.4.0", files={"triton/own.py": ""}),
        )


@pytest.fixture
def take(files, monkeypatch, tmp_path):
    """Take a route, with an empty cache."""

    def take(route):
        monkeypatch.setenv("STACKSHAKE_TORCH_INDEX", os.environ["MIRROR"] if route == "mirror" else "")
        monkeypatch.setenv("STACKSHAKE_CACHE", str(tmp_path / f"cache-{route}"))

    return take


def downloaded(lock, folder):
    WheelCache(user_indexes(), Progress()).download("a", lock, lock.pins, folder)
    return {path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(("made", "used"), [ROUTES, ROUTES[::-1]])
def test_both_routes_lock_and_fetch_the_same_files(run, files, take, tmp_path, made, used):
    take(made)
    lock, wanted = run(STACK).lock, files[0]
    assert {pin.name: pin.sha256 for pin in lock.pins} == {name: each.sha256 for name, each in wanted.items()}
    assert lock.from_torch_index == ("torch", "torchaudio")
    take(used)
    assert downloaded(lock, tmp_path / "files") == {each.data for each in wanted.values()}


@pytest.mark.parametrize("route", ROUTES)
def test_a_lock_that_does_not_tell_its_origins_is_fetched_by_hash(run, files, take, tmp_path, route):
    take(route)
    usual, (wanted, rival) = replace(run(STACK).lock, from_torch_index=()), files
    pins = [replace(pin, sha256=rival.sha256, size=0) if pin.name == "triton" else pin for pin in usual.pins]
    for lock, triton in ((usual, wanted["triton"]), (replace(usual, pins=tuple(pins)), rival)):
        (path := tmp_path / "locks/a.x86_64.txt").write_text(lock.text())
        assert "from_torch_index" not in path.read_text()
        assert run(STACK).lock.hash == read_lock(path).hash == lock.hash
        assert triton.data in downloaded(lock, tmp_path / triton.sha256)


@pytest.mark.parametrize("route", ROUTES)
def test_a_build_folder_installs_on_its_own(run, take, tmp_path, route):
    take("mirror")
    lock = run(STACK.replace("}", ", python: {}.{}}}".format(*sys.version_info))).lock
    (stack,) = load_matrix(tmp_path / "matrix.yaml").stacks
    venv.create(tmp_path / "image", symlinks=True)
    script = render(stack, lock, python=f"{tmp_path}/image/bin/python")["install-pinned"]
    arguments = {"TORCH_BUILD": "cu126", "TORCH_INDEX": os.environ["MIRROR"] * (route == "mirror")}
    for layer in layers_of(stack, lock):
        command = ["sh", "-c", script.replace("/opt/uv/bin/uv", uv_command.uv_program()), "install-pinned"]
        subprocess.run(
            [*command, *(pin.requirement for pin in layer.pins)], env=os.environ | arguments, check=True
        )
    assert [path.parent.name for path in tmp_path.glob("image/lib/*/*/*/own.py")] == ["torchaudio"]
    assert len(list(tmp_path.glob("image/lib/*/*/*.dist-info"))) == len(lock.pins)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("build", "torch"), [("cu126", "2.8.0+cu126"), ("cu129", "2.8.0")])
def test_repro_takes_a_dockerfiles_build_or_says_that_it_cannot(take, capsys, route, build, torch):
    take(route)
    report = f"FROM ubuntu\nRUN pip install torch==2.8.0 --index-url https://torch.example/whl/{build}\n"
    assert cli.run(["repro", report, "--dry-run", "--runtime=venv", "--out=out", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["cells"][0]["sides"]["stack"]["packages"]["torch"] == torch
    assert (f"torch 2.8.0+{build} cannot be had" in " ".join(result["notes"])) == ("+" not in torch)
