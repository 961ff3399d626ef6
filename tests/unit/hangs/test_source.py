"""What a loop's source says of its end."""

import ast

import pytest

from stackshake.hangs.launch import command_of, harmless_settings, launch_values
from stackshake.hangs.source import calls_and_loop


@pytest.mark.parametrize(
    ("head", "rest", "ends", "only_waits"),
    [
        ("while True:", "", "never", True),
        ("for n in itertools.count():", "n += 1", "never", True),
        ("while not path.exists():", "tries += 1", "on-event", True),
        ("while True:", "if server.ready(): break", "on-event", True),
        ("while time.time() < end and not done():", "", "on-event", True),
        ("for attempt in range(n):", "if fetch(): return", "on-event", False),
        ("for _ in range(10**6):", "", "on-event", True),
        ("for _ in range(20):", "", "by-itself", True),
        ("while time.monotonic() < end:", "", "by-itself", True),
        ("while step < steps:", "step += train()", "by-itself", False),
        ("while len(batch) < size:", "batch.append(sample())", "by-itself", False),
        ("for shard in shards:", "if save(shard): break", "by-itself", False),
    ],
)
def test_loops(head, rest, ends, only_waits):
    calls, loop = calls_and_loop(ast.parse(f"{head}\n    time.sleep(1)\n    {rest}"), 2)
    assert (calls, loop.ends, loop.only_waits) == (("time.sleep",), ends, only_waits)


def test_a_loop_around_a_function_is_not_the_loop_of_its_lines():
    assert calls_and_loop(ast.parse("while True:\n    def f():\n        g().item()"), 3) == (
        (".item", "g"),
        None,
    )


@pytest.mark.parametrize(
    ("line", "command"),
    [
        ("python3 -u /job/train.py --token s3cr3t", "train.py"),
        ("/env/bin/python /env/bin/vllm serve model --api-key s3cr3t", "vllm serve"),
        ("python -X utf8 -m sglang.launch_server s3cr3t", "sglang.launch_server"),
        ("python -uc login('s3cr3t')", "python -c"),
        ("ray::Worker.train", "ray::Worker.train"),
    ],
)
def test_a_command_has_no_arguments(line, command):
    assert command_of(line.split()) == command


def test_only_values_of_the_usual_form_are_kept():
    environment = {
        "RANK": "1",
        "MASTER_ADDR": "me:s3cr3t@host",
        "NCCL_DEBUG": "INFO",
        "NCCL_NET": "s3cr3t/x",
        "KEY": "1",
    }
    assert launch_values(environment, ["--rdzv_endpoint=n1:29400", "--rank", "s3cr3t"]) == {
        "RANK": "1",
        "--master-addr": "n1",
        "--master-port": "29400",
    }
    assert harmless_settings(environment) == {"NCCL_DEBUG": "INFO"}
