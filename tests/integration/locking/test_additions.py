"""Frameworks that are added to a stack: their pins, their dates and their layers."""

import pytest

from local_index import archive_of, make_source, source_tree
from stackshake.dockerfiles.layers import layers_of
from stackshake.dockerfiles.render import render
from stackshake.errors import Untestable
from stackshake.locking.sources import check_needs_no_toolkit
from stackshake.matrix.load import load_matrix


@pytest.fixture(autouse=True)
def releases(index):
    index.add("nvidia-nccl-cu12", "2.21.5")
    index.add("torch", "2.6.0", ["nvidia-nccl-cu12", "fsspec"], uploaded="2025-01-29")
    index.add("torch", "2.8.0", ["nvidia-nccl-cu12", "fsspec"], uploaded="2025-08-06")
    index.add("vllm", "0.8.5", ["torch==2.6.0", "transformers", "numpy"], uploaded="2025-05-02")
    for name, version, needs, day in (
        ("fsspec", "2025.3.0", [], "2025-03-07"),
        ("fsspec", "2025.3.2", [], "2025-03-31"),
        ("numpy", "2.2.5", [], "2025-04-19"),
        ("numpy", "2.3.0", [], "2025-06-07"),
        ("requests", "2.32.3", [], "2024-05-29"),
        ("transformers", "4.51.3", ["requests"], "2025-04-14"),
        ("transformers", "5.0.0", [], "2026-01-26"),
        ("datasets", "2.14.4", ["fsspec"], "2023-08-08"),
        ("datasets", "3.5.1", ["fsspec<=2025.3.0"], "2025-04-28"),
        ("rewards", "1.0", [], "2026-01-10"),
        ("trl", "0.18.2", ["torch", "datasets", "transformers"], "2025-06-15"),
        ("trl", "0.29.0", ["torch", "datasets", "transformers>=5", "rewards"], "2026-02-25"),
    ):
        index.add(name, version, needs, uploaded=day)
    for tool in ("setuptools", "wheel", "packaging"):
        index.add(tool, "1.0")


def layers(done, name):
    stack = next(stack for stack in load_matrix().stacks if stack.id == name)
    return layers_of(stack, done.locks[name])


def names(layer):
    return [pin.name for pin in layer.pins]


def test_a_framework_adds_layers_over_those_of_the_bare_stack(run):
    done = run("{name: added, vllm: 0.8.5, trl: 0.18.2}, {name: bare, vllm: 0.8.5}")
    *shared, dependencies, framework = layers(done, "added")
    assert shared == layers(done, "bare")
    assert (names(dependencies), names(framework)) == (["datasets", "fsspec"], ["trl"])
    moved = {"trl": "0.18.2", "datasets": "3.5.1", "fsspec": "2025.3.0"}
    assert done.locks["added"].packages == done.locks["bare"].packages | moved


def test_a_much_newer_framework_gets_dependencies_of_its_own_time(run):
    done = run("{name: added, vllm: 0.8.5, trl: latest}, {name: bare, vllm: 0.8.5}")
    *shared, dependencies, _ = layers(done, "added")
    assert shared == layers(done, "bare")
    assert names(dependencies) == ["datasets", "fsspec", "rewards", "transformers"]
    assert dependencies.removed == ("requests",)
    dockerfile = render(load_matrix().stacks[0], done.locks["added"])["Dockerfile"]
    assert dockerfile.index("requests==") < dockerfile.index("uninstall") < dockerfile.index("rewards==")


def test_the_stored_lock_of_the_bare_stack_is_kept_to(run, index):
    index.dates = False
    bare = run("{name: a, vllm: 0.8.5}").lock
    index.add("numpy", "2.4.0")
    for version in ("0.18.2", "0.29.0"):
        lock = run(f"{{name: a, vllm: 0.8.5, trl: {version}}}").lock
        assert (lock.bare.pins, lock.packages["numpy"]) == (bare.pins, "2.3.0")
    assert run("{name: a, vllm: 0.8.5, trl: 0.29.0}", "--upgrade").lock.packages["numpy"] == "2.4.0"


@pytest.mark.parametrize(
    ("axis", "package", "rest"),
    [
        ("trl: 0.18.2", "trl==0.18.2", "vllm: 0.8.5"),
        ("trl: 0.18", "trl==0.18.*", "vllm: 0.8.5, as_of: today"),
        ("trl: latest", "trl", "vllm: 0.8.5, force: true"),
        ("trl: 0.18.2", "trl==0.18.2", "python: 3.11"),
    ],
)
def test_an_axis_locks_as_the_package_does(run, axis, package, rest):
    locks = run(f"{{name: a, {rest}, {axis}}}, {{name: b, {rest}, packages: [{package}]}}").locks
    assert (locks["a"].pins, locks["a"].bare) == (locks["b"].pins, locks["b"].bare)


def test_a_framework_alone_decides_torch_and_the_date(run, index):
    lock = run("{name: a, trl: 0.18.2}").lock
    assert (lock.packages["torch"], lock.as_of[:10]) == ("2.6.0", "2025-06-17")
    index.add("sglang", "0.4.6", ["torch==2.6.0; extra == 'srt'", "numpy"], uploaded="2025-04-27")
    lock = run("{name: a, sglang: 0.4.6, trl: 0.18.2}").lock
    assert (lock.packages["numpy"], lock.as_of[:10]) == ("2.2.5", "2025-04-29")
    assert "sglang" in [pin.name for pin in lock.bare.pins]


def test_a_dependency_is_not_taken_years_back_to_avoid_a_source(run, index):
    index.add("verl", "0.6.1", ["hydra-core"])
    index.add("hydra-core", "0.11.3")
    index.add("hydra-core", "1.3.2", ["antlr"])
    index.add("builder", "1.0")
    index.add_file(make_source("antlr", "4.9.3", build_requires=["builder>=1"]))
    done = run("{name: a, vllm: 0.8.5, verl: 0.6.1}")
    assert (
        done.lock.packages.items() >= {"hydra-core": "1.3.2", "builder": "1.0", "setuptools": "1.0"}.items()
    )
    last = layers(done, "a")[-1]
    assert names(last) == ["antlr"] and "--no-build-isolation" in last.command
    only_wheels = run("{name: a, vllm: 0.8.5, verl: 0.6.1, wheels_only: true}").lock
    assert only_wheels.packages["hydra-core"] == "0.11.3"


def test_a_dependency_whose_source_does_not_build_falls_back_on_a_wheel(run, index):
    index.add("verl", "0.6.1", ["parser"])
    index.add("parser", "1.0")
    source = source_tree("parser", "2.0", first="1 / 0")
    del source["PKG-INFO"]
    index.add_file(archive_of("parser", "2.0", source))
    assert run("{vllm: 0.8.5, verl: 0.6.1}").lock.packages["parser"] == "1.0"


def test_a_source_that_needs_a_toolkit_is_pointed_out(run, index):
    index.add("einops", "0.8.1")
    index.add_file(make_source("flash-attn", "2.8.3", ["torch", "einops"], first="import torch"))
    done = run("{vllm: 0.8.5, flash_attn: latest}")
    assert done.lock.packages["einops"] == "0.8.1"
    assert "flash-attn 2.8.3 has no wheel, and building its source needs a CUDA toolkit" in done.output
    with pytest.raises(Untestable, match="prebuilt wheel"):
        check_needs_no_toolkit(done.lock, "install one")


def test_a_cap_on_a_shared_dependency_does_not_cost_a_years_old_release(run, index):
    index.add("datasets", "2.19.0", ["fsspec<=2024.3.1"], uploaded="2024-04-19")
    index.add("loaders", "1.0", ["datasets"], uploaded="2025-04-01")
    index.add("verl", "0.3.0", ["loaders"], uploaded="2025-04-02")
    packages = run("{name: a, vllm: 0.8.5, verl: 0.3.0}").lock.packages
    assert (packages["datasets"], packages["fsspec"]) == ("3.5.1", "2025.3.0")


def test_an_old_release_stays_where_the_newer_one_needs_another_old_one(run, index):
    index.add("requests", "2.0.0", uploaded="2013-09-24")
    index.add("client", "1.0", ["requests"], uploaded="2023-01-01")
    index.add("client", "2.0", ["requests<2.1"], uploaded="2024-01-01")
    index.add("loaders", "1.0", ["client"], uploaded="2025-04-01")
    index.add("verl", "0.3.0", ["loaders"], uploaded="2025-04-02")
    packages = run("{name: a, vllm: 0.8.5, verl: 0.3.0}").lock.packages
    assert (packages["client"], packages["requests"]) == ("1.0", "2.32.3")
