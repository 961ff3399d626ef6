"""Only the values of variables that are known to be harmless leave the machine."""

import json
from pathlib import Path

import pytest

from made_up_results import probes, stack, write
from stackshake.catalogue.variables import shown_env
from stackshake.cli import run
from stackshake.dockerfiles.render import render
from stackshake.locking.lockfile import read_lock
from stackshake.matrix.model import Stack
from stackshake.pipeline.keys import stack_inputs
from stackshake.pipeline.local_state import local_state
from stackshake.results.model import CellSide

HARMLESS = {"NCCL_DEBUG": "INFO", "VLLM_USE_V1": "0", "LD_LIBRARY_PATH": "/opt/lib:/usr/lib"}
SECRET = {
    "STORAGE": "AccountName=a;Access=zq7xaaaa1",
    "OTEL_EXPORTER_OTLP_HEADERS": "x-team=zq7xbbbb2",
    "EXTRA_ARGS": '["-k", "zq7xcccc3"]',
    "NOTIFY": "/services/T0/B0/zq7xdddd4",
    "NCCL_ALGO": "https://me:zq7xeeee5@host",
    "VLLM_API_KEY": "1234",
}
LOCK = read_lock(Path(__file__).parents[1] / "compat/release-1/locks/cuda-py3.10-torch2.2.2.x86_64.txt")


def with_env(env, **fields):
    return Stack(id="a", accelerator="cuda", versions={"python": "3.10", "torch": "2.2.2"}, env=env, **fields)


def test_a_value_is_shown_only_in_a_known_variable_and_in_its_usual_form():
    assert shown_env(HARMLESS | SECRET | {"MINE": "1"}) == HARMLESS | dict.fromkeys([*SECRET, "MINE"], "***")


def test_an_image_holds_nothing_that_could_be_a_secret(tmp_path):
    template = tmp_path / "own.j2"
    template.write_text('{% extends "cuda.Dockerfile.j2" %}{% block extra %}# {{ stack.env }}{% endblock %}')
    text = "".join(render(with_env(HARMLESS | SECRET | {"MINE": "1"}, template=template), LOCK).values())
    assert "zq7x" not in text and '"1234"' not in text
    assert 'NCCL_DEBUG="INFO"' in text and 'MINE="1"' in text


def test_publishing_an_old_result_leaks_none_of_its_values(tmp_path):
    log = "sent zq7xaaaa1 and zq7xcccc3 to /services/T0/B0/zq7xdddd4"
    failed = probes({"gloo": "fail"}, log=log, data={"settings": {"NCCL_OWN": "zq7xffff6"}})
    side = CellSide(stack="a", entry={"env": HARMLESS | SECRET})
    write(tmp_path / "old.json", stack("a", "fail", probes=failed, sides={"stack": side}))
    assert run(["publish", str(tmp_path / "old.json"), "--out", str(tmp_path / "site")]) == 0
    assert [path for path in (tmp_path / "site").rglob("*.*") if "zq7x" in path.read_text()] == []
    (cell,) = json.loads((tmp_path / "site/compatibility.json").read_text())["cells"]
    assert cell["sides"]["stack"]["entry"]["env"].items() >= HARMLESS.items()


@pytest.mark.parametrize("lock", [LOCK, None])
def test_a_hidden_value_is_hashed_only_with_the_machines_own_key(tmp_path, monkeypatch, lock):
    one, other = with_env({"PIN": "1111"}), with_env({"PIN": "2222"})
    assert stack_inputs(one, lock) == stack_inputs(other, lock) != stack_inputs(with_env({}), lock)
    monkeypatch.setenv("STACKSHAKE_CACHE", str(tmp_path / "here"))
    here = local_state(one).env
    assert here == local_state(one).env != local_state(other).env
    monkeypatch.setenv("STACKSHAKE_CACHE", str(tmp_path / "there"))
    assert local_state(one).env != here
    assert local_state(with_env(HARMLESS)) is None
