import subprocess
import sys

import pytest

from stackshake.catalogue.components import version_string
from stackshake.reports.reading import read_text
from stackshake.repro.stack_requests import requests_from_report


def stated(versions):
    return " ".join(f"{key}={v.value}" for key, v in versions.items() if v.origin == "stated")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("vllm 0.11.0, torch2.8+cu128", "torch=2.8+cu128 vllm=0.11.0"),
        ("vllm0.8.5+torch2.6", "torch=2.6 vllm=0.8.5"),
        ("torch版本是2.7.0，python3.10，驱动535.104.05", "python=3.10 torch=2.7.0 driver=535.104.05"),
        ("ＰｙＴｏｒｃｈ：２．５．１", "torch=2.5.1"),
        ('{"torch": "2.6.0", "vllm": "0.8.5"}', "torch=2.6.0 vllm=0.8.5"),
        ("| torch | cuda |\n|---|---|\n| 2.6.0 | 12.4 |", "torch=2.6.0 cuda=12.4"),
        (">>> torch.__version__\n'2.4.0'\n>>> torch.version.cuda\n'12.1'", "torch=2.4.0 cuda=12.1"),
        (">>> torch.cuda.nccl.version()\n(2, 20, 5)", "nccl=2.20.5"),
        ("Initializing a V1 LLM engine (v0.10.0) with config", "vllm=0.10.0"),
        ("pytorch/pytorch:2.5.1-cuda12.4-cudnn9-devel", "torch=2.5.1 cuda=12.4"),
        ("ascend/cann:8.2.rc1-910b-ubuntu22.04-py3.11", "python=3.11 cann=8.2.rc1"),
        ("x/y:ubuntu22.04-py311-torch2.6.0-swift3.5.3", "python=3.11 torch=2.6.0 ms_swift=3.5.3"),
        ("vllm-0.6.3+cu118-cp310-cp310-manylinux1_x86_64.whl", "python=3.10 vllm=0.6.3+cu118"),
        ("package_name=Ascend-cann-toolkit\nversion=8.3.RC2\ninnerversion=V100R001", "cann=8.3.RC2"),
        ("Version=25.2.0\nascendhal_version=7.35.23", "driver=25.2.0"),
        ("Successfully installed numpy-1.26.4 torch-2.4.0", "torch=2.4.0"),
        ("vllm 0.11.0 requires torch==2.8.0, but you have torch 2.7.1", "torch=2.7.1 vllm=0.11.0"),
        ("nvidia-smi shows CUDA 12.4, driver 550.54.15", "driver=550.54.15"),
        ("I tried vllm 0.8.4 too, same error. We run vllm 0.8.5.", "vllm=0.8.5"),
        ("torch version .................... 2.4.0", "torch=2.4.0"),
        ("Driver Version      : 535.104.05\nCUDA Version        : 12.2", "driver=535.104.05"),
        ("[Bug] vllm 0.6.2\nIs debug build: False\nvLLM Version: 0.6.3@abc", "vllm=0.6.3"),
        ("SGLang 0.5.5, flash-attn==2.8.3, veRL v0.6.1", "verl=0.6.1 sglang=0.5.5 flash_attn=2.8.3"),
        ("DeepSpeed info: version=0.16.9, git-hash=unknown", "deepspeed=0.16.9"),
        ("---Python Info---\nVersion : 3.12.3\n---verl Info---\nVersion : 0.6.1", "python=3.12.3 verl=0.6.1"),
        (" - torch==2.6.0\n + torch==2.8.0", "torch=2.8.0"),
        ("- torch==2.6.0\n- vllm==0.8.5", "torch=2.6.0 vllm=0.8.5"),
        ("torch 2.1.٣", ""),
        ("torch>=2.4, vllm~=0.6.0, Python 3.10 or later", ""),
        ("sentence-transformers 3.0.1, cuda-python 12.6.0, vllm-nccl-cu12 2.18.1.0.4.0", ""),
        ("see https://docs.example.com/vllm/0.6.3/ and /opt/envs/torch2.1/bin", ""),
        ("<!-- for instance: torch 2.1.0 -->", ""),
    ],
)
def test_stated_versions(text, expected):
    assert stated(read_text(text).versions) == expected


@pytest.mark.parametrize(
    "text",
    [
        "vllm 0.6.3 hangs; it worked on 0.6.2",
        "It worked on vllm 0.6.2 but 0.6.3 hangs.",
        "After upgrading vLLM from 0.6.2 to 0.6.3 the sync hangs.",
        "vLLM 0.6.2 was fine, 0.6.3 is not.",
        "vllm 0.6.3 (worked on 0.6.2)",
        "vllm 0.6.3 doesn't work, vllm 0.6.2 does",
        "vllm==0.6.3. Downgrading to vllm 0.6.2 fixes it.",
        "vllm 从 0.6.2 升级到 0.6.3 之后卡住",
        "之前用 vllm 0.6.2 没问题，现在 vllm 0.6.3 报错",
        "回退到 vllm 0.6.2 就好了，出问题的是 0.6.3",
        "Working environment:\nvllm==0.6.2\n\nFailing environment:\nvllm==0.6.3",
        "| | works | fails |\n|--|--|--|\n| vllm | 0.6.2 | 0.6.3 |",
    ],
)
def test_the_version_that_worked_is_not_the_failing_one(text):
    reading = read_text(text)
    assert (stated(reading.versions), reading.worked) == ("vllm=0.6.3", {"vllm": "0.6.2"})


@pytest.mark.parametrize(
    "text",
    [
        "vllm 0.6.3 works on one GPU but hangs on two",
        "I'm working with vllm 0.6.3 and it is not working",
        "It runs fine for an hour on vllm 0.6.3 and then hangs",
        "vllm 0.6.3 hangs. Downgrading to 0.6.2 did not help.",
    ],
)
def test_a_version_that_works_only_in_part_is_the_failing_one(text):
    reading = read_text(text)
    assert (stated(reading.versions), reading.worked) == ("vllm=0.6.3", {})


def test_the_source_nearest_to_the_run_wins_and_the_conflict_is_shown():
    reading = read_text("NCCL 2.27.3\nnvidia-nccl-cu12==2.26.2\nvLLM is using nccl==2.21.5")
    assert reading.versions["nccl"].value == "2.21.5"
    assert [conflict.other for conflict in reading.conflicts] == ["2.26.2", "2.27.3"]


def test_a_version_that_only_worked_is_not_stated():
    reading = read_text("The server hangs. It worked on vllm 0.6.2.")
    assert (reading.versions, reading.worked) == ({}, {"vllm": "0.6.2"})


def test_more_detail_is_no_conflict():
    reading = read_text('Python 3.10.12\nFile "/usr/lib/python3.10/site-packages/a.py"')
    assert (reading.versions["python"].value, reading.conflicts) == ("3.10.12", ())


@pytest.mark.parametrize(
    ("accelerator", "arch", "versions"),
    [
        (
            "cuda",
            "x86_64",
            "python=3.11.9 torch=2.8.0+cu128 vllm=0.11.0 nccl=2.27.3 cuda=12.8 driver=570.86.15",
        ),
        ("cuda", "aarch64", "python=3.13.0rc1 torch=2.7.0a0+ecf3bae40a.nv25.02 vllm=0.1.dev1+g1 trl=1.0.0"),
        ("ascend", "aarch64", "driver=24.1.rc2 cann=8.3.RC2 torch_npu=2.7.1.post1 vllm_ascend=0.11.0rc1"),
    ],
)
def test_doctors_string_reads_back_exactly(accelerator, arch, versions):
    reading = read_text(version_string(accelerator, arch, dict(pair.split("=") for pair in versions.split())))
    assert (reading.accelerator, reading.arch, stated(reading.versions)) == (accelerator, arch, versions)


@pytest.mark.parametrize(
    "text",
    [
        "Server: vllm 0.8.5. Trainer: vllm 0.11.0. Both use Python 3.11.",
        "The server runs vllm 0.8.5 and the trainer has vllm 0.11.0, both on Python 3.11",
        "Python 3.11. vllm 0.11.0 on the trainer, vllm 0.8.5 on the server",
        "Python 3.11\n### Rollout server\n```\nvllm==0.8.5\n```\n### Training\n```\nvllm==0.11.0\n```",
        "Python 3.11。推理端：vllm 0.8.5；训练端：vllm 0.11.0",
        "Python 3.11\n| | server | trainer |\n|---|---|---|\n| vllm | 0.8.5 | 0.11.0 |",
        "server: accelerator=cuda python=3.11 vllm=0.8.5\ntrainer: accelerator=cuda python=3.11 vllm=0.11.0",
    ],
)
def test_two_sides(text):
    reading = read_text(text)
    assert stated(reading.roles["server"]) == "python=3.11 vllm=0.8.5"
    assert stated(reading.roles["trainer"]) == stated(reading.versions) == "python=3.11 vllm=0.11.0"
    assert reading.roles["server"]["torch"].value == "2.6.0"
    assert not reading.conflicts


def test_versions_are_filled_up_from_the_server():
    reading = read_text("server: vllm 0.8.5, torch 2.6.0; trainer: torch 2.8.0")
    assert stated(reading.versions) == "torch=2.8.0 vllm=0.8.5"


def test_one_server_is_not_two_sides():
    assert not read_text("My server has torch 2.6.0. Training hangs with vllm 0.8.5.").roles


TIE = "We were stable on vllm 0.8.5; vllm 0.11.0 hangs in init."


def test_a_tie_in_prose_is_ambiguous_and_so_is_what_follows_from_it():
    versions = read_text(TIE).versions
    vllm, torch = versions["vllm"], versions["torch"]
    assert (vllm.value, vllm.ambiguous, vllm.candidates) == ("0.8.5", True, ("0.11.0",))
    assert (torch.value, torch.candidates) == ("2.6.0", ("2.8.0",))


@pytest.mark.parametrize(
    ("text", "key", "expected"),
    [
        (f"{TIE}\ntorch 2.8.0+cu128", "vllm", "0.11.0"),
        (f"{TIE}\ntorch 2.6.0", "vllm", "0.8.5"),
        (f"{TIE}\nINFO 10-14 08:00:01 [pynccl.py:103] vLLM is using nccl==2.27.3", "vllm", "0.11.0"),
        ("Ours is torch 2.6.0; theirs is torch 2.8.0.\nvllm==0.11.0", "torch", "2.8.0"),
        ("Ours is torch 2.6.0; theirs is torch 2.8.0.\nNCCL version 2.27.3+cuda12.9", "torch", "2.8.0"),
    ],
)
def test_fingerprints_and_pins_settle_a_tie(text, key, expected):
    version = read_text(text).versions[key]
    assert (version.value, version.ambiguous, version.candidates) == (expected, False, ())


def test_evidence_that_fits_both_or_neither_settles_nothing():
    assert read_text("Stable: vllm 0.8.4; hanging: vllm 0.8.5.\ntorch 2.6.0").versions["vllm"].ambiguous
    assert read_text("A: vllm 0.8.5; B: vllm 0.8.6.dev3.\ntorch 2.6.0").versions["vllm"].ambiguous
    assert read_text(f"{TIE}\ntorch 2.7.1").versions["vllm"].ambiguous


@pytest.mark.parametrize(
    ("text", "accelerator"),
    [
        ("MI300X, torch 2.8.0, vllm 0.11.0\nNCCL error: unhandled cuda error", "rocm"),
        ("torch 2.8.0+rocm6.4, CUDA_VISIBLE_DEVICES=0,1", "rocm"),
        ("torch 2.6.0\nROCM used to build PyTorch: N/A\nHIP runtime version: N/A\nAMD EPYC, nccl", "cuda"),
        ("torch 2.8.0+cu128 on an H100. I have not tried it on ROCm.", "cuda"),
    ],
)
def test_rocm_is_not_cuda(text, accelerator):
    reading = read_text(text)
    assert reading.accelerator == accelerator
    assert ({"nccl", "cuda"} <= set(reading.versions)) == (accelerator == "cuda")


def test_the_packages_of_a_traceback():
    log = """
    /env/lib/python3.11/site-packages/pynvml/smi.py:5: FutureWarning: deprecated
    File "/usr/lib/python3.11/runpy.py", line 88, in _run_code
    File "/home/me/train.py", line 3, in <module>
    File "/src/verl/verl/third_party/vllm/llm.py", line 9, in <module>
    File "/src/trl/.venv/lib/python3.11/site-packages/swift/llm/a.py", line 1, in <module>
    File "/env/lib/python3.11/site-packages/peft/a.py", line 1, in <module>
    ImportError: /env/lib/python3.11/site-packages/flash_attn_2_cuda.cpython-311.so: undefined symbol: f
    """
    assert read_text(log).traceback_packages == ("verl", "ms-swift", "peft", "flash-attn")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("deepseed 0.16.9, pytroch: 2.6.0, sglnag==0.4.6", "torch=2.6.0 sglang=0.4.6 deepspeed=0.16.9"),
        ("torchx 2.1.0, torch-cpu 2.2.0, xformers 4.1.0, vlm 0.7.0", ""),
        ("Our v0.9.2 vLLM never starts", "vllm=0.9.2"),
        ("trl v0.18.0 vllm v0.9.2", "vllm=0.9.2 trl=0.18.0"),
        ("trl v0.18.0 vllm server hangs", "trl=0.18.0"),
        ("CANN 8.1.RC1 不能完整跑通", "cann=8.1.RC1"),
    ],
)
def test_slips_and_word_order(text, expected):
    assert stated(read_text(text).versions) == expected


def test_a_version_of_no_clear_package_is_shown():
    reading = read_text(
        "torch 2.8.0 on Ubuntu 22.04.3, host 10.1.2.3\n\nbuild 7.31.2rc1 fails\nour-plugin 9.4.1\n"
        "GCC version: 11.4.0\n/opt/x/3.2.1/lib\npeft 0.17.1"
    )
    assert reading.unplaced_versions == ("build 7.31.2rc1 (line 3)", "our-plugin 9.4.1 (line 4)")
    assert "our-plugin 9.4.1" in " ".join(reading.notes)
    assert "our-plugin 9.4.1" in " ".join(requests_from_report(reading)["stack"].notes)


def test_the_hub_in_trls_block_is_read():
    assert (
        read_text("- TRL version: 0.19.0\n- HF Hub version: 0.33.1").packages["huggingface-hub"] == "0.33.1"
    )


def test_a_component_that_is_added_to_the_table_is_read():
    script = """
from stackshake.catalogue.components import COMPONENTS, Component
COMPONENTS["open_rlhf"] = Component(key="open_rlhf", module="openrlhf", aliases=("orlhf",))
from stackshake.reports.reading import read_text
for text in ("OpenRLHF 0.8.0 with vllm 0.11.0", "orlhf==0.8.0"):
    print(read_text(text).versions["open_rlhf"].value)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["0.8.0", "0.8.0"]


def test_a_misspelt_name_is_no_package_to_install():
    reading = read_text("python==3.12.0\npythorh==2.10.0\npeft==0.17.0")
    assert reading.versions["torch"].value == "2.10.0" and list(reading.packages) == ["peft"]
