"""Which unmet requirements are faults of a stack."""

import pytest
from packaging.markers import default_environment

from stackshake.probing.requirements import unmet

OWN, CORE = {"torch", "vllm", "transformers", "trl", "xformers"}, {"torch", "vllm"}


def judged(package, line, **installed):
    versions = {package: "1.0"} | {name.replace("_", "-"): version for name, version in installed.items()}
    markers = {**default_environment(), "python_version": "3.9"}
    return [each.breaks(OWN, CORE) for each in unmet(versions, {package: [line]}, markers)]


@pytest.mark.parametrize(
    ("package", "line", "installed", "expected"),
    [
        ("xformers", "torch==2.7.0", {"torch": "2.6.0"}, [True]),
        ("vllm", "transformers<5,>=4.56", {"transformers": "5.0.0"}, [True]),
        ("trl", "transformers>=4.50", {}, [True]),
        ("trl", "accelerate>=1.4", {"accelerate": "0.34.0"}, [True]),
        ("vllm", "msgspec", {}, [True]),
        ("vllm", "Mistral_Common[image]>=1.8; python_version < '3.10'", {"mistral_common": "1.5"}, [True]),
        # What working images have.
        ("torch", "nvidia-cudnn-cu12==9.1.0.70", {"nvidia_cudnn_cu12": "9.8.0.87"}, [False]),
        ("torch", "triton==3.2.0", {}, [False]),
        ("vllm", "opencv-python-headless>=4.11", {"opencv_python_headless": "4.8"}, [False]),
        ("vllm", "xgrammar==0.1.18", {"xgrammar": "0.1.19"}, [False]),
        ("trl", "wandb", {}, [False]),
        ("pygobject", "pycairo>=1.16", {}, [False]),
        ("trl", "vllm>=0.10; extra == 'vllm'", {"vllm": "0.8.5"}, [False]),
        # What is met, or not asked.
        ("vllm", "torch==2.6.0", {"torch": "2.6.0a0+ecf3bae40a.nv25.1"}, []),
        ("vllm", "torch==2.6.0", {"torch": "2.6.0+cu124"}, []),
        ("vllm", "torch==2.8.0+cpu", {"torch": "2.8.0"}, []),
        ("vllm", "six; python_version > '3.10'", {}, []),
        ("trl", "vllm>=0.10; extra == 'vllm'", {}, []),
        ("trl", "peft>=0.8; extra == 'peft'", {"peft": "0.1"}, []),
        ("vllm", "pytz (>dev)", {"pytz": "2025.2"}, []),
    ],
)
def test_a_requirement(package, line, installed, expected):
    assert judged(package, line, **installed) == expected
