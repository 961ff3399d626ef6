import pytest

from integration.rehearsal.stacks import Stacks
from stackshake.accelerators import detect_hardware
from stand_in_cards import npu_machine
from stand_ins import fake_nvidia_smi


@pytest.fixture(scope="session")
def stacks(tmp_path_factory, stack_python):
    return Stacks(tmp_path_factory.mktemp("rehearsal"), stack_python)


@pytest.fixture
def gpus(tmp_path, monkeypatch):
    """A machine with two idle GPUs."""
    fake_nvidia_smi(tmp_path / "bin", monkeypatch)
    return detect_hardware()


@pytest.fixture
def npus(tmp_path, monkeypatch):
    """A machine with two idle NPUs."""
    return npu_machine(tmp_path / "bin", monkeypatch)
