import pytest

from stackshake.errors import InputError
from stackshake.reports.reading import read_text
from stackshake.repro.corrections import corrected
from stackshake.repro.index_lookup import pythons_to_try
from stackshake.repro.stack_requests import requests_from_report


def request_of(text, *corrections, role="stack", worked=False):
    return requests_from_report(corrected(read_text(text), corrections), worked)[role]


@pytest.mark.parametrize(
    ("text", "versions", "note"),
    [
        ("vllm 0.11.0", {"vllm": "0.11.0"}, "inferred"),
        ("vllm 0.11.0, torch2.8+cu128", {"vllm": "0.11.0", "torch": "2.8+cu128"}, ""),
        ("vllm==0.9.1.dev12+g1234abc", {"vllm": "0.9.1"}, "nearest release"),
        ("torch==2.6.0a0+df5bbc09d1.nv24.12", {"torch": "2.6.0"}, "nearest release"),
        ("torch==2.8.0.dev20250501+cu128", {"torch": "2.8.0+cu128"}, "nearest release"),
        ("vllm==0.1.dev1+g1234abc torch==2.7.0", {"vllm": "0.9.2", "torch": "2.7.0"}, "inferred"),
        ("python 3.8.19, torch 2.4.0", {"python": "3.9", "torch": "2.4.0"}, "Python 3.9 or later"),
        ("torch 2.5.1, CUDA 12.3", {"torch": "2.5.1"}, "--set cuda=12.3"),
        ("torch==2.6.0+corex.4.3", {"torch": "2.6.0"}, "other hardware"),
        ("Ascend 910B, vllm 0.9.1", {"vllm": "0.9.1", "vllm_ascend": "0.9.1"}, ""),
        ("Ascend 910B, vllm 0.4.2, torch 2.1.0", {"torch": "2.1.0"}, "vendor's fork"),
        ("CANN 8.2.RC1, vllm 0.10.3.dev4+g12345ab.empty", {"vllm": "0.10.2+empty"}, "the nearest that has"),
        ("pip install torch==2.8.0 -i https://x.example/whl/cu129", {"torch": "2.8.0+cu129"}, ""),
        ('requires-python = ">=3.12"\n"torch==2.8.0"', {"python": "3.12"}, "range of Pythons"),
        ("torch dev2.8.0", {"torch": "2.8.0"}, ""),
        ("CANN 8.3.RC1", {"torch_npu": "2.8.0", "cann": "8.3.RC1"}, "a guess"),
    ],
)
def test_versions_become_ones_that_can_be_built(text, versions, note):
    found = request_of(text)
    assert found.versions.items() >= versions.items()
    assert not {"nccl", "cuda"} & set(found.versions)
    assert ("vllm" in found.versions) == ("vllm" in versions)
    assert note in " ".join(found.notes)


def test_what_follows_from_a_pin_is_left_to_the_resolver():
    found = request_of("vllm 0.11.0")
    assert (found.versions, found.nccl, found.packages, found.arch) == (
        {"vllm": "0.11.0"},
        None,
        {},
        "x86_64",
    )


def test_rocm_is_refused_unless_the_caller_names_other_cards():
    with pytest.raises(InputError, match="ROCm"):
        request_of("torch==2.6.0+rocm6.2")
    assert request_of("torch==2.6.0+rocm6.2", "accelerator=cuda").left_out == ("torch 2.6.0+rocm6.2",)


def test_a_tie_is_for_the_caller_to_settle():
    text = "We have trl 0.18.2 and torch 2.8.0. We have trl 0.19.1."
    with pytest.raises(InputError, match=r"--set trl=0\.18\.2 or --set trl=0\.19\.1"):
        request_of(text)
    assert request_of(text, "trl=0.19.1").packages == {"trl": "0.19.1"}


def test_python_gives_way_to_the_torch_that_vllm_pins():
    assert pythons_to_try({"python": "3.13", "vllm": "0.3.1"})[0] == "3.11"
    assert pythons_to_try({"python": "3.10.12", "vllm": "0.3.1"})[0] == "3.10.12"


def test_what_worked_brings_its_own_torch():
    text = "vllm 0.11.0, torch 2.8.0, trl 0.23.0. It worked on vllm 0.9.2."
    good = request_of(text, worked=True)
    assert (good.versions, good.packages) == ({"vllm": "0.9.2"}, {"trl": "0.23.0"})
    assert request_of(text).versions == {"vllm": "0.11.0", "torch": "2.8.0"}


def test_a_correction_takes_the_guesses_that_rested_on_the_old_value():
    assert request_of("vllm 0.11.0", "vllm=0.9.2").versions == {"vllm": "0.9.2"}
    assert request_of("vllm 0.11.0", "torch=2.7.1").versions == {"vllm": "0.11.0", "torch": "2.7.1"}
    assert request_of("torch 2.8.0+cu128", "cuda=12.6").versions == {"torch": "2.8.0", "cuda": "12.6"}
    assert request_of("vllm 0.11.0, torch 2.8.0", "vllm=").versions == {"torch": "2.8.0"}
    assert request_of("it hangs", "torch=2.8.0", "NCCL_P2P_DISABLE=1").env == {"NCCL_P2P_DISABLE": "1"}


def test_correcting_one_side_makes_a_pair():
    sides = requests_from_report(corrected(read_text("vllm 0.11.0"), ["server.vllm=0.9.2"]))
    assert {role: side.versions["vllm"] for role, side in sides.items()} == {
        "trainer": "0.11.0",
        "server": "0.9.2",
    }


@pytest.mark.parametrize(
    ("correction", "message"),
    [
        ("troch=2.8.0", "torch"),
        ("torch", "KEY=VALUE"),
        ("torch=2.8.0; ls", "not a version"),
        ("packages.../x=1", "not a package name"),
        ("HF_TOKEN=abcdefgh", "credential"),
    ],
)
def test_a_bad_correction_is_named(correction, message):
    with pytest.raises(InputError, match=message):
        request_of("torch 2.8.0", correction)


def test_the_reporters_interfaces_are_kept_only_where_they_mean_the_same_here():
    settings = "export NCCL_SOCKET_IFNAME=lo GLOO_SOCKET_IFNAME=ens7 NCCL_P2P_DISABLE=1\n"
    alone = request_of(f"torch 2.8.0\n{settings}")
    assert alone.env == {"NCCL_SOCKET_IFNAME": "lo", "NCCL_P2P_DISABLE": "1"}
    assert "GLOO_SOCKET_IFNAME=ens7 is not set" in " ".join(alone.notes)
    assert request_of(f"torch 2.8.0\n{settings}", "server.torch=2.7.1", role="server").env == {
        "NCCL_P2P_DISABLE": "1"
    }
    missing = request_of(
        f"torch 2.8.0\n{settings}RuntimeError: ifa != nullptr. Unable to find address for: ens7"
    )
    assert missing.env["GLOO_SOCKET_IFNAME"] == "ens7"
