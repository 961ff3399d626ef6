"""Combinations that were run, or read in the source, get their answers with no recorded result."""

import json
import re
from pathlib import Path

import pytest

from stackshake.catalogue import api_index
from stackshake.checking.nearest import nearest
from stackshake.checking.verdict import check
from stackshake.util.resources import ROOT


def versions(text):
    words = text.replace("swift", "ms_swift").replace("tf", "transformers").split()
    return dict(zip(words[::2], words[1::2], strict=True))


def details(found):
    return " | ".join(each.detail for each in found.findings)


BREAKING_STACKS = [
    ("trl 0.23.1 vllm 0.12.0", "GuidedDecodingParams, last in vllm 0.11.2"),
    ("trl 0.23.1 vllm 0.35.0", "GuidedDecodingParams"),
    ("trl 0.18.0 vllm 0.11.0", "hangs in its first weight sync"),
    ("trl 0.19.0 vllm 0.9.0", "hangs in its first weight sync"),
    ("trl 0.16.1 vllm 0.11.0", "vllm.worker.worker"),
    ("trl 1.20.0 vllm 0.11.0", "vllm.utils.network_utils"),
    ("swift 3.10.3 vllm 0.12.0", "trl 0.24.0 imports vllm.sampling_params.GuidedDecodingParams"),
    ("swift 3.10.3 trl 0.24.0 vllm 0.12.0", "GuidedDecodingParams"),
    ("verl 0.6.1 vllm 0.8.5.post1", "get_tcp_uri.*vllm.v1.engine.utils"),
    ("verl 0.7.1 vllm 0.8.5.post1", "run_headless"),
    *(
        (f"{trl} vllm {vllm} tf 5.27.1", "all_special_tokens_extended")
        for vllm in ("0.8.5.post1", "0.10.2", "0.11.0")
        for trl in ("", "trl 0.24.0")
    ),
    ("trl 0.24.0 vllm 0.11.0 tf 5.27.1", "vllm_ascend, which is not installed"),
    ("trl 0.29.0 vllm 0.8.5.post1 tf 5.0.0", "all_special_tokens_extended.*takes no keyword logprobs_mode"),
    ("trl 0.23.1 vllm 0.12.0 tf 5.27.1", "vllm 0.12.0 requires transformers"),
    ("trl 1.11.0 vllm 0.19.1", "/reset_prefix_cache as JSON"),
    ("trl 1.14.0 vllm 0.24.0", "/reset_prefix_cache as JSON"),
    ("swift 3.8.0 trl 0.20.0 vllm 0.11.0", "_log_task_completion"),
    ("vllm 0.11.0 torch 2.6.0", "pins torch 2.8.0"),
    ("vllm 0.34.0 tf 5.16.1", "huggingface-hub>=2"),
    ("vllm 0.8.5.post1 xformers 0.0.30", "pins xformers 0.0.29.post2"),
]
SOUND_STACKS = [
    "trl 0.17.0 vllm 0.8.5.post1",
    "trl 0.18.2 vllm 0.8.5.post1",
    *(
        f"trl {trl} vllm 0.11.0"
        for trl in ("0.19.1", "0.21.0", "0.24.0", "0.25.1", "0.26.2", "0.29.0", "1.0.0")
    ),
    "trl 1.6.0 vllm 0.19.1",
    "trl 1.10.0 vllm 0.24.0",
    *(f"trl 1.20.0 vllm {vllm}" for vllm in ("0.24.0", "0.28.0", "0.35.0")),
    "swift 3.4.1 trl 0.17.0 vllm 0.8.5.post1",
    "swift 3.6.4 trl 0.19.1 vllm 0.8.5.post1",
    *(f"swift {swift} trl 0.24.0 vllm 0.11.0" for swift in ("3.10.3", "3.12.0", "4.0.0", "4.0.4")),
    "swift 4.6.0 trl 0.29.1 vllm 0.24.0",
    "verl 0.5.0 vllm 0.8.5.post1",
    "verl 0.6.1 vllm 0.11.0",
    "verl 0.7.1 vllm 0.11.0",
    "verl 0.9.1 vllm 0.24.0",
]
BREAKING_PAIRS = [
    *(
        row
        for old in ("0.23.0", "0.27.1")
        for new in ("0.28.0", "0.35.0")
        for row in (
            (f"trl 1.20.0 vllm {old}", f"vllm {new}", "`packed` to /update_weights"),
            (f"trl 1.20.0 vllm {new}", f"vllm {old}", "`packed` to /init_weight_transfer_engine"),
        )
    ),
    ("trl 1.11.0", "trl 1.10.0", "/v1/models"),
    ("trl 1.20.0 vllm 0.35.0", "trl 0.24.0 vllm 0.11.0", "/v1/models"),
    ("trl 1.20.0 vllm 0.35.0", "vllm 0.11.0", "/init_weight_transfer_engine"),
    ("trl 1.10.0", "trl 1.11.0", "/init_communicator/.*/generate/"),
    ("trl 0.16.1", "trl 0.17.0", "/get_tensor_parallel_size/"),
    ("trl 0.16.1", "trl 1.10.0", "/get_tensor_parallel_size/"),
    ("trl 0.18.2", "trl 0.16.1", "/get_world_size/"),
    ("trl 0.19.1", "trl 0.18.2", "`generation_kwargs`.*silently drops"),
    ("trl 0.23.1", "trl 0.22.2", "`logprobs`"),
    ("trl 0.24.0", "trl 0.23.1", "`prompt_ids`"),
    ("trl 0.29.0", "trl 0.28.0", "`logprob_token_ids`"),
    ("trl 0.28.0", "trl 0.29.0", "2 levels of lists in `logprobs`"),
    ("trl 0.26.2", "trl 0.27.2", "`guided_decoding_regex`.*silently drops"),
    ("trl 0.27.2", "trl 0.26.2", "`structured_outputs_regex`.*silently drops"),
    ("swift 4.6.0", "swift 4.0.0", "/reset_mm_cache/.*/process_weights_after_loading/"),
    ("swift 3.10.3 vllm 0.11.0", "trl 0.24.0 vllm 0.11.0", "/get_engine_type/"),
    ("trl 0.18.2 vllm 0.8.5.post1", "trl 0.18.2 vllm 0.11.0", "barrier"),
]
SOUND_PAIRS = [
    ("trl 1.20.0 vllm 0.24.0", "vllm 0.24.0"),
    ("trl 1.20.0 vllm 0.35.0", "vllm 0.35.0"),
    ("trl 0.22.2 vllm 0.11.0", "trl 0.24.0 vllm 0.11.0"),
]


@pytest.mark.parametrize(("stack", "cause"), BREAKING_STACKS)
def test_a_stack_that_breaks(stack, cause):
    assert re.search(cause, details(check(versions(stack))))
    near = nearest(versions(stack))
    assert near
    assert {check(each.versions).answer for each in near} == {"no-known-problem"}


@pytest.mark.parametrize("stack", SOUND_STACKS)
def test_a_stack_that_ran(stack):
    found = check(versions(stack))
    assert found.answer == "no-known-problem", details(found)


@pytest.mark.parametrize(("trainer", "server", "cause"), BREAKING_PAIRS)
def test_a_pair_that_breaks(trainer, server, cause):
    assert re.search(cause, details(check(versions(trainer), versions(server))))
    near = nearest(versions(trainer), versions(server))
    assert near
    assert {check(each.versions, each.server).answer for each in near} == {"no-known-problem"}


@pytest.mark.parametrize(("trainer", "server"), SOUND_PAIRS)
def test_a_pair_that_ran(trainer, server):
    found = check(versions(trainer), versions(server))
    assert found.answer == "no-known-problem", details(found)


def test_a_pair_of_what_is_not_indexed_is_unknown():
    assert check({"sglang": "0.4.6"}, {"sglang": "0.5.5"}).answer == "unknown"


def test_a_range_that_only_an_extra_declares_is_a_warning():
    found = check(versions("trl 0.24.0 vllm 0.11.0 tf 4.57.1"))
    assert found.answer == "no-known-problem"
    assert [each.detail for each in found.warnings] == [
        "trl 0.24.0 declares vllm==0.10.2 in an extra, not 0.11.0"
    ]


@pytest.mark.parametrize(
    ("release", "inside", "outside"),
    [
        ("trl 0.17.0", "0.8.3", "0.8.2"),
        ("trl 0.21.0", "0.10.0", "0.9.2"),
        ("trl 0.29.0", "0.12.0", "0.13.0"),
        ("trl 1.10.0", "0.26.0", "0.27.0"),
        ("trl 1.20.0", "0.35.0", "0.36.0"),
        ("verl 0.6.1", "0.11.0", "0.11.1"),
        ("verl 0.9.1", "0.24.0", "0.25.0"),
    ],
)
def test_the_declared_ranges(release, inside, outside):
    found = [check(versions(f"{release} vllm {vllm}")).warnings for vllm in (inside, outside)]
    assert [any("in an extra" in each.detail for each in warnings) for warnings in found] == [False, True]


def test_a_dependency_that_is_left_open_is_warned_of():
    (warning,) = check({"vllm": "0.11.0"}).warnings
    assert re.search(r"pin transformers 4\.57\.\d.*all_special_tokens_extended", warning.detail)


def test_under_ms_swift_trls_own_trainer_need_not_load():
    found = check(versions("swift 4.0.4 trl 0.24.0 vllm 0.12.0"))
    assert found.answer == "no-known-problem", details(found)
    assert any("GuidedDecodingParams" in each.detail for each in found.warnings)


def test_a_side_is_judged_by_its_role():
    stack = versions("trl 0.29.0 vllm 0.8.5.post1")
    assert [check(stack, role=role).answer for role in ("trainer", "server")] == [
        "no-known-problem",
        "breaks",
    ]


def test_the_drawn_runs():
    """Stacks that were drawn, installed and probed, against the shipped index as it is now."""
    runs = json.loads(Path(__file__).with_name("drawn_runs.json").read_text())
    assert len(runs) >= 24
    # The draw did not run `rollout`, and so says nothing of a break that only it shows.
    said = [
        (any(finding.probe != "rollout" for finding in check(run["versions"]).findings), run) for run in runs
    ]
    assert [run for breaks, run in said if breaks and not run["failed"]] == []
    found = [breaks for breaks, run in said if run["failed"]]
    assert sum(found) >= 0.9 * len(found)


def test_the_indexes_are_small_and_whole():
    assert sum(path.stat().st_size for path in (ROOT / "src/stackshake/catalogue").glob("*.zip")) < 5e6
    for key, first in (("trl", "0.16.0"), ("ms_swift", "3.4.0")):
        releases = api_index.releases(key)
        for version in list(releases)[api_index.places(key)[first] :]:
            requests = [each["requests"] for each in releases[version].client]
            assert requests, f"the client of {key} {version} was not found"
            assert all(len(each) > 3 for each in requests), f"the routes of {key} {version} were not read"
