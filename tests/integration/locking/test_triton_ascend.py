"""triton-ascend stays in an Ascend stack wherever the index has the release that vllm-ascend pins."""

import pytest


@pytest.mark.parametrize(("pinned", "locked"), [("3.2.0", "3.2.0"), ("3.2.2", None)])
def test_it_is_left_out_only_where_it_cannot_be_had(run, index, pinned, locked):
    for name, version in {"torch": "2.8.0", "torch-npu": "2.8.0.post2", "triton-ascend": "3.2.0"}.items():
        index.add(name, version, uploaded="2026-01-01")
    index.add("vllm", "0.13.0", ["torch==2.8.0", "triton"], uploaded="2026-01-01")
    index.add("vllm-ascend", "0.13.0", ["torch-npu", f"triton-ascend=={pinned}"], uploaded="2026-02-05")
    lock = run("{vllm_ascend: 0.13.0, arch: aarch64}").lock
    assert (lock.packages.get("triton-ascend"), lock.packages.get("triton")) == (locked, None)
    assert any("triton-ascend is left out" in note for note in lock.notes) == (not locked)
