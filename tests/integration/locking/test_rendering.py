import json
import re
import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stackshake.dockerfiles.layers import layers_of
from stackshake.dockerfiles.render import render
from stackshake.errors import InputError
from stackshake.locking.lockfile import read_lock
from stackshake.locking.store import ARCHES, LockStore
from stackshake.matrix.load import load_matrix
from stackshake.util import resources

DEFAULT = load_matrix(resources.MATRIX)
STORE = LockStore(DEFAULT.folder)
WANTED = [
    (stack, arch)
    for stack in DEFAULT.stacks
    for arch in (ARCHES if stack.accelerator == "ascend" else ARCHES[:1])
]


def instructions(dockerfile):
    return [line for line in dockerfile.replace("\\\n", "").splitlines() if line and not line.startswith("#")]


@pytest.fixture
def rendered(run, index):
    index.add("torch", "2.8.0")

    def rendered(**settings):
        stack = json.dumps({"name": "a", "torch": "2.8.0", **settings}, ensure_ascii=True)
        done = run(stack, "--out", "out", command="render")
        return done, Path("out/a/Dockerfile").read_text() if done.code == 0 else None

    return rendered


def test_the_committed_locks_are_those_of_the_default_matrix():
    assert [(stack.id, arch) for stack, arch in WANTED if not STORE.find(stack, arch)] == []
    assert set((DEFAULT.folder / "locks").iterdir()) == {STORE.path(*wanted) for wanted in WANTED}


@pytest.mark.parametrize(("stack", "arch"), WANTED, ids=[f"{stack.id}.{arch}" for stack, arch in WANTED])
def test_a_folder_installs_each_pin_once(stack, arch):
    lock = STORE.find(stack, arch)
    files = render(stack, lock)
    assert files["lock.txt"] == STORE.path(stack, arch).read_text()
    installed = re.findall(r"[\w.+=-]+ --hash=sha256:\w+", files["Dockerfile"])
    assert sorted(installed) == sorted(pin.requirement for pin in lock.pins)


def test_no_step_is_longer_than_linux_lets_an_argument_be():
    stack, arch = WANTED[0]
    lock = STORE.find(stack, arch)
    pins = tuple(replace(lock.pins[0], name=f"a-package-with-a-long-name-{n}") for n in range(3000))
    steps = instructions(render(stack, replace(lock, pins=pins))["Dockerfile"])
    assert max(map(len, steps)) < 128 * 1024 and "".join(steps).count("--hash=") == 3000


def test_another_vllm_leaves_the_large_libraries_alone():
    stack = next(stack for stack in DEFAULT.stacks if "vllm0.11.0" in stack.id)
    lock = STORE.find(stack, "x86_64")
    moved = [replace(pin, version="99") if pin.name in ("vllm", "ray") else pin for pin in lock.pins]
    before, after = layers_of(stack, lock), layers_of(stack, replace(lock, pins=tuple(moved)))
    assert [old.name for old, new in zip(before, after, strict=True) if old != new] == ["stack"]
    assert {"xformers", "scipy", "cupy-cuda12x"} < {pin.name for pin in before[2].pins}


def test_another_nccl_changes_the_last_layer_alone():
    plain, swapped = (
        layers_of(stack, STORE.find(stack, "x86_64")) for stack in DEFAULT.stacks if "vllm0.8.5" in stack.id
    )
    assert [layer.name for layer in plain] == ["nvidia", "torch", "libraries", "stack", "overrides"]
    assert plain[:-1] == swapped[:-1] and plain[-1] != swapped[-1]


@pytest.mark.parametrize(
    "place", ["name", "torch", "python", "nccl", "cann", "base", "as_of", "packages", "env"]
)
@pytest.mark.parametrize(
    "text",
    [
        "2.8.0\nRUN id",
        "a\rRUN id",
        "../up",
        "/abs",
        "--pre",
        "a --pre",
        "a; id",
        "$(id)",
        "a @ file:///a",
        "a'b",
    ],
)
def test_text_that_would_be_more_than_a_value_is_refused(rendered, index, place, text):
    value = {"packages": [text], "env": {text: "1"}}.get(place, text)
    done, _ = rendered(**{place: value})
    assert done.code == 2 and "line 1" in done.output
    assert index.requests == [] and not Path("out").exists()


@pytest.mark.parametrize("value", ["a\nRUN id", "a\u2028RUN id", "a\x00"])
def test_an_env_value_is_one_line(rendered, value):
    assert rendered(env={"A": value})[0].code == 2


def test_env_values_stay_text(rendered):
    env = {"LD_LIBRARY_PATH": "$HOME ${PATH}", "PYTHONPATH": "{{ 7 }}", "NCCL_IB_HCA": "^=mlx5", "EMPTY": ""}
    *rest, last = instructions(rendered(env=env)[1])
    assert rest == instructions(rendered()[1])
    assert not re.search(r"(?<!\\)\$", last)
    assert shlex.split(last.replace("\\$", "$")) == [
        "ENV",
        *(f"{name}={value}" for name, value in env.items()),
    ]


def test_any_other_env_value_stays_out_of_the_dockerfile(rendered):
    values = ["ends in \\", '" B="c', "<<EOF", "# no", "'", "页"]
    env = {f"V{number}": value for number, value in enumerate(values)} | {"PATH": values[0]}
    assert instructions(rendered(env=env)[1]) == instructions(rendered()[1])


def test_a_secret_in_env_is_named_and_not_stored(rendered):
    done, dockerfile = rendered(env={"HF_TOKEN": "hunter22", "MIRROR": "http://me:hunter22@mirror.example"})
    assert "HF_TOKEN, MIRROR" in dockerfile
    assert "hunter22" not in done.output + "".join(path.read_text() for path in Path("out/a").iterdir())


def test_the_path_of_a_bases_python_is_one_word():
    stack, arch = WANTED[0]
    with pytest.raises(InputError, match="cannot stand in a Dockerfile"):
        render(stack, STORE.find(stack, arch), python="/bin/python; id")


def test_an_image_has_no_folder(run):
    done = run("{name: a, image: example/train}", "--out", "out", command="render")
    assert done.code == 0 and "no build folder" in done.output


@pytest.mark.parametrize("name", ["own.j2", "cuda.Dockerfile.j2"])
def test_a_users_template_extends_ours(rendered, name):
    plain = instructions(rendered()[1])
    Path(name).write_text(
        '{% extends "cuda.Dockerfile.j2" %}'
        "{% block extra %}\nRUN echo {{ lock.packages.torch }}\n{% endblock %}"
    )
    assert instructions(rendered(template=name)[1]) == [*plain, "RUN echo 2.8.0"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n{% block %}", "own.j2, line 2"),
        ("\n{{ missing }}", "own.j2, line 2: 'missing' is undefined"),
        ("\n{{ 1 // 0 }}", "own.j2, line 2"),
        ('{% extends "rocm.j2" %}', "extend one of cuda.Dockerfile.j2"),
        ('{% include "own.j2" %}', "recursion"),
        ("{{ stack.__class__.__mro__ }}", "unsafe"),
    ],
)
def test_a_broken_template_is_bad_input(rendered, text, cause):
    Path("own.j2").write_text(text)
    done, _ = rendered(template="own.j2")
    assert done.code == 2 and cause in done.output


LOCK = STORE.path(*WANTED[0]).read_text()


def test_a_lock_survives_a_checkout_on_windows(tmp_path):
    (tmp_path / "lock").write_bytes(LOCK.replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_lock(tmp_path / "lock").text() == LOCK


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "line 1: not a stackshake lock"),
        (LOCK.replace("format 1", "format 2"), "upgrade stackshake"),
        (LOCK[: LOCK.rindex("\n", 0, -1)], "not the number in its header"),
        (LOCK + "--pre\n", "not a pinned package"),
        (LOCK + "<<<<<<< HEAD\n", "not a pinned package"),
        (LOCK.replace("  # torch-", "  # ../torch-"), "not a pinned package"),
        (LOCK.replace("# python: 3.11", "# python: 3.11 AS other"), "line 3: a bad value for python"),
        (LOCK.replace("# arch: x86_64\n", ""), "arch is missing"),
    ],
    ids=["empty", "newer", "cut", "option", "merge", "path", "fact", "no fact"],
)
def test_a_damaged_lock_is_refused(tmp_path, text, cause):
    (tmp_path / "lock").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_lock(tmp_path / "lock")


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(
    st.integers(0, len(LOCK)), st.integers(0, 30), st.binary(max_size=4) | st.text(max_size=4).map(str.encode)
)
def test_any_lock_is_read_or_refused_by_name(tmp_path_factory, start, length, new):
    path = tmp_path_factory.getbasetemp() / "mangled.txt"
    path.write_bytes(LOCK.encode()[:start] + new + LOCK.encode()[start + length :])
    try:
        lock = read_lock(path)
    except InputError as refusal:
        assert "mangled.txt" in str(refusal)
    else:
        assert render(WANTED[0][0], lock)["Dockerfile"].count("--hash=") == LOCK.count("--hash=")


@pytest.mark.parametrize("listed", [True, False], ids=["now", "by an earlier release"])
def test_render_replaces_only_what_it_wrote(rendered, index, listed):
    index.add("torch", "2.7.1")
    path = Path("out/a/Dockerfile")
    path.parent.mkdir(parents=True)
    path.write_text("FROM mine\n")
    done, _ = rendered()
    assert done.code == 2 and "out/a/Dockerfile was not written by stackshake" in done.output
    assert list(path.parent.iterdir()) == [path] and path.read_text() == "FROM mine\n"

    path.unlink()
    for torch in ("2.8.0", "2.7.1"):
        assert f"torch=={torch}" in rendered(torch=torch)[1]
        if not listed:
            Path("out/a/.stackshake-rendered").unlink()
    path.write_text(edited := path.read_text() + "RUN mine\n")
    assert rendered()[0].code == 2 and path.read_text() == edited
