from pathlib import Path

import pytest

from stackshake.catalogue import release_index
from stackshake.reports.reading import read_report, read_text

SAMPLES = Path(__file__).with_name("samples")
FRAME = 'File "/x/torch/distributed/distributed_c10d.py", line {}, in {}\n'
GLOO_FRAMES = FRAME.format(3881, "new_group") + FRAME.format(1264, "_new_process_group_helper")
GLOO_FRAMES += FRAME.format(3944, "_new_group_with_tag")


def fitting(version):
    assert version.origin == "inferred"
    return {version.value, *version.candidates}


@pytest.mark.parametrize(
    ("text", "key", "releases"),
    [
        ("NCCL 2.27.3", "torch", {"2.8.0"}),
        ("NCCL 2.21.5", "torch", {"2.5.0", "2.5.1", "2.6.0"}),
        ("vllm 0.8.5.post1", "torch", {"2.6.0"}),
        ("vllm 0.8.5.post1", "nccl", {"2.21.5"}),
        ("vllm with torch 2.8.0", "vllm", {"0.10.2", "0.11.0"}),
        ("torch 2.8.0+cu126", "cuda", {"12.6"}),
        ("vllm-ascend 0.11.0", "torch", {"2.7.1"}),
        ("vllm-ascend 0.11.0", "vllm", {"0.11.0"}),
        ("vllm-ascend 0.11.0", "cann", {"8.3.RC2"}),
        ("torch_npu 2.5.1.post1", "torch", {"2.5.1"}),
        ("torch 2.5.1, CANN 8.2.RC1", "torch_npu", {"2.5.1.post1"}),
        ("INFO 08-11 10:45:24 [config.py:1604] Using max model len 1024", "vllm", {"0.10.0"}),
        (GLOO_FRAMES, "torch", {"2.1.0", "2.1.1", "2.1.2"}),
        ("INFO 05-02 09:12:44 [init.py:1384] Found nccl from library", "vllm", {"0.11.0"}),
    ],
)
def test_inferred(text, key, releases):
    assert fitting(read_text(text).versions[key]) == releases


def test_cpp_frames_name_the_release():
    torch = read_report(str(SAMPLES / "origin-watchdog.txt")).versions["torch"]
    assert fitting(torch) == {"2.2.0", "2.2.1", "2.2.2"} and "libtorch_cuda.so" in torch.evidence


def test_frames_of_no_release_infer_nothing():
    assert not read_text(FRAME.format(99999, "new_group") + FRAME.format(3, "barrier")).versions


def test_a_package_that_the_report_never_shows_is_not_inferred():
    assert "vllm" not in read_text("torch 2.8.0").versions


def test_ascend_takes_no_cuda_pins():
    assert {"nccl", "cuda"}.isdisjoint(read_text("vllm 0.11.0 on a 910B").versions)


def test_a_guess_never_replaces_what_is_stated_but_is_shown_beside_it():
    reading = read_text("torch 2.8.0\n" + GLOO_FRAMES)
    assert (reading.versions["torch"].value, reading.versions["torch"].origin) == ("2.8.0", "stated")
    assert [conflict.other for conflict in reading.conflicts] == ["2.1.2"]


def test_the_likeliest_release_was_out_when_the_log_was_written():
    assert read_text("2024-12-01 10:00:00 NCCL 2.21.5").versions["torch"].value == "2.5.1"


def test_every_torch_release_has_its_pins_and_symbols():
    indexed = {
        version
        for versions, _ in release_index.variants("torch", "symbols", "libc10.so")
        for version in versions
    }
    assert indexed == set(release_index.releases("torch"))
    assert all({"nccl", "cuda"} <= set(release.pins) for release in release_index.releases("torch").values())
