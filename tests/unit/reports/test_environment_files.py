"""Environment files and other forms in which a report states its packages."""

import json

import pytest

from stackshake.reports.reading import read_text

PINS = {"torch": "2.8.0", "ray": "2.49.0"}
UV_LOCK = (
    '[[package]]\nname = "{}"\nversion = "{}"\nsource = {{ registry = "https://index.example/simple" }}\n'
)
FORMS = {
    "json": json.dumps([{"name": name, "version": version} for name, version in PINS.items()]),
    "dockerfile": "FROM base\nARG RAY=2.49.0\nRUN pip install ray==2.40.0\n# RUN pip install torch==2.1.0\n"
    'RUN pip install --no-cache-dir \\\n    "ray[default]==${RAY}" \\\n    torch==2.8.0 && rm -rf build',
    "pyproject": '[project]\ndependencies = [\n  "torch==2.8.0",  # vllm 0.9.2 was slow\n'
    '  "ray == 2.49.0",\n]',
    "conda": "dependencies:\n  - pytorch=2.8.0=pypi_0\n  - zlib=1.2.13=h5eee18b_1\n"
    "  - pip:\n    - ray==2.49.0",
    "uv.lock": "\n".join(UV_LOCK.format(*pin) for pin in PINS.items())
    + UV_LOCK.format("torch", "2.9.0")
    + "resolution-markers = [\n \"sys_platform == 'darwin'\",\n]",
    "markers": "ray==2.50.0 ; python_version == '3.12'\nray==2.49.0 ; python_version < '3.12'\n"
    "# vllm==0.9.2\ntorch==2.8.0 ; platform_machine == 'x86_64'\n"
    "torch==2.9.0 ; platform_machine == 'aarch64'",
    "diff": " - peft==0.1.0\n - ray==2.40.0\n + ray==2.49.0\n - torch==2.6.0\n + torch==2.8.0",
    "pip's log": "Successfully installed ray-2.49.0 torch-2.8.0",
    "pip show": "Name: ray\nVersion: 2.49.0\n---\nName: torch\nVersion: 2.8.0",
    "a tool's block": "- PyTorch version: 2.8.0\n- Ray version: 2.49.0\n- CMake version: 3.22.1",
    "prose": "With torch 2.8.0 and ray 2.49.0 it stops at epoch 1.5. It worked with ray 2.40.0.",
    "advice": "torch==2.8.0\nray==2.49.0\nImportError: no. Please run `pip install vllm==0.9.2 peft==0.1.0`",
    "options": "-r /etc/passwd\n-e .\n${HOME}==1.0\ntorch==2.8.0\nray==2.49.0\n--find-links /",
}


def stated(reading):
    return {key: version.value for key, version in reading.versions.items() if version.origin == "stated"}


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_environment_and_no_more(form, end):
    reading = read_text(FORMS[form].replace("\n", end))
    assert stated(reading) == {"torch": "2.8.0"}
    assert reading.packages | stated(reading) == PINS


def test_what_is_not_taken_is_named():
    assert list(read_text(FORMS["conda"]).unused_packages) == ["zlib==1.2.13"]
    assert list(read_text(FORMS["markers"]).unused_packages) == ["ray==2.50.0", "torch==2.9.0"]
    assert list(read_text(FORMS["dockerfile"]).unused_packages) == ["ray==2.40.0"]
    reading = read_text("RUN pip install einops 'trl>=0.20' git+https://git.example/rl/kernels.git@main")
    assert (reading.loose_packages, reading.skipped_packages) == (("einops", "trl>=0.20"), ("kernels",))


def test_a_wheel_at_a_url_is_not_taken_for_the_indexs():
    reading = read_text("kernels @ https://files.example/kernels-1.4-py3-none-any.whl")
    assert (reading.packages, reading.skipped_packages) == ({}, ("kernels",))


def test_a_tools_unknown_rows_are_named_and_not_installed():
    reading = read_text("sglang: 0.5.5\nzmq: 26.2.1\nnumpy: 1.26.4\nmultipart: 0.0.20\n")
    assert reading.packages == {"numpy": "1.26.4", "pyzmq": "26.2.1"}
    assert list(reading.unused_packages) == ["multipart==0.0.20"]


def test_markers_follow_the_reports_own_machine():
    reading = read_text("Python 3.12.3 on aarch64\n\n" + FORMS["markers"])
    assert reading.packages == {"ray": "2.50.0", "torch": "2.9.0"}


def test_a_heading_is_no_comment():
    assert stated(read_text("# vllm 0.11.0 hangs\n\nray==2.49.0\n\nIt stops at once.")) == {"vllm": "0.11.0"}


def test_hashes_do_not_make_a_lock_a_large_log():
    hashes = f" \\\n    --hash=sha256:{'0a' * 32}" * 40
    pins = {f"package{number}": "1.0" for number in range(400)}
    assert read_text("\n".join(f"{name}==1.0{hashes}" for name in pins)).packages == pins
