"""The checks of a stack's packages on real wheels: vLLM 0.8.5.post1 with a TRL that fits, and an upgrade."""

import pytest

from stackshake.catalogue.probes import STATIC_CHECKS
from stackshake.probing.prober import Prober
from stackshake.probing.values import InstalledStack, ProbeOptions
from stackshake.results.model import Hardware
from stackshake.runtimes.host import HostEnvironment
from stand_ins import by_name

pytestmark = [pytest.mark.torch, pytest.mark.xdist_group("stack-checks")]

HEALTHY = """trl==0.18.2 accelerate==1.8.1 datasets==3.6.0 dill==0.3.8 fsspec==2025.3.0 multiprocess==0.70.16
pandas==2.3.0 pyarrow==20.0.0 python-dateutil==2.9.0.post0 pytz==2025.2 six==1.17.0 tzdata==2025.2
xxhash==3.5.0"""
# xformers 0.0.30 is built for torch 2.7, and the stack has 2.6.
BROKEN = """trl==0.29.0 transformers==5.0.0 xformers==0.0.30 accelerate==1.16.0 annotated-doc==0.0.7
click==8.5.1 datasets==5.2.0 hf-xet==1.8.2 huggingface-hub==1.33.0 multiprocess==0.70.18 pandas==3.1.2
pyarrow==27.0.0 python-dateutil==4.0.0 tokenizers==0.22.2 typer==0.29.5 typer-slim==0.24.0 tzdata==2026.6
xxhash==4.1.0"""


def checked(python):
    with Prober(Hardware(), ProbeOptions(only=STATIC_CHECKS)) as prober:
        return prober.stack(InstalledStack("stack", "cuda", HostEnvironment(python)))


@pytest.fixture(scope="module")
def broken(stack_with):
    return checked(stack_with(*BROKEN.split()))


def test_a_trl_that_fits_passes_every_check(stack_with):
    outcome = checked(stack_with(*HEALTHY.split()))
    probes = by_name(outcome)
    assert [probes[name].status for name in STATIC_CHECKS] == ["pass"] * len(STATIC_CHECKS), outcome.detail
    assert "trl" in probes["imports"].detail
    assert "xformers" in probes["abi"].detail
    assert probes["framework"].data["loaded"] == {
        "trl 0.18.2": ["trainer", "client", "server", "worker extension"]
    }
    assert probes["framework"].data["calls"] > 0
    assert outcome.notes == ()


@pytest.mark.parametrize(
    ("probe", "failure", "said"),
    [
        ("abi", "abi-mismatch", "xformers 0.0.30 does not fit torch 2.6.0: xformers/_C.so: undefined symbol"),
        ("install", "mixed-install", "xformers 0.0.30 requires torch==2.7.0, and 2.6.0 is installed"),
        ("tokenizer", "api-mismatch", "all_special_tokens_extended, which transformers 5.0.0 does not have"),
        (
            "framework",
            "api-mismatch",
            "trl 0.29.0 calls LLM, which in vllm 0.8.5.post1 takes no keyword logprobs_mode",
        ),
    ],
)
def test_each_break_of_the_upgrade_is_named(broken, probe, failure, said):
    result = by_name(broken)[probe]
    assert (result.status, result.failure) == ("fail", failure)
    assert said in result.detail


def test_a_vllm_outside_the_declared_range_is_noted(broken):
    assert any("trl[vllm] 0.29.0 requires vllm" in note for note in broken.notes)
