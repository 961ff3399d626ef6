import ast
import json
import subprocess
import sys

import pytest

from stackshake.catalogue.components import version_string
from stackshake.util.resources import PROBES
from stand_ins import small_stack, write


def test_the_version_string():
    versions = {
        "driver": "570.86.15",
        "torch": "2.8.0+cu128",
        "python": "3.11.9",
        "vllm": "0.11 x",
        "other": "1",
    }
    expected = "accelerator=cuda arch=x86_64 python=3.11.9 torch=2.8.0+cu128 vllm=0.11_x driver=570.86.15"
    assert version_string("cuda", "x86_64", versions) == expected


def test_doctor_prints_its_string_when_torch_does_not_import(cli, tmp_path):
    small_stack(
        tmp_path / "stack", files={"torch/__init__.py": "raise OSError('[bold]libcudnn.so.9 is gone')"}
    )
    env = {"PYTHONPATH": str(tmp_path / "stack")}
    done = cli("doctor", env=env)
    assert done.returncode == 1
    assert "[bold]libcudnn.so.9 is gone" in done.stdout
    line = done.stdout.splitlines()[-1]
    assert line.startswith("accelerator=cuda arch=")
    assert " torch=2.6.0+cu124 " in line
    assert json.loads(cli("doctor", "--json", env=env).stdout)["version_string"] == line


def test_doctor_reports_what_it_can_on_a_broken_machine(cli, tmp_path):
    write(tmp_path / "nvidia-smi", "#!/bin/sh\necho 'Driver/library version mismatch'; exit 18").chmod(0o755)
    done = cli("doctor", "--json", env={"PATH": str(tmp_path)})
    assert done.returncode == 3
    assert json.loads(done.stdout)["cells"][0]["verdict"] == "error"
    assert "accelerator=cuda" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("doctor --python /no/python", "no such program"),
        ("doctor --python /bin/true", "does not answer as a Python"),
        ("doctor --devices 1,1", "twice"),
        ("doctor --devices gpu0", "such as 4,5"),
        ("doctor --ranks 1", "from 2"),
        ("doctor --deadline nan", "seconds"),
        ("doctor --probe engin", "did you mean 'engine'"),
        ("doctor --probe absent.py", "absent.py"),
        ("drill gloo-conect", "did you mean 'gloo-connect'"),
        ("drill", "working torch"),
    ],
)
def test_bad_input(cli, arguments, said):
    done = cli(*arguments.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert said in done.stderr


@pytest.mark.parametrize(("command", "code"), [("doctor", 1), ("drill", 2)])
def test_nothing_is_imported_that_a_bare_checkout_lacks(command, code):
    absent = ["docker", "nox", "uv", "packaging", "filelock", "platformdirs", "requests", "rattler", "torch"]
    script = f"import sys; sys.modules.update(dict.fromkeys({absent})); import stackshake.cli as c; c.main()"
    done = subprocess.run([sys.executable, "-c", script, command], capture_output=True, text=True)
    assert done.returncode == code
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("path", sorted(PROBES.rglob("*.py")), ids=lambda path: path.name)
def test_probes_need_only_python_3_9_and_what_they_test(path):
    tree = ast.parse(path.read_text(), feature_version=(3, 9))
    names = [alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    under_test = {"torch", "vllm", "sglang", "transformers", "trl", "peft"}
    under_test |= {"datasets", "fastapi", "requests", "safetensors"}  # which those need
    assert {name.split(".")[0] for name in names} <= {*sys.stdlib_module_names, "inside", *under_test}


def test_bus_bandwidth_is_that_of_nccl_tests(monkeypatch):
    monkeypatch.syspath_prepend(PROBES)
    from inside.collectives import bus_bandwidth

    expected = {"all_reduce": 3, "all_gather": 1.5, "reduce_scatter": 1.5, "broadcast": 2, "send_recv": 2}
    assert {name: bus_bandwidth(name, 10**9, 0.5, 4) for name in expected} == expected


def test_doctor_in_a_python_without_torch_points_to_another(cli, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    done = cli("doctor", "--python", "bare")
    assert "has no torch; name the environment to probe with --python" in done.stdout
    assert "Traceback" not in done.stdout
