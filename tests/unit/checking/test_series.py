import pytest

from stackshake.checking.verdict import check


@pytest.mark.parametrize(
    ("torch", "answer"), [("2.9", "no-known-problem"), ("2.9.1", "breaks"), ("2.8", "breaks")]
)
def test_a_series_that_holds_the_pinned_release_means_that_release(torch, answer):
    assert check({"vllm": "0.12.0", "torch": torch}).answer == answer
